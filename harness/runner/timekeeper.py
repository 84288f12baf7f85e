"""The time of one attempt: whether its `timeout` is up, and how long its present phase may still take."""

import math
import time

from harness.execution.job import TEARDOWN_SECONDS
from harness.execution.rpc.client import Call
from harness.model.findings import StepResult
from harness.model.plan import Notebook
from harness.model.records import Phase, Status
from harness.model.verdict import Verdict
from harness.runner.time_limit import TimeLimit
from harness.units import format_duration

END_SECONDS = 15.0  # for a step that was told to end
SPARE_SECONDS = 600.0  # for a step that limits its own time, beyond those limits
ESCALATION_SECONDS = 4.0  # from killing an overdue call to giving it up, and from there to the thread
_SELF_LIMITED = frozenset({Phase.NAMESPACE, Phase.DIAGNOSTICS, Phase.TEARDOWN})


class Timekeeper:
    """It has no thread. The dispatcher asks it, so the limits hold even when the attempt is stuck."""

    def __init__(self, notebook: Notebook) -> None:
        self.phase: Phase | None = None  # None while it waits for a slot
        self._notebook = notebook
        self._limit = TimeLimit(notebook.timeout)
        self._due = math.inf  # when the present phase counts as stuck

    @property
    def can_be_cut_short(self) -> bool:
        """The other phases go on when the attempt is told to end, and `timeout` does not cover them."""
        return self.phase not in _SELF_LIMITED

    @property
    def is_crowded_out(self) -> bool:
        return self._limit.is_held_by("crowding")

    def enter(self, phase: Phase, is_ending: bool) -> None:
        self.phase, now = phase, time.monotonic()
        self._limit.hold("start", False, now)
        self._limit.hold("phase", phase in _SELF_LIMITED or phase is Phase.DEBUGGER, now)
        if phase in _SELF_LIMITED:
            self._due = now + SPARE_SECONDS + TEARDOWN_SECONDS * len(self._notebook.teardown)
        else:
            self._due = now + END_SECONDS if is_ending else math.inf

    def expect_end(self) -> None:
        if self.can_be_cut_short:
            self._due = time.monotonic() + END_SECONDS

    def pause(self, cause: str, is_paused: bool) -> None:
        self._limit.hold(cause, is_paused, time.monotonic())

    def keep_waiting(self) -> None:
        self._due = time.monotonic() + SPARE_SECONDS

    def timed_out(self, now: float) -> Verdict | None:
        if not self._limit.is_over(now):
            return None
        return Verdict(Status.TIMEOUT, f"timed out after {format_duration(self._notebook.timeout)}")

    def press(self, call: Call[StepResult] | None, now: float) -> bool:
        """End an overdue call by ever harder means. Return False once none is left."""
        overdue = now - self._due
        if overdue > 0 and call:
            call.give_up() if overdue > ESCALATION_SECONDS else call.kill()
        return overdue <= 2 * ESCALATION_SECONDS
