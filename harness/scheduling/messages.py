"""What the scheduler is told, and what it orders."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from harness.model.capacity import Amounts, AttemptKey, ClusterCapacity, Resources
from harness.model.footprint import Footprint
from harness.model.records import Attempt, Status
from harness.model.verdict import ClusterLost


@dataclass(frozen=True)
class NodeFilter:
    """Which nodes a notebook's pods may use."""

    tolerations: tuple[str, ...] = ()  # the keys of taints
    node_selector: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Task:
    """A notebook as the scheduler sees it, with sizes stated, measured or assumed."""

    name: str
    kernel: Resources
    uses_cluster: bool = False
    pods: tuple[Amounts, ...] | None = None  # None: of unknown size
    depends_on: tuple[str, ...] = ()
    locks: tuple[str, ...] = ()
    retries: int = 0
    seconds: float | None = None  # as last measured
    kernel_is_measured: bool = False  # a measured size is shrunk to fit, and never causes a skip
    pods_are_measured: bool = False
    stated_kernel: Resources = field(default_factory=Resources)  # this part is never shrunk
    stated_pods: tuple[Amounts, ...] = ()  # likewise, where only some of the pods' resources were stated
    memory_is_assumed: bool = False  # and is shrunk to fit, too
    node_filter: NodeFilter = NodeFilter()
    namespace: str | None = None  # one that it names, and has to itself until its pods are gone
    namespaces_in_code: tuple[str, ...] = ()  # it waits while another notebook has one of these to itself
    timeout: float = math.inf
    xfail: str | None = None
    pods_were_crowded: bool = False  # in this run; no pods of unknown size start beside it
    has_cluster_alone: bool = False
    follows: Mapping[str, str] = field(default_factory=dict)  # notebooks that it clashed with before, and how
    alone: str = ""  # why it runs after all earlier notebooks, and before all later ones
    is_watched: bool = True
    kernel_pod: Amounts | None = None  # the pod in which its kernel runs, which is not among `pods`
    kernel_pod_filter: NodeFilter = NodeFilter()


@dataclass(frozen=True)
class MachinesOffered:
    """`shared`: others use these machines too, so Ray's queue decides when there is room."""

    machines: tuple[Resources, ...]
    shared: bool = False
    cores: Mapping[str, float] = field(default_factory=dict)  # of shared machines, by name


@dataclass(frozen=True)
class NotebookRefused:
    """It is not to be started: it has `skip`, lacks a secret, cannot be read, or has PASSED in the cache."""

    name: str
    status: Status
    reason: str
    unrunnable: bool = False
    footprint: Footprint | None = None  # of a cached pass


@dataclass(frozen=True)
class AttemptPlaced:
    """Ray has given the attempt its place."""

    name: str
    machine: str = ""


@dataclass(frozen=True)
class AttemptEnded:
    """SKIPPED means that it can never run here. Its pods' room stays reserved until PodsGone."""

    name: str
    status: Status
    reason: str = ""
    lost: bool = False
    record: Attempt | None = None  # with what was measured
    has_traces: bool = False  # it got as far as a machine, where there may be something to undo
    footprint: Footprint | None = None
    true_imports: str = ""  # why it has to start again, with nothing imported ahead

    @property
    def message(self) -> str:
        return self.record.message if self.record else self.reason


@dataclass(frozen=True)
class Touching:
    """A running attempt waits for an Answer, before it does one of these kinds of thing.

    "file" and "port": it touches what the notebooks at `places` have. "turn": it makes a change that can't
    be undone. "alone": it changes installed software. "unwatched": it starts a program that can't be watched.
    """

    name: str
    question: str
    kind: str
    key: str
    places: tuple[int, ...] = ()


@dataclass(frozen=True)
class Undone:
    troubles: Mapping[str, str] = field(default_factory=dict)  # by notebook: what could not be put back


@dataclass(frozen=True)
class PodsGone:
    """Comes once for every started attempt that uses the cluster, before or after its end."""

    name: str
    attempt: int


@dataclass(frozen=True)
class RunCancelled:
    reason: str
    status: Status = Status.CANCELLED  # of what is left; ERROR where the infrastructure failed


@dataclass(frozen=True)
class TimePassed:
    pass


Input = (
    MachinesOffered
    | ClusterCapacity
    | ClusterLost
    | NotebookRefused
    | AttemptPlaced
    | AttemptEnded
    | Touching
    | Undone
    | PodsGone
    | RunCancelled
    | TimePassed
)


@dataclass(frozen=True)
class StartAttempt:
    name: str
    attempt: int  # from 1
    kernel: Resources
    pods: Resources  # all of them together
    threads: int | None = None  # for its native thread pools; None leaves them alone
    is_retry: bool = False
    true_imports: str = ""
    place: int = 0  # in the order that the run is to be like
    unwatched: str = ""  # why it is not to be watched
    carried: Mapping[str, str] = field(default_factory=dict)  # files to start with, and who wrote each


@dataclass(frozen=True)
class SetThreads:
    name: str
    threads: int


@dataclass(frozen=True)
class PauseTimeout:
    """Its pods are waiting behind those of this run or another, or no longer are."""

    name: str
    is_paused: bool


@dataclass(frozen=True)
class Requeue:
    """Ordered in answer to its AttemptEnded: crowding or a clash spoilt that attempt, and it gets another."""

    name: str
    reason: str


@dataclass(frozen=True)
class Reopen:
    """Its attempts, which have ended, are void. If it had finished, it finishes again."""

    name: str
    reason: str


@dataclass(frozen=True)
class Answer:
    name: str
    question: str
    is_allowed: bool  # otherwise the attempt is void, and the call is to fail


@dataclass(frozen=True)
class Undo:
    """Take back these attempts' writes together, the last first. One Undone follows."""

    attempts: tuple[AttemptKey, ...]


@dataclass(frozen=True)
class StopAttempt:
    """An AttemptEnded still follows."""

    name: str
    reason: str


@dataclass(frozen=True)
class AnnounceWait:
    name: str
    reason: str  # completes "waiting for ..."; ordered only when it changes


@dataclass(frozen=True)
class FinishNotebook:
    name: str
    status: Status
    reason: str = ""
    unrunnable: bool = False
    after: tuple[str, ...] = ()  # the notebooks whose files it used


Command = (
    StartAttempt
    | StopAttempt
    | SetThreads
    | PauseTimeout
    | Requeue
    | Reopen
    | Answer
    | Undo
    | AnnounceWait
    | FinishNotebook
)
