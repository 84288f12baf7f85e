"""An exception, a dead thread or a stuck one at each step: the run ends, is never green, and says why."""

import signal

import pytest

from harness import threads
from harness.execution.rpc.protocol import WorkerLost
from harness.model.events import PodTroubled, RunWarned
from harness.model.options import Options
from harness.model.records import CellFailure, Frame, Phase, Status
from harness.model.verdict import Verdict
from harness.runner import dispatcher, timekeeper
from harness.runner.attempt_state import AttemptState
from harness.runner.inbox import InfrastructureFailed, Interrupted
from harness.runner.time_limit import TimeLimit
from tests.runner.rig import DEAF, STEPS, UNTIL_TOLD, Rig


@pytest.fixture
def impatient(monkeypatch):
    for name in ("END_SECONDS", "SPARE_SECONDS", "ESCALATION_SECONDS"):
        monkeypatch.setattr(timekeeper, name, 0.1)
    for name in ("WORKERS_ABANDONED", "CANCEL_GRACE", "THREADS_ABANDONED"):
        monkeypatch.setattr(dispatcher, name, 0.5)
    monkeypatch.setattr(dispatcher, "TICK_SECONDS", 0.02)


def explode(*_):
    raise KeyError("odd hunter2")


def get_stuck(rig):
    rig.released.wait()


def test_the_steps_come_in_order_and_each_phase_is_timed(tmp_path):
    rig = Rig(tmp_path, {})
    results = rig.run()
    assert results.exit_status == 0
    assert [step for step in rig.steps if step != "page"] == [*STEPS, "release"]
    assert [one.phase for one in results["a"].attempts[0].phases] == [
        Phase.NAMESPACE,
        Phase.START_UP,
        Phase.MUST_COMPLETE,
        Phase.DIAGNOSTICS,
        Phase.TEARDOWN,
    ]


@pytest.mark.parametrize("step", STEPS)
def test_an_exception_in_a_step_is_that_notebooks_error(tmp_path, step):
    rig = Rig(tmp_path, {step: explode})
    results = rig.run()
    assert (results["a"].status, results["b"].status, results.exit_status) == ("error", "passed", 3)
    assert "a bug in nbharness, at test_dispatcher.py" in results["a"].reason
    assert "KeyError('odd ***')" in results["a"].reason
    assert "in explode" in rig.debug_log and "hunter2" not in rig.debug_log
    assert ("tear_down" in rig.steps) == (STEPS.index(step) >= STEPS.index("execute"))
    assert ("release" in rig.steps) == (step != "lease")


@pytest.mark.parametrize("step", ["release", "page"])
def test_an_exception_after_the_verdict_is_the_runs_error(tmp_path, step):
    results = Rig(tmp_path, {step: explode}).run()
    assert results.exit_status == 3
    assert f'the thread "{step} of ' in results.end.error and "KeyError" in results.end.error


def test_an_exception_while_the_record_is_made_still_ends_the_attempt(tmp_path, monkeypatch):
    monkeypatch.setattr(AttemptState, "final_record", explode)
    results = Rig(tmp_path, {}).run()
    assert [(one.status, "KeyError" in one.reason) for one in results.notebooks] == [("error", True)] * 2


def test_a_thread_that_dies_ends_the_attempt_that_it_worked_for(tmp_path):
    def open_namespace(rig):
        threads.start("watch of pods", explode)

    results = Rig(tmp_path, {"open": open_namespace, "execute": lambda _: UNTIL_TOLD}).run()
    assert (results["a"].status, results["b"].status) == ("error", "passed")
    assert results["a"].reason.startswith('the thread "watch of pods" failed: a bug in nbharness')


def test_a_thread_that_dies_just_before_the_attempt_is_done_is_not_missed(tmp_path):
    def diagnose(rig):
        threads.start("watch", explode).join()

    assert Rig(tmp_path, {"diagnose": diagnose}).run()["a"].status == "error"


@pytest.mark.parametrize("step", ["execute", "await_completion", "diagnose", "tear_down"])
def test_a_verdict_given_to_end_is_kept_when_the_step_is_over_already(tmp_path, step):
    results = Rig(tmp_path, {step: lambda rig: rig.owner.end(Verdict(Status.FAILED, "Job x failed"))}).run()
    assert (results["a"].status, results["a"].reason) == ("failed", "Job x failed")


def test_a_new_source_of_events_need_not_mask_them(tmp_path):
    def execute(rig):
        rig.owner.publish(PodTroubled("a", "pod hunter2 is stuck"))
        rig.inbox.put(RunWarned("hunter2 is odd"))
        return Verdict(Status.FAILED, "no", CellFailure(1, "hunter2", frames=[Frame("cell 1", "hunter2")]))

    rig = Rig(tmp_path, {"execute": execute})
    assert rig.run().warnings == ["*** is odd"]
    assert not [path for path in rig.output.rglob("*.*") if "hunter2" in path.read_text()]


def test_a_later_error_does_not_hide_the_failure(tmp_path):
    results = Rig(tmp_path, {"execute": lambda _: Verdict(Status.FAILED, "Oops"), "tear_down": explode}).run()
    assert (results["a"].status, results["a"].reason) == ("failed", "Oops")
    assert "KeyError" in results["a"].warnings[0]


def test_a_lost_worker_earns_one_more_attempt(tmp_path):
    def execute(rig):
        if rig.steps.count("execute") == 1:
            raise WorkerLost("it died")

    results = Rig(tmp_path, {"execute": execute}).run()
    assert [(one.status, one.lost) for one in results["a"].attempts] == [("error", True), ("passed", False)]


@pytest.mark.parametrize(
    "step", [("execute", lambda _: DEAF), ("execute", get_stuck), ("await_completion", get_stuck)]
)
def test_timeout_holds_when_the_worker_or_the_thread_is_stuck(tmp_path, impatient, monkeypatch, step):
    monkeypatch.setattr(timekeeper, "SPARE_SECONDS", 60)
    results = Rig(tmp_path, dict([step]), timeout=0.5).run()
    assert (results["a"].status, results["a"].reason) == ("timeout", "timed out after 0.5s")
    assert "it did not end in order" in results["a"].warnings[0]


@pytest.mark.parametrize("step", ["open", "diagnose", "tear_down"])
def test_a_step_that_timeout_does_not_cover_has_a_limit_too(tmp_path, impatient, step):
    rig = Rig(tmp_path, {step: get_stuck})
    assert "nbharness was stuck" in rig.run()["a"].reason
    assert "in get_stuck" in rig.debug_log


@pytest.mark.parametrize("step", STEPS)
def test_run_timeout_holds_whatever_is_stuck(tmp_path, impatient, monkeypatch, step):
    monkeypatch.setattr(timekeeper, "SPARE_SECONDS", 600)
    results = Rig(tmp_path, {step: get_stuck}, Options(run_timeout=0.3)).run()
    assert (results["a"].status, results.exit_status) == ("cancelled", 1)


@pytest.mark.parametrize("step", [*STEPS, "release", "page"])
def test_a_signal_holds_whatever_is_stuck(tmp_path, impatient, monkeypatch, step):
    def interrupt_and_get_stuck(rig):
        rig.inbox.put(Interrupted(signal.SIGTERM))
        get_stuck(rig)

    monkeypatch.setattr(timekeeper, "SPARE_SECONDS", 600)
    assert Rig(tmp_path, {step: interrupt_and_get_stuck}).run().exit_status == 143


def test_what_an_infrastructure_failure_cancels_is_in_error(tmp_path):
    def execute(rig):
        rig.inbox.put(InfrastructureFailed("Ray is gone"))
        return UNTIL_TOLD

    results = Rig(tmp_path, {"execute": execute}).run()
    assert (results["a"].status, results["a"].reason, results.exit_status) == ("error", "Ray is gone", 3)


def test_another_source_can_end_the_cells_with_its_verdict(tmp_path):
    def execute(rig):
        threads.start("watch", lambda: rig.owner.end(Verdict(Status.FAILED, "Job x failed")))
        return UNTIL_TOLD

    rig = Rig(tmp_path, {"execute": execute, "diagnose": lambda _: Verdict(reason="no image", explains=True)})
    assert rig.run()["a"].reason == "Job x failed (no image)"


def test_a_time_limit_runs_only_while_nothing_holds_it():
    limit = TimeLimit(10)
    assert not limit.is_over(100)
    limit.hold("start", False, 100)
    limit.hold("crowding", True, 104)
    limit.hold("phase", True, 105)
    limit.hold("crowding", False, 200)
    limit.hold("phase", False, 300)
    assert (limit.is_over(305.9), limit.is_over(306)) == (False, True)
