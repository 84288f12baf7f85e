"""The statuses have the shapes that each project's Go types give them."""

import pytest

from harness.cluster.client.discovery import Resource
from harness.cluster.verdicts.rules import judge, was_failing, why_unreadable
from harness.model.jsonpath import compile_path
from harness.model.plan import MustComplete, StatusTest
from harness.model.records import Status

PASSED, NOT_YET = (Status.PASSED, ""), (None, "")


def failed(why=""):
    return Status.FAILED, why


def has(kind, status="True", **fields):
    return {"conditions": [{"type": kind, "status": status, **fields}]}


def resource(name):
    kind, _, group = name.partition(".")
    return Resource(group, "v1", f"{kind.lower()}s", kind)


def item(status, **metadata):
    return {"metadata": metadata, "status": status}


def ray(deployment, job, **fields):
    return "RayJob.ray.io", {"jobDeploymentStatus": deployment, "jobStatus": job, **fields}


def spark(state, **fields):
    return "SparkApplication.sparkoperator.k8s.io", {"applicationState": {"state": state, **fields}}


def volcano(phase):
    return "Job.batch.volcano.sh", {"state": {"phase": phase}, "conditions": [{"status": phase}]}


@pytest.mark.parametrize(
    ("name", "status", "expected"),
    [
        (
            "Workflow.argoproj.io",
            {"phase": "Error", "message": "no pod", **has("Completed")},
            failed("Error: no pod"),
        ),
        ("Workflow.argoproj.io", {"phase": "Failed", **has("Completed")}, failed()),
        ("Workflow.argoproj.io", {"phase": "Succeeded", **has("Completed")}, PASSED),
        ("Workflow.argoproj.io", {"phase": "Running", **has("PodRunning")}, NOT_YET),
        ("Fork.example.com", {"phase": "Error", **has("Completed")}, failed("Error")),
        (
            "PipelineRun.tekton.dev",
            has("Succeeded", "False", reason="PipelineRunTimeout"),
            failed("PipelineRunTimeout"),
        ),
        ("TaskRun.tekton.dev", has("Succeeded", "Unknown"), NOT_YET),
        ("TaskRun.tekton.dev", has("Succeeded"), PASSED),
        ("Other.example.com", has("Succeeded", "False"), NOT_YET),
        (*ray("Complete", "SUCCEEDED"), PASSED),
        (*ray("Running", "SUCCEEDED"), PASSED),
        (*ray("Complete", "STOPPED"), failed("STOPPED")),
        (*ray("Failed", "FAILED", reason="AppFailed", message="exit 1"), failed("AppFailed: exit 1")),
        (*ray("Failed", "RUNNING", reason="DeadlineExceeded"), failed("DeadlineExceeded")),
        (*ray("ValidationFailed", ""), failed()),
        (*ray("Retrying", "FAILED"), NOT_YET),
        (*spark("COMPLETED"), PASSED),
        (*spark("FAILED", errorMessage="driver exited 1"), failed("driver exited 1")),
        (*spark("SUBMISSION_FAILED"), NOT_YET),
        (*spark("FAILING"), NOT_YET),
        ("Experiment.kubeflow.org", has("Succeeded"), PASSED),
        ("Experiment.kubeflow.org", has("Failed", reason="ExperimentFailed"), failed("ExperimentFailed")),
        ("Trial.kubeflow.org", has("EarlyStopped"), PASSED),
        ("Trial.kubeflow.org", has("MetricsUnavailable", message="no metrics"), failed("no metrics")),
        ("Trial.kubeflow.org", has("Killed"), failed()),
        (*volcano("Completed"), PASSED),
        (*volcano("Aborted"), failed("Aborted")),
        (*volcano("Terminated"), failed("Terminated")),
        (*volcano("Failed"), failed()),
        (*volcano("Restarting"), NOT_YET),
        ("Job.batch", has("FailureTarget", reason="BackoffLimitExceeded"), failed("BackoffLimitExceeded")),
        ("Odd.example.com", {"conditions": [1, {}], "state": [], "phase": {}}, NOT_YET),
        ("Odd.example.com", "done", NOT_YET),
    ],
)
def test_each_project_has_its_own_way_to_end(name, status, expected):
    assert judge(item(status), resource(name), MustComplete("x")) == expected


def test_a_failure_that_could_have_been_retried_counts_once_the_object_is_deleted():
    assert was_failing(item(ray("Running", "FAILED")[1])) == failed("FAILED")
    assert was_failing(item(spark("FAILING", errorMessage="oom")[1])) == failed("FAILING: oom")
    assert was_failing(item(spark("RUNNING")[1])) == NOT_YET


READY, DONE = StatusTest("condition", "ready"), StatusTest("jsonpath", ".status.stage", "Done")


@pytest.mark.parametrize(
    ("tests", "status", "expected"),
    [
        ({"success": (READY,)}, has("Ready"), PASSED),
        ({"success": (READY,)}, has("Ready", "False"), NOT_YET),
        ({"success": (READY,)}, has("Ready", observedGeneration=1), NOT_YET),
        ({"success": (READY,)}, has("Complete"), NOT_YET),
        ({"success": (READY,)}, has("Failed"), failed()),
        ({"success": (READY, DONE)}, {"stage": "Done"}, PASSED),
        ({"success": (StatusTest("condition", "Failed"),)}, has("Failed"), PASSED),
        ({"success": (StatusTest("condition", "Failed"),)}, has("FailureTarget"), NOT_YET),
        ({"success": (StatusTest("jsonpath", ".status.n", "3"),)}, {"n": 3}, PASSED),
        ({"success": (StatusTest("jsonpath", ".status.ok", "true"),)}, {"ok": True}, PASSED),
        ({"success": (StatusTest("jsonpath", ".status.url"),)}, {"url": "a"}, PASSED),
        ({"success": (StatusTest("jsonpath", ".status.url"),)}, {"url": None}, NOT_YET),
        (
            {"failure": (DONE,)},
            {"stage": "Done", **has("Complete")},
            failed("it has jsonpath={.status.stage}=Done"),
        ),
        ({"failure": (DONE,)}, has("Complete"), PASSED),
        (
            {"failure": (StatusTest("condition", "Ready", "False"),)},
            has("Ready", "False", message="no model"),
            failed("it has condition=Ready=False: no model"),
        ),
    ],
)
def test_the_users_tests_come_first(tests, status, expected):
    assert judge(item(status, generation=2), resource("Job.batch"), MustComplete("x", **tests)) == expected


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ('.status.conditions[?(@.type=="a.b/c")].status', ["True"]),
        (".status.conditions[-1].type", ["a.b/c"]),
        (".status.conditions[*].status", ["True"]),
        (r".metadata.labels.example\.com/my-key", ["yes"]),
        (".metadata.labels['example.com/my-key']", ["yes"]),
        (".status.no.such[0]", []),
    ],
)
def test_paths_are_read_as_kubectl_reads_them(path, expected):
    assert compile_path(path)(item(has("a.b/c"), labels={"example.com/my-key": "yes"})) == expected


def test_a_bad_path_is_refused_with_an_example():
    with pytest.raises(ValueError, match=r"is not a JSONPath.*\{\.status\.phase\}"):
        compile_path(".status.[")


@pytest.mark.parametrize(
    ("name", "status", "remedy"),
    [
        ("Service.serving.example.com", has("Ready"), 'success: "condition=Ready"'),
        ("Task.example.com", {"stage": "Done"}, 'success: "jsonpath={.status.stage}=Done"'),
        ("ConfigMap", {}, "success"),
        ("Task.example.com", has("Running"), ""),
        ("Task.example.com", {}, ""),
        (*spark("RUNNING"), ""),
    ],
)
def test_a_status_that_cannot_be_read_comes_with_the_remedy(name, status, remedy):
    why = why_unreadable(item(status), resource(name), MustComplete("x"))
    assert remedy in why and bool(why) == bool(remedy)
