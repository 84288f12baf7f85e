"""Where each notebook stands, and what an attempt's end means for it."""

from dataclasses import dataclass, field

from harness.model.capacity import AttemptKey
from harness.model.records import Status
from harness.scheduling.messages import AttemptEnded, FinishNotebook, Task


@dataclass(eq=False)
class TaskState:
    task: Task
    rank: int
    needs: dict[str, None] = field(default_factory=dict)  # yet to pass; the likely last one comes last
    dependants: list["TaskState"] = field(default_factory=list)
    ready_since: float = 0
    started: float = 0
    attempts: int = 0
    failures: list[AttemptEnded] = field(default_factory=list)
    was_lost: bool = False
    stopped_as: tuple[Status, str] | None = None
    waiting_for: str | None = None
    announcements: int = 0
    finished: bool = False

    @property
    def name(self) -> str:
        return self.task.name

    @property
    def key(self) -> AttemptKey:
        return self.name, self.attempts

    def verdict(self, end: AttemptEnded, may_retry: bool) -> FinishNotebook | None:
        """Return None if it gets another attempt."""
        if self.stopped_as and (end.lost or end.status is Status.CANCELLED):
            return FinishNotebook(self.name, *self.stopped_as)
        may_retry = may_retry and not self.stopped_as
        if end.lost:
            again, self.was_lost = may_retry and not self.was_lost, True
            return None if again else FinishNotebook(self.name, Status.ERROR, end.reason)
        if end.status in (Status.FAILED, Status.TIMEOUT):
            self.failures.append(end)
            if may_retry and len(self.failures) <= self.task.retries:
                return None
        if end.status.is_pass and self.failures:
            reason = f"passed on attempt {self.attempts}, after {self.failures[-1].reason or 'a failure'}"
            return FinishNotebook(self.name, Status.FLAKY, reason)
        return self.ending(end.status, end.reason)

    def ending(self, status: Status, reason: str) -> FinishNotebook:
        """SKIPPED means that it can never run here, which must not hide that it ran and failed."""
        if status is Status.SKIPPED and self.failures:
            return FinishNotebook(self.name, self.failures[-1].status, self.failures[-1].reason)
        return FinishNotebook(self.name, status, reason, unrunnable=status is Status.SKIPPED)
