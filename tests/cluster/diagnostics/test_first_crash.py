"""Causes on pods that really run. Their containers replay the logs of real programs."""

import html
import json

import pytest

from harness.model.plan import ClusterSpec
from harness.model.records import Status
from harness.report.html.templating import _environment
from harness.report.stored_diagnostics import read_diagnostics
from tests.cluster.diagnostics.test_exceptions import RATE, log_of
from tests.cluster.support import Run, container, job, pod
from tests.support import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("real-pods")]

# Pod 1 raises first, but pod 0 exits first. On each restart, both fail in another way.
GANG = """
[ -e /work/ran ] && { echo 'frame #9: clone + 0x44'; exit 134; }; touch /work/ran
if [ $JOB_COMPLETION_INDEX = 1 ]; then echo "$FIRST"; sleep 4; else sleep 2; echo "$PEER"; fi; exit 1
"""


def workloads():
    env = [{"name": "FIRST", "value": log_of("torchrun")}, {"name": "PEER", "value": log_of("torchrun-peer")}]
    mounts = [{"name": "work", "mountPath": "/work"}]
    restarting = {"restartPolicy": "OnFailure", "volumes": [{"name": "work", "emptyDir": {}}]}
    gang = job("train", container(GANG, env=env, volumeMounts=mounts), parallelism=2, completions=2)
    gang["spec"] |= {"completionMode": "Indexed", "backoffLimit": 100}
    gang["spec"]["template"]["spec"] |= restarting
    once = "[ -e /work/ran ] && { echo ok; exit; }; touch /work/ran; echo too early; exit 1"
    probe = {"exec": {"command": ["sh", "-c", "echo no model; exit 1"]}, "periodSeconds": 1}
    serving = "echo serving; sleep 300"
    return {
        "gang": gang,
        "mended": pod(
            "p", container(serving), initContainers=[container(once, "i", volumeMounts=mounts)], **restarting
        ),
        "unready": pod("p", container(serving, readinessProbe=probe)),
        "killed": pod("p", container(serving, livenessProbe=probe), terminationGracePeriodSeconds=1),
    }


@pytest.fixture(scope="module")
def diagnosed(api, kubeconfig, tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("causes"), ClusterSpec(kubeconfig=kubeconfig)).start()
    try:
        leases = {name: run.open(name) for name in workloads()}
        for name, item in workloads().items():
            root = "apis/batch/v1" if item["kind"] == "Job" else "api/v1"
            api.call("POST", f"/{root}/namespaces/{leases[name].namespace}/{item['kind'].lower()}s", item)

        def found(name, plural):
            return api.items(f"/api/v1/namespaces/{leases[name].namespace}/{plural}")

        def has_restarted_twice(item):
            return any(one["restartCount"] >= 2 for one in item["status"].get("containerStatuses", []))

        wait_until(lambda: sum(map(has_restarted_twice, found("gang", "pods"))) == 2, 180)
        for name, plural, text in [
            ("mended", "pods", '"phase": "Running"'),
            ("unready", "events", "Unhealthy"),
            ("killed", "pods", '"phase": "Failed"'),
        ]:
            wait_until(lambda: text in json.dumps(found(name, plural)), 180)  # noqa: B023
        yield run, {name: run.diagnose(lease, Status.TIMEOUT, "timed out") for name, lease in leases.items()}
    finally:
        run.cluster.close(1)


def test_a_gang_that_restarts_in_place_is_blamed_on_its_first_exception(diagnosed):
    attempt, diagnostics = diagnosed[1]["gang"]
    crash = diagnostics["crash"]
    assert crash["pod"].startswith("train-1-")
    assert attempt.reason == f"timed out (pod {crash['pod']}, container main exited 1: {RATE})"
    assert crash["traceback"].startswith("Traceback") and crash["traceback"].endswith(RATE)
    [main] = next(one for one in diagnostics["pods"] if one["name"] == crash["pod"])["containers"]
    assert main["first_log"].strip() == log_of("torchrun").strip()


def test_its_traceback_is_on_the_page(diagnosed):
    run, results = diagnosed
    diagnostics = read_diagnostics(run.output / results["gang"][0].diagnostics)
    shown = html.unescape(str(_environment().get_template("cluster.html").module.cause(diagnostics)))
    assert 'File "/workspace/train.py", line 10, in train' in shown


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("mended", ""),
        ("unready", "pod p is not ready: Readiness probe failed: no model"),
        ("killed", "pod p, container main exited 137: Liveness probe failed: no model"),
    ],
)
def test_a_failing_probe_is_named_and_a_crash_that_was_made_good_is_not(diagnosed, name, cause):
    assert diagnosed[1][name][1]["cause"] == cause
