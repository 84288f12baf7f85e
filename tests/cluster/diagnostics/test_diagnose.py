"""Causes and diagnostics that need no running container. The others are in test_real_pods.py."""

import base64
import json
import ssl
import subprocess
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.cluster.diagnostics import cause, diagnose
from harness.model.records import CellFailure, Status
from tests.cluster.control_plane import path_with_tools
from tests.cluster.support import GPU, ON_CONTROL_PLANE, container, crd, ending, install_crd, job, pod
from tests.support import wait_until

pytestmark = ON_CONTROL_PLANE
ADMISSION = "/apis/admissionregistration.k8s.io/v1"


def only_in(lease):
    return {"matchLabels": {"kubernetes.io/metadata.name": lease.namespace}}


def pod_creation():
    return [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}]


def refusal_traceback(lease):
    """As a notebook that uses the Python client would get it. Admission takes a moment to begin."""
    from kubernetes import client, config

    core = client.CoreV1Api(config.new_client_from_config_dict(json.loads(lease.kubeconfig)))

    def try_once():
        try:
            core.create_namespaced_pod(lease.namespace, pod("p"), dry_run="All")
        except client.ApiException:
            return traceback.format_exc()

    return wait_until(try_once)


def cause_of_refused_job(plane, run, lease):
    plane.call("POST", f"/apis/batch/v1/namespaces/{lease.namespace}/jobs", job("train"))
    wait_until(lambda: plane.call("GET", f"/api/v1/namespaces/{lease.namespace}/events")["items"])
    return run.diagnose(lease, Status.TIMEOUT)[1]["cause"]


@pytest.fixture
def refusing_webhook(plane):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = {"message": 'runtime "jax" is unknown'}
            review["response"] = {"uid": review["request"]["uid"], "allowed": False, "status": status}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(review).encode())

        def log_message(self, *_):
            pass

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(plane.certificate, plane.key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        bundle = base64.b64encode(plane.certificate.read_bytes()).decode()
        yield {"url": f"https://127.0.0.1:{server.server_port}", "caBundle": bundle}
        server.shutdown()


def test_a_webhooks_refusal_is_named_from_a_traceback_and_from_a_controllers_event(
    plane, run, refusing_webhook
):
    lease = run.open()
    webhook = {
        "name": "check.example.com",
        "clientConfig": refusing_webhook,
        "rules": pod_creation(),
        "namespaceSelector": only_in(lease),
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    plane.call(
        "POST",
        f"{ADMISSION}/validatingwebhookconfigurations",
        {"metadata": {"name": "c"}, "webhooks": [webhook]},
    )
    said = 'admission webhook "check.example.com" denied the request: runtime "jax" is unknown'
    attempt, _ = run.diagnose(lease, failure=CellFailure(1, "", traceback=refusal_traceback(lease)))
    assert attempt.reason == f"cell 1: Oops ({said})"
    assert cause_of_refused_job(plane, run, lease) == f"Job train cannot create its pods: {said}"


def test_a_policys_refusal_is_named(plane, run):
    lease, metadata = run.open(), {"name": "no-pods"}
    validations = [{"expression": "false", "message": "not today"}]
    policy = {"matchConstraints": {"resourceRules": pod_creation()}, "validations": validations}
    binding = {
        "policyName": "no-pods",
        "validationActions": ["Deny"],
        "matchResources": {"namespaceSelector": only_in(lease)},
    }
    plane.call("POST", f"{ADMISSION}/validatingadmissionpolicies", {"metadata": metadata, "spec": policy})
    plane.call(
        "POST", f"{ADMISSION}/validatingadmissionpolicybindings", {"metadata": metadata, "spec": binding}
    )
    said = "ValidatingAdmissionPolicy 'no-pods' with binding 'no-pods' denied request: not today"
    assert (
        run.diagnose(lease, failure=CellFailure(1, "", traceback=refusal_traceback(lease)))[1]["cause"]
        == said
    )
    assert cause_of_refused_job(plane, run, lease).endswith(said)


def test_an_unschedulable_pod_is_named_though_the_notebook_deleted_it(plane, run):
    lease = run.open()
    pods = f"/api/v1/namespaces/{lease.namespace}/pods"
    plane.call("POST", pods, pod("big", container(requests={GPU: "3"})))
    wait_until(lambda: run.capacity.ours_unschedulable)
    plane.call("DELETE", f"{pods}/big")
    wait_until(lambda: not run.capacity.our_pods)
    attempt, diagnostics = run.diagnose(lease, Status.TIMEOUT, "timed out")
    assert attempt.status is Status.TIMEOUT
    assert attempt.reason.startswith("timed out (pod big is unschedulable: 0/5 nodes are available")
    assert f"Insufficient {GPU}" in attempt.reason and "preemption" not in attempt.reason
    assert attempt.pod_requests == [{"gpus": 3}]
    [record] = diagnostics["pods"]
    assert record["deleted"]
    assert [state for _, state in record["states"]] == ["Pending", "Unschedulable", "Terminating", "Deleted"]


def test_a_failure_keeps_objects_and_commands_but_no_secret(plane, start_run, monkeypatch):
    monkeypatch.setattr(cause, "UNATTENDED_SECONDS", 0)
    monkeypatch.setattr(diagnose, "ON_FAILURE_SECONDS", 1)
    install_crd(plane, crd("orphans.example.com", "Orphan"))
    commands = ('echo "$NBHARNESS_NAMESPACE $TOKEN"; cat "$KUBECONFIG"; exit 4', "sleep 300")
    run = start_run(secret_values=["hunter2"], on_failure=commands, logs=("no-such-namespace",))
    lease = run.open()
    inside = f"namespaces/{lease.namespace}"
    orphan = {"apiVersion": "orphans.example.com/v1", "kind": "Orphan", "metadata": {"name": "o"}}
    plane.call("POST", f"/apis/orphans.example.com/v1/{inside}/orphans", orphan)
    plane.call("POST", f"/api/v1/{inside}/secrets", {"metadata": {"name": "private"}})
    plane.call("POST", f"/api/v1/{inside}/configmaps", {"metadata": {"name": "of-hunter2"}})

    _, diagnostics = run.diagnose(lease, env={"TOKEN": "hunter2"})

    assert diagnostics["cause"].startswith("no controller took up Orphan o")
    assert [(o["kind"], o["name"]) for o in diagnostics["objects"]] == [
        ("ConfigMap", "of-***"),
        ("Orphan", "o"),
    ]
    assert [command["exit_status"] for command in diagnostics["commands"]] == [4, None]
    assert diagnostics["commands"][0]["output"].startswith(f"{lease.namespace} ***\n")
    assert plane.tokens["admin"] not in json.dumps(diagnostics)
    assert diagnostics["notes"] == ["cluster.logs names no-such-namespace, which has no pods."]

    _, light = run.diagnose(lease, Status.PASSED)
    assert not (light["objects"] or light["commands"] or light["cause"])


def test_a_failure_in_a_healthy_namespace_gets_no_cause(plane, run):
    lease = run.open()
    plane.call("POST", f"/api/v1/namespaces/{lease.namespace}/pods", pod("fine"))
    wait_until(lambda: any(p.node for p in run.capacity.our_pods.get(("nb", 1), ())))
    attempt, _ = run.diagnose(lease)
    assert (attempt.status, attempt.reason, attempt.warnings) == (Status.FAILED, "cell 1: Oops", ())


def test_a_namespace_deleted_under_the_notebook_is_an_error(plane, run):
    lease = run.open()
    plane.call("DELETE", f"/api/v1/namespaces/{lease.namespace}")
    attempt, _ = run.diagnose(lease)
    assert attempt.status is Status.ERROR and "was deleted while it ran" in attempt.reason


def test_a_refusal_is_found_under_other_exceptions_and_in_what_kubectl_printed(run):
    from kubernetes import client, config

    lease = run.open()
    core = client.CoreV1Api(config.new_client_from_config_dict(json.loads(lease.kubeconfig)))
    greedy = pod("p", container(resources={"requests": {"cpu": "2"}, "limits": {"cpu": "1"}}))
    said = 'Pod "p" is invalid: spec.containers[0].resources.requests: Invalid value: "2": must be less'
    forbidden = 'pods "p" is forbidden: error looking up service account'
    for item, opening in [(greedy, said), (pod("p", serviceAccountName="absent"), forbidden)]:
        with pytest.raises(client.ApiException) as refused:
            core.create_namespaced_pod(lease.namespace, item)
        outer, inner = KeyError("job"), RuntimeError("Failed to create TrainJob")
        outer.__context__, inner.__cause__ = inner, refused.value
        failure = CellFailure(1, "", traceback="".join(traceback.format_exception(outer)))
        assert run.diagnose(lease, failure=failure)[1]["cause"].startswith(opening)

    (kubeconfig := run.scratch / "kubeconfig").write_text(lease.kubeconfig)
    env = {"PATH": path_with_tools(), "KUBECONFIG": str(kubeconfig), "HOME": str(run.scratch)}
    with (run.output / lease.namespace / "log.txt").open("w") as log:
        subprocess.run(["kubectl", "create", "-f-"], input=json.dumps(greedy), text=True, env=env, stderr=log)
    assert run.diagnose(lease)[1]["cause"].startswith(said)


def test_a_suspended_job_is_named_and_then_its_queue_with_the_reason(plane, run):
    install_crd(plane, crd("queue.example.com", "Workload", has_status=False))
    lease = run.open()
    jobs = f"/apis/batch/v1/namespaces/{lease.namespace}/jobs"
    uid = plane.call("POST", jobs, job("train", suspend=True))["metadata"]["uid"]
    wait_until(lambda: plane.call("GET", f"{jobs}/train")["status"].get("conditions"))
    assert run.diagnose(lease, Status.TIMEOUT)[1]["cause"] == "Job train is suspended: Job suspended"

    why = "couldn't assign flavors to pod set main: insufficient quota for cpu"
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": uid}
    workload = {
        "apiVersion": "queue.example.com/v1",
        "kind": "Workload",
        "metadata": {"name": "job-train-1", "ownerReferences": [owner]},
        "status": {"conditions": [{"type": "QuotaReserved", "status": "False", "message": why}]},
    }
    plane.call("POST", f"/apis/queue.example.com/v1/namespaces/{lease.namespace}/workloads", workload)
    attempt, _ = run.diagnose(lease, Status.TIMEOUT, "Job train did not complete")
    assert attempt.reason == f"Job train did not complete (it is waiting in a queue: {why})"


def test_a_gang_that_volcano_holds_back_is_named(plane, run):
    install_crd(plane, crd("gangs.example.com", "PodGroup", has_status=False))
    lease, why = run.open(), "2/2 tasks in gang unschedulable: pod group is not ready, 2 minAvailable"
    status = {"phase": "Pending", "conditions": [{"type": "Unschedulable", "status": "True", "message": why}]}
    group = {
        "apiVersion": "gangs.example.com/v1",
        "kind": "PodGroup",
        "metadata": {"name": "g"},
        "status": status,
    }
    plane.call("POST", f"/apis/gangs.example.com/v1/namespaces/{lease.namespace}/podgroups", group)
    assert run.diagnose(lease)[1]["cause"] == f"PodGroup g is waiting in a queue: {why}"


def test_a_pod_behind_a_scheduling_gate_is_named(plane, run):
    lease = run.open()
    gated = pod("p", schedulingGates=[{"name": "example.com/admission"}])
    plane.call("POST", f"/api/v1/namespaces/{lease.namespace}/pods", gated)
    assert run.diagnose(lease)[1]["cause"] == "pod p is held by a scheduling gate: example.com/admission"


@pytest.mark.parametrize("is_deleted", [False, True])
def test_the_pods_of_the_object_that_ended_the_attempt_come_first(plane, run, is_deleted):
    lease = run.open(must_complete=("job/real",))
    pods = f"/api/v1/namespaces/{lease.namespace}/pods"
    plane.call("POST", pods, pod("other", nodeSelector={"disk": "tape"}))
    wait_until(lambda: "Unschedulable" in str(plane.call("GET", f"{pods}/other")))
    if is_deleted:
        plane.call("DELETE", f"{pods}/other")
    plane.call("POST", f"/apis/batch/v1/namespaces/{lease.namespace}/jobs", job("real"))
    [own] = wait_until(lambda: plane.call("GET", f"{pods}?labelSelector=job-name%3Dreal")["items"])
    name, ended = own["metadata"]["name"], {"terminated": {"exitCode": 3}}
    main = {"name": "main", "state": ended, "image": "i", "imageID": "", "ready": False, "restartCount": 0}
    plane.call("PATCH", f"{pods}/{name}/status", {"status": {"phase": "Failed", "containerStatuses": [main]}})
    reason = wait_until(lambda: ending(lease)).reason
    assert run.diagnose(lease, reason=reason)[1]["cause"] == f"pod {name} container main exited 3"


def test_a_taint_that_keeps_a_pod_off_is_named_with_its_node(plane, run):
    lease = run.open(stuck_timeout=0.1)
    tolerant = pod("p", container(requests={"cpu": "99"}), tolerations=[{"key": GPU, "operator": "Exists"}])
    plane.call("POST", f"/api/v1/namespaces/{lease.namespace}/pods", tolerant)
    named = ". It does not tolerate the taint team (on reserved)"
    reason = wait_until(lambda: ending(lease)).reason
    assert reason.endswith(named)
    attempt, diagnostics = run.diagnose(lease, reason=reason)
    assert attempt.reason == reason and diagnostics["cause"].endswith(named)
