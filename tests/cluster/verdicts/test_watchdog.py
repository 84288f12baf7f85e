"""Which pods `stuck_timeout` covers, on a real control plane with its scheduler and Job controller."""

import math
import time

import pytest

from harness.cluster.verdicts import watchdog
from harness.model.events import PodsChanged, PodTroubled
from harness.model.records import Status
from tests.cluster.support import GPU, ON_CONTROL_PLANE, container, crd, ending, install_crd, job, pod, told
from tests.support import wait_until

pytestmark = ON_CONTROL_PLANE
TOO_BIG = container(requests={GPU: "9"})


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(watchdog, "DEFAULT_STUCK_SECONDS", 0.5)
    monkeypatch.setattr(watchdog, "TICK_SECONDS", 0.05)
    monkeypatch.setattr(watchdog, "SAY_AFTER_SECONDS", 0)


def submit(plane, lease, item):
    root = "/apis/batch/v1" if item["kind"] == "Job" else "/api/v1"
    return plane.call("POST", f"{root}/namespaces/{lease.namespace}/{item['kind'].lower()}s", item)


def test_by_default_it_covers_the_pods_under_must_complete_and_once_stated_all(plane, run):
    install_crd(plane, crd("gangs.example.com", "Gang"))
    unrelated, never = (
        run.open("a", must_complete=("gangs",)),
        run.open("b", stuck_timeout=math.inf, must_complete=("pods",)),
    )
    stated, nested = run.open("c", stuck_timeout=1), run.open("d", must_complete=("gangs",))
    for lease in (unrelated, nested):
        gang = {"apiVersion": "gangs.example.com/v1", "kind": "Gang", "metadata": {"name": "g"}}
        uid = plane.call("POST", f"/apis/gangs.example.com/v1/namespaces/{lease.namespace}/gangs", gang)[
            "metadata"
        ]["uid"]
    owner = {"apiVersion": gang["apiVersion"], "kind": "Gang", "name": "g", "uid": uid}
    for lease in (unrelated, never, stated):
        submit(plane, lease, pod("big", TOO_BIG))
    submit(plane, nested, job("train", TOO_BIG) | {"metadata": {"name": "train", "ownerReferences": [owner]}})

    assert wait_until(lambda: ending(nested)).reason.startswith("stuck for 0.5s (Pending): pod train-")
    verdict = wait_until(lambda: ending(stated))
    assert verdict.status is Status.FAILED and f"Insufficient {GPU}" in verdict.reason
    for lease in (unrelated, never):
        [trouble] = wait_until(lambda: told(lease, PodTroubled))  # noqa: B023
        assert trouble.message.startswith("pod big is unschedulable: ") and not ending(lease)
        assert told(lease, PodsChanged)[-1].summary == "0/1 running, 1 Unschedulable"
    assert run.diagnose(stated)[0].pod_requests == [{"gpus": 9}]


def test_the_clock_stands_still_while_the_attempt_is_crowded_out(plane, run):
    lease = run.open(stuck_timeout=0.2)
    lease._owner.is_crowded_out = True
    submit(plane, lease, pod("big", TOO_BIG))
    wait_until(lambda: any("Unschedulable" in event.summary for event in told(lease, PodsChanged)))
    time.sleep(0.6)
    assert not ending(lease)
    lease._owner.is_crowded_out = False
    assert wait_until(lambda: ending(lease)).status is Status.FAILED


def test_trouble_is_masked_and_bounded_and_ends_nothing_once_the_verdict_is_in(plane, start_run, monkeypatch):
    monkeypatch.setattr(watchdog, "MOST_TROUBLES", 2)
    run = start_run(secret_values=["hunter2"])
    lease = run.open(must_complete=("jobs",))
    for number in range(5):
        submit(plane, lease, pod(f"hunter2-{number}", TOO_BIG))
    wait_until(lambda: len(told(lease, PodTroubled)) == 3)
    assert [event.message[:8] for event in told(lease, PodTroubled)] == ["pod ***-", "pod ***-", "more pod"]
    run.diagnose(lease)
    submit(plane, lease, job("late", TOO_BIG, activeDeadlineSeconds=0))
    wait_until(lambda: lease._completion._has_failure)
    assert not ending(lease)
