"""`workload.must_complete`, on a real control plane. The tests play the controllers."""

import threading

import pytest

from harness.model.records import Status
from harness.model.verdict import Verdict
from tests.cluster.support import ON_CONTROL_PLANE, crd, install_crd, job, pod
from tests.support import wait_until

pytestmark = ON_CONTROL_PLANE


def condition(kind, status="True", **fields):
    return {"conditions": [{"type": kind, "status": status, **fields}]}


@pytest.fixture(scope="module")
def make_task(plane):
    install_crd(plane, crd("tasks.example.com", "Task", short_names=["tk"]))

    def make(lease, name="one", status=None):
        path = f"/apis/tasks.example.com/v1/namespaces/{lease.namespace}/tasks"
        plane.call(
            "POST", path, {"apiVersion": "tasks.example.com/v1", "kind": "Task", "metadata": {"name": name}}
        )
        if status:
            plane.call("PATCH", f"{path}/{name}/status", {"status": status})
        return f"{path}/{name}"

    return make


@pytest.mark.parametrize(
    ("entry", "status", "expected"),
    [
        ("tasks", condition("Complete"), Verdict(Status.PASSED)),  # TrainJob
        ("Task", condition("Completed"), Verdict(Status.PASSED)),  # JobSet
        ("tk", condition("Succeeded"), Verdict(Status.PASSED)),  # PyTorchJob
        ("task.tasks.example.com", {"state": {"phase": "Completed"}}, Verdict(Status.PASSED)),  # Volcano
        (
            "tasks.v1.tasks.example.com",
            condition("Failed", reason="Crashed", message="rank 1"),
            Verdict(Status.FAILED, "Task one failed: Crashed: rank 1"),
        ),
        (
            "tasks/one",
            condition("Complete", "False"),
            Verdict(Status.TIMEOUT, "Task one did not complete within the timeout"),
        ),
    ],
)
def test_an_objects_status_decides(run, make_task, entry, status, expected):
    lease = run.open(must_complete=(entry,))
    make_task(lease, status=status)
    assert run.verdict(lease, 0.2) == expected


def test_every_object_is_awaited_and_one_failure_ends_the_wait(plane, run, make_task):
    lease = run.open(must_complete=("tasks",))
    make_task(lease, "done", condition("Complete"))
    make_task(lease, "endless")
    late = make_task(lease, "late")
    threading.Timer(1.5, plane.call, ("PATCH", f"{late}/status", {"status": condition("Failed")})).start()
    assert run.verdict(lease, 600) == Verdict(Status.FAILED, "Task late failed")


def test_a_failure_counts_though_the_notebook_deleted_the_object(plane, run, make_task):
    lease = run.open(must_complete=("tasks",))
    plane.call("DELETE", make_task(lease, status=condition("Failed")))
    assert run.verdict(lease).status is Status.FAILED


def test_an_object_deleted_unfinished_warns_before_the_last_cell_and_fails_after_it(plane, run, make_task):
    lease = run.open(must_complete=("tasks",))
    plane.call("DELETE", make_task(lease, "early"))
    assert run.verdict(lease) == Verdict(
        warnings=("must_complete: Task early was deleted before it completed",)
    )
    threading.Timer(3, plane.call, ("DELETE", make_task(lease, "late"))).start()
    assert run.verdict(lease).reason == "Task late was deleted before it completed"


def test_jobs_and_pods_complete_through_the_real_job_controller(plane, run):
    lease = run.open(must_complete=("jobs", "po"))
    pods = f"/api/v1/namespaces/{lease.namespace}/pods"
    plane.call("POST", f"/apis/batch/v1/namespaces/{lease.namespace}/jobs", job("train"))
    plane.call("POST", pods, pod("alone"))
    for item in wait_until(lambda: len(items := plane.call("GET", pods)["items"]) == 2 and items):
        plane.call("PATCH", f"{pods}/{item['metadata']['name']}/status", {"status": {"phase": "Succeeded"}})
    assert run.verdict(lease) == Verdict(Status.PASSED)


def test_none_at_all_is_a_warning_and_an_unknown_resource_a_failure(run):
    assert run.verdict(run.open("a", must_complete=("jobs",))).warnings == (
        "must_complete: the notebook made no jobs",
    )
    verdict = run.verdict(run.open("b", must_complete=("jbos",)))
    assert verdict.status is Status.FAILED and 'Did you mean "jobs"?' in verdict.reason


def test_a_stop_before_the_watches_have_caught_up_is_no_pass(start_run, relay):
    run = start_run(relay.kubeconfig)
    completion = run.open(must_complete=("jobs",))._completion  # the lease would race it to the answer
    relay.hang()
    run.stopped.set()
    verdict = completion.wait(run.stopped, lambda: "", True)
    relay.restore()
    assert verdict == Verdict(Status.CANCELLED, "stopped while waiting for must_complete")
