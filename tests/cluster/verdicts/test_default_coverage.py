"""`workload: true`, with no `must_complete`, in one run with pods that really run."""

import json

import pytest

from harness.cluster.verdicts.completion import HOW_TO_ALLOW
from tests.cluster.real_pods import ON_REAL_PODS, Finished
from tests.cluster.support import container, job, pod, server
from tests.support import write_notebook

pytestmark = ON_REAL_PODS
ABSENT = container(image="localhost/absent:1")
# Fails in the Job's first pod, whose name it leaves on the node.
FIRST_FAILS = container(
    "mkdir /node/$NAMESPACE && exit 1; rmdir /node/$NAMESPACE",
    env=[{"name": "NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}],
    volumeMounts=[{"name": "node", "mountPath": "/node"}],
)


def with_pods(item, **spec):
    item["spec"]["template"]["spec"] |= spec
    return item


@pytest.fixture(scope="module")
def run(api, kubeconfig, tmp_path_factory):
    folder = tmp_path_factory.mktemp("default")

    def entry(name, item, *cells, **workload):
        (folder / f"{name}.json").write_text(json.dumps(item))
        write_notebook(folder / f"{name}.ipynb", f"!kubectl apply -f {name}.json", *cells)
        return {"path": f"{name}.ipynb", "workload": {"cpus": "10m", **workload}}

    on_node = {"volumes": [{"name": "node", "hostPath": {"path": "/tmp"}}]}
    crashing = with_pods(
        job("train", container("echo bad shard; exit 3"), backoffLimit=9), restartPolicy="OnFailure"
    )
    crashed = "!until kubectl get pods | grep -q CrashLoop; do sleep 0.5; done"
    entries = [
        entry("retried", with_pods(job("train", FIRST_FAILS, backoffLimit=1), **on_node)),
        entry("job", job("train", container("sleep 3; echo loss is nan; exit 2"))),
        entry("pod", pod("train", container("sleep 3; echo no data; exit 4"))),
        entry("image", job("train", ABSENT), stuck_timeout="3s"),
        entry("image-at-timeout", pod("train", ABSENT)) | {"timeout": "25s"},
        entry("server-image", server(ABSENT), stuck_timeout="3s"),
        entry("server-crash", server(container("echo no config; exit 1")), stuck_timeout="3s"),
        entry("tidied", crashing, crashed, "!kubectl delete job train"),
        entry("server", server(container("httpd -f"))),
        entry("bare-server", pod("web", container("httpd -f"), restartPolicy="Always")),
        entry("stopped", job("train", container("sleep 200")), "!kubectl delete job train"),
        entry(
            "allowed",
            job("train", container("exit 1")),
            "!kubectl wait job/train --for=condition=Failed",
            must_complete=[],
        ),
    ]
    return Finished(folder, kubeconfig, {"notebooks": entries})


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("job", ["Job train failed", "exited 2: loss is nan"]),
        ("pod", ["Pod train failed", "exited 4: no data"]),
        ("image", ["cannot pull image localhost/absent:1"]),
        ("image-at-timeout", ["Pod train did not complete", "cannot pull image localhost/absent:1"]),
        ("server-image", ["cannot pull image localhost/absent:1"]),
        ("server-crash", ["keeps crashing", "no config"]),
        ("tidied", ["Job train was deleted while it was failing", "exited 3"]),
    ],
)
def test_work_that_failed_fails_the_notebook_and_the_way_to_allow_it_is_given(run, name, words):
    result = run.results[name]
    assert (result["status"], result["warnings"]) == ("failed", [HOW_TO_ALLOW]), result["reason"]
    assert [word for word in words if word not in result["reason"]] == [], result["reason"]


@pytest.mark.parametrize("name", ["retried", "server", "bare-server", "stopped", "allowed"])
def test_what_was_retried_or_is_not_meant_to_end_well_passes(run, name):
    assert (run.results[name]["status"], run.results[name]["reason"]) == ("passed", "")


def test_the_retried_job_did_lose_a_pod(run):
    assert sorted(one["phase"] for one in run.diagnostics("retried")["pods"]) == ["Failed", "Succeeded"]
