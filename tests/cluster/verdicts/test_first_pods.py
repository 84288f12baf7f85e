"""Servers without a pod, on a real API server. It has no controller for them, so the tests play that."""

import threading

import pytest

from harness.cluster.verdicts.completion import HOW_TO_ALLOW
from harness.model.plan import NamespaceSpec
from harness.model.records import Status
from harness.model.verdict import Verdict
from tests.cluster.support import ON_CONTROL_PLANE, job, server

pytestmark = ON_CONTROL_PLANE


def create(plane, namespace, kind="Deployment", metadata=None, **spec):
    item, path = server(kind=kind), f"/apis/apps/v1/namespaces/{namespace}/{kind.lower()}s"
    item["spec"] |= spec
    item["metadata"] |= metadata or {}
    plane.call("POST", path, item)
    return f"{path}/web"


def test_a_server_that_gets_no_pod_fails_at_whichever_limit_comes_first(run, plane):
    for stuck_timeout, seconds, when in ((0.3, 30, "in 0.3s"), (None, 0.3, "within the timeout")):
        lease = run.open(when, must_complete=None, stuck_timeout=stuck_timeout)
        create(plane, lease.namespace)
        reason = f"Deployment web got no pod {when}: the cluster gives no cause"
        assert run.verdict(lease, seconds) == Verdict(Status.FAILED, reason, warnings=(HOW_TO_ALLOW,))


@pytest.mark.parametrize("behind", ["its own job", "another notebook"])
def test_the_limit_does_not_run_while_it_may_be_waiting_behind_our_own_work(run, plane, behind):
    lease = run.open(must_complete=None, stuck_timeout=0.1)
    lease._owner.is_crowded_out = behind == "another notebook"
    if behind == "its own job":
        plane.call("POST", f"/apis/batch/v1/namespaces/{lease.namespace}/jobs", job("train"))
    create(plane, lease.namespace)
    assert "got no pod within the timeout" in run.verdict(lease, 1).reason


def test_the_verdict_waits_for_a_slow_controller(run, plane):
    lease = run.open(must_complete=None)
    status = f"{create(plane, lease.namespace)}/status"
    controller = threading.Timer(0.5, plane.call, ["PATCH", status, {"status": {"replicas": 1}}])
    controller.start()
    assert run.verdict(lease).status is Status.PASSED
    assert plane.call("GET", status)["status"]["replicas"] == 1
    controller.join()


def test_a_server_that_is_not_meant_to_have_pods_is_not_waited_for(run, plane):
    lease = run.open(must_complete=None)
    create(plane, lease.namespace, paused=True)
    create(plane, lease.namespace, "StatefulSet", replicas=0)
    no_nodes = {"status": {"observedGeneration": 1}}
    plane.call("PATCH", f"{create(plane, lease.namespace, 'DaemonSet')}/status", no_nodes)
    held = create(plane, lease.namespace, "ReplicaSet", {"finalizers": ["example.com/hold"]})
    plane.call("DELETE", held)
    assert run.verdict(lease, 0).status is Status.PASSED
    plane.call("PATCH", held, {"metadata": {"finalizers": None}})


def test_a_server_that_was_in_a_named_namespace_before_is_not_the_notebooks(run, plane):
    plane.call("POST", "/api/v1/namespaces", {"metadata": {"name": "has-a-server"}})
    create(plane, "has-a-server")
    lease = run.open(must_complete=None, namespace=NamespaceSpec(name="has-a-server"))
    assert run.verdict(lease, 0).status is Status.PASSED
