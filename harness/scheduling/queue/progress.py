"""Where each notebook stands, and what an attempt's end means for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from harness.model.capacity import AttemptKey
from harness.model.records import Status
from harness.scheduling.messages import AttemptEnded, FinishNotebook, Task
from harness.scheduling.order import dependency_groups

MOST_ANNOUNCEMENTS = 6


@dataclass(eq=False)
class TaskState:
    task: Task  # with what its requeued attempts taught
    rank: int
    place: int = 0  # in the order that the run is to be like
    dependencies: "Dependencies | None" = None
    needed_by: list["Dependencies"] = field(default_factory=list)  # those that wait for it
    ready_since: float = 0
    started: float = 0
    attempts: int = 0
    failures: list[AttemptEnded] = field(default_factory=list)
    requeues: list[str] = field(default_factory=list)  # what each was short of
    was_lost: bool = False
    stopped_as: tuple[Status, str] | None = None
    waiting_for: str | None = None
    announcements: int = 0
    finished: bool = False
    status: Status = Status.CANCELLED  # once it has finished
    is_running: bool = False  # unlike `Roster.running`, also while the end of its attempt is being checked
    is_refused: bool = False  # it is finished for a reason that no other notebook can change
    ended: float = 0
    machine: str = ""
    follows: dict["TaskState", str] = field(default_factory=dict)  # earlier ones that finish first, and why
    followers: list["TaskState"] = field(default_factory=list)
    was_given: set["TaskState"] = field(default_factory=set)  # those whose files were carried to it
    needs_turn: str = ""  # why it waits for all earlier ones
    alone: str = ""  # why all later ones wait for it, too
    unwatched: str = ""
    true_imports: str = ""  # why nothing is imported ahead for it
    held: FinishNotebook | None = None  # a failure that an earlier notebook may yet prove void
    void: str = ""  # why it waits to be undone
    undoes_all: bool = False  # and not only its last attempt
    traces: list[AttemptKey] = field(default_factory=list)  # attempts that could be undone
    spoilt: str = ""  # why it is in error, however its attempt ends

    def __post_init__(self) -> None:
        self.alone = self.task.alone
        self.unwatched = "" if self.task.is_watched else self.task.alone

    def follow(self, earlier: "TaskState", why: str) -> None:
        if earlier not in self.follows and earlier.place < self.place:
            self.follows[earlier] = why
            earlier.followers.append(self)

    def take_traces(self) -> list[AttemptKey]:
        first = 0 if self.undoes_all else -1
        taken, self.traces = self.traces[first:], self.traces[:first]
        return taken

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
            status, reason = self.failures[-1].status, self.failures[-1].reason
        if self.task.xfail and status in (Status.FAILED, Status.TIMEOUT):
            return FinishNotebook(self.name, Status.XFAILED, f"{self.task.xfail} ({reason or status})")
        return FinishNotebook(self.name, status, reason, unrunnable=status is Status.SKIPPED)


@dataclass(eq=False)
class Dependencies:
    """Holds back the notebooks that have the same dependencies, until all of those have passed."""

    needs: dict[str, None]  # yet to pass; the likely last one comes last
    members: list[TaskState]
    _has_failed: bool = False
    _name_changes: int = 0

    @property
    def waiting_for(self) -> str:
        if self._name_changes >= MOST_ANNOUNCEMENTS:
            return "the last of its dependencies to pass"
        return f"{next(reversed(self.needs))} to pass"

    def passed(self, name: str) -> list[TaskState]:
        """Return the notebooks that are now free, or that wait for something else than before."""
        was_named = name == next(reversed(self.needs)) and self._name_changes < MOST_ANNOUNCEMENTS
        self._name_changes += was_named
        del self.needs[name]
        return [one for one in self.members if not one.finished] if was_named or not self.needs else []

    def failed(self) -> list[TaskState]:
        """Return the notebooks that can now never start."""
        had_failed, self._has_failed = self._has_failed, True
        return [] if had_failed else [one for one in self.members if not one.finished]

    def reopened(self, name: str) -> None:
        self.needs[name], self._has_failed = None, False


def set_dependencies(notebooks: Sequence[TaskState]) -> None:
    by_name = {notebook.name: notebook for notebook in notebooks}
    for needs, members in dependency_groups([notebook.task for notebook in notebooks]):
        in_order = sorted(needs, key=lambda name: by_name[name].rank)
        group = Dependencies(dict.fromkeys(in_order), [by_name[name] for name in members])
        for name in group.needs:
            by_name[name].needed_by.append(group)
        for notebook in group.members:
            notebook.dependencies = group
