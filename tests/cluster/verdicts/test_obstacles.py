"""The waits that no test cluster can show: slow pulls, autoscalers and other schedulers' queues."""

from itertools import count
from unittest.mock import Mock

import pytest

from harness.cluster import pods
from harness.cluster.verdicts.obstacles import find_obstacles
from harness.cluster.verdicts.watchdog import Watchdog, pods_summary
from harness.model.capacity import ClusterCapacity, ClusterNode, PodRequest
from harness.model.diagnostics import EventRecord
from tests.cluster.support import GPU, container, pod

NO_ROOM = f"0/1 nodes are available: 1 Insufficient {GPU}."
NO_MATCH = "0/1 nodes are available: 1 node(s) didn't match Pod's node affinity/selector."
GANG = {"jobset.sigs.k8s.io/jobset-name": "train"}


def at(second):
    return f"1970-01-01T00:00:{second:02}Z"


def made(name="p", status=None, gpus=0, labels=None, second=0, **spec):
    owners = [{"kind": "Job", "name": "j"}]
    metadata = {
        "name": name,
        "namespace": "n",
        "labels": labels,
        "ownerReferences": owners,
        "creationTimestamp": at(second),
    }
    return pod(name, container(requests={GPU: str(gpus)}), **spec) | {
        "metadata": metadata,
        "status": status or {},
    }


def unplaced(message, nominated="", **fields):
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    return made(status={"conditions": [condition], "nominatedNodeName": nominated}, **fields)


def in_state(state, phase="Running", restarts=0, last=None, **fields):
    main = {"name": "main", "state": state, "restartCount": restarts, "lastState": last or {}}
    return made(status={"phase": phase, "containerStatuses": [main]}, nodeName="node", **fields)


def waiting(reason, **fields):
    return in_state({"waiting": {"reason": reason}}, "Pending", **fields)


def running(**fields):
    return in_state({"running": {}}, **fields)


def exited(code, second=0):
    return {"terminated": {"exitCode": code, "finishedAt": at(second)}}


def said(*reasons, about="Pod/p", message=""):
    return [
        EventRecord(10 + number, "Normal", reason, about, message) for number, reason in enumerate(reasons)
    ]


def launcher(crashed=5):
    return waiting("CrashLoopBackOff", restarts=2, last=exited(1, crashed), name="launcher", labels=GANG)


def claiming():
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    return unplaced("pod has unbound immediate PersistentVolumeClaims", volumes=volumes)


def quota(requested):
    message = (
        f"Error creating: exceeded quota: q, requested: cpu={requested}, used: cpu=1, limited: cpu=1500m"
    )
    return said("FailedCreate", about="Job/j", message=message)


@pytest.mark.parametrize(
    ("own", "events", "state"),
    [
        ([waiting("ContainerCreating")], said("Pulling"), None),
        ([waiting("ImagePullBackOff")], said("Pulling", "Failed", "BackOff"), "ImagePullBackOff"),
        ([waiting("ImagePullBackOff")], said("Failed", "BackOff", "Pulling"), None),
        ([waiting("ErrImagePull")], said("Failed", "Pulling", "Pulled"), None),
        ([waiting("CreateContainerConfigError")], said("Pulling", "Pulled"), "CreateContainerConfigError"),
        ([waiting("ContainerCreating")], said("FailedMount"), "FailedMount"),
        ([waiting("ContainerCreating")], said("FailedMount", "Pulling"), None),
        ([waiting("ContainerCreating", second=30)], said("FailedMount"), None),  # of an earlier pod
        ([unplaced(NO_MATCH)], [], "Pending"),
        ([unplaced(NO_MATCH)], said("TriggeredScaleUp", "FailedScheduling"), None),
        ([unplaced(NO_MATCH)], said("Nominated"), None),
        ([unplaced(NO_MATCH)], said("TriggeredScaleUp", "NotTriggerScaleUp"), "Pending"),
        ([unplaced(NO_ROOM, "node", gpus=1)], [], None),  # it preempts another
        ([unplaced("pod group is not ready", schedulerName="volcano")], [], None),
        ([unplaced(NO_ROOM, gpus=2, schedulerName="volcano")], [], None),
        ([unplaced(NO_ROOM, gpus=3, schedulerName="volcano")], [], "Pending"),
        ([unplaced(NO_MATCH, schedulerName="volcano")], [], "Pending"),
        ([unplaced(NO_ROOM, gpus=1), running(name="first", gpus=2)], [], None),
        ([unplaced(NO_ROOM, gpus=3), running(name="first", gpus=2)], [], "Pending"),
        ([unplaced(NO_ROOM, gpus=1, labels=GANG), running(name="peer", gpus=2, labels=GANG)], [], "Pending"),
        ([in_state(exited(1))], [], None),
        ([running(restarts=1, last=exited(1))], [], None),
        ([in_state(exited(1), restarts=1)], [], "CrashLoopBackOff"),
        ([waiting("CrashLoopBackOff", restarts=2, last=exited(1))], [], "CrashLoopBackOff"),
        ([in_state(exited(1, 5), "Failed"), in_state(exited(1, 6), "Failed", name="peer")], [], None),
        ([in_state(exited(1, 5), "Failed"), running(name="again", second=15)], [], None),
        ([in_state(exited(1, 5), "Failed"), in_state(exited(1, 20), "Failed", second=15)], [], "BackOff"),
        ([launcher(), waiting("ContainerCreating", labels=GANG)], said("Pulling"), None),
        ([launcher(), waiting("ContainerCreating")], said("Pulling"), "CrashLoopBackOff"),
        ([launcher(), unplaced(NO_ROOM, labels=GANG)], said("TriggeredScaleUp"), None),
        ([launcher(5), in_state({"running": {"startedAt": at(9)}}, labels=GANG)], [], None),
        ([launcher(20), in_state({"running": {"startedAt": at(9)}}, labels=GANG)], [], "CrashLoopBackOff"),
        ([claiming()], [], "Pending"),
        ([claiming()], said("Provisioning", about="PersistentVolumeClaim/data"), None),
        (
            [claiming()],
            said("Provisioning", "ProvisioningFailed", about="PersistentVolumeClaim/data"),
            "Pending",
        ),
        ([], quota(1), "FailedCreate"),
        ([running()], quota(1), None),
        ([running()], quota(2), "FailedCreate"),
        ([running(labels=GANG)], quota(1), "FailedCreate"),
        ([running(second=30)], quota(2), None),
    ],
)
def test_only_what_will_not_pass_by_itself_is_an_obstacle(own, events, state):
    requests = [
        PodRequest(f"n/{p['metadata']['name']}", pods.requests(p), p["spec"].get("nodeName")) for p in own
    ]
    capacity = ClusterCapacity((ClusterNode("node", {"gpus": 2}),), our_pods={("nb", 1): tuple(requests)})
    assert [obstacle.state for obstacle in find_obstacles(own, events, capacity, {})] == (
        [state] if state else []
    )


def test_a_pull_is_over_once_the_status_has_changed_though_its_event_was_dropped():
    own, events = [waiting("ErrImagePull")], said("Failed", "Pulling")
    assert not list(find_obstacles(own, events, ClusterCapacity(()), {"p": 12}))
    assert list(find_obstacles(own, events, ClusterCapacity(()), {"p": 30}))


def test_only_a_change_of_its_containers_says_that_a_pull_is_over():
    context = Mock(**{"api.server_time": count(1).__next__, "api.masker.mask": str})
    watchdog = Watchdog(context, Mock(workload=None), "n", Mock(), lambda _: True)
    for reason, labels, when in (("ErrImagePull", None, 1), ("ErrImagePull", GANG, 1), ("Other", GANG, 2)):
        told = waiting(reason, labels=labels)
        told["metadata"]["uid"] = "u"
        watchdog.on_pod(told, False)
        assert watchdog._changed == {"p": when}


def test_the_summary_counts_pods_as_kubectl_shows_them():
    assert (
        pods_summary([running(), waiting("ImagePullBackOff"), running()]) == "2/3 running, 1 ImagePullBackOff"
    )
    assert pods_summary([]) == ""
