"""The facts of a run, from which every report derives.

Times are Unix times. Paths of stored files are relative to the output folder, with forward slashes.
Cells count from 1 over all cells of the source notebook; the injected parameters are cell 0.
"""

from dataclasses import dataclass, field
from enum import Enum
from time import time as now
from typing import Any

from harness.model.capacity import Resources

EVENTS_VERSION = 1


class Status(str, Enum):
    PASSED = "passed"
    FLAKY = "flaky"
    FAILED = "failed"
    TIMEOUT = "timeout"
    ERROR = "error"
    SKIPPED = "skipped"
    CANCELLED = "cancelled"

    def __str__(self) -> str:
        return self.value

    @property
    def is_pass(self) -> bool:
        return self in (Status.PASSED, Status.FLAKY)

    @property
    def is_failure(self) -> bool:
        return self in (Status.FAILED, Status.TIMEOUT, Status.ERROR)


@dataclass
class CellFailure:
    """Where an attempt stopped. A timeout or a dead kernel may leave no traceback."""

    cell: int
    source: str
    error_name: str = ""
    error_value: str = ""
    traceback: str = ""  # with the kernel's colour codes
    line: int | None = None  # in the cell, from 1


@dataclass
class Attempt:
    number: int
    started: float
    status: Status = Status.CANCELLED
    reason: str = ""
    duration: float = 0
    lost: bool = False  # its worker died; not counted against `retries`
    node: str = ""
    namespace: str | None = None
    resources: Resources = field(default_factory=Resources)  # reserved for the kernel
    pod_resources: Resources = field(default_factory=Resources)  # promised to all its pods together
    gpu_ids: list[str] = field(default_factory=list)
    failure: CellFailure | None = None
    warnings: list[str] = field(default_factory=list)
    cpu_seconds: float = 0
    cpu_wait_seconds: float | None = None  # runnable but not running; None where the system doesn't say
    peak_memory: int = 0
    pod_requests: list[dict[str, float]] | None = None  # the pods that lived together at the peak
    notebook: str | None = None  # the executed notebook
    log: str | None = None
    diagnostics: str | None = None  # a Diagnostics, as JSON
    artifacts: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)  # the files of NBHARNESS_OUTPUT_DIR


@dataclass
class PlannedNotebook:
    name: str
    path: str  # relative to the registry
    folder: str  # holds its index.html and attempt-N/
    tags: list[str] = field(default_factory=list)
    parameters: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    rerun: str = ""  # a shell command


@dataclass
class ClusterFacts:
    name: str
    version: str
    nodes: list[str]
    capacity: Resources


@dataclass(frozen=True)
class Event:
    time: float = field(default_factory=now, kw_only=True)


@dataclass(frozen=True)
class RunStarted(Event):
    run_id: str
    notebooks: list[PlannedNotebook]
    label: str = ""
    commit: str = ""
    python: str = ""
    harness: str = ""
    fail_on: list[str] = field(default_factory=list)
    may_be_empty: bool = False
    version: int = EVENTS_VERSION


@dataclass(frozen=True)
class MachinesChanged(Event):
    """What each machine offers to kernels, by its name."""

    machines: dict[str, Resources]


@dataclass(frozen=True)
class ClusterProgressed(Event):
    message: str


@dataclass(frozen=True)
class ClusterReady(Event):
    facts: ClusterFacts


@dataclass(frozen=True)
class ClusterFailed(Event):
    reason: str
    output: str = ""  # of the command that failed
    logs: list[str] = field(default_factory=list)  # stored files


@dataclass(frozen=True)
class NotebookWaiting(Event):
    name: str
    reason: str  # completes "waiting for ..."


@dataclass(frozen=True)
class AttemptStarted(Event):
    name: str
    attempt: Attempt  # with the paths that its notebook and log will have


@dataclass(frozen=True)
class CellStarted(Event):
    name: str
    cell: int
    cells: int


@dataclass(frozen=True)
class AttemptFinished(Event):
    """May come with no AttemptStarted before it, when the attempt found no worker or namespace."""

    name: str
    attempt: Attempt


@dataclass(frozen=True)
class NotebookFinished(Event):
    name: str
    status: Status
    reason: str = ""
    unrunnable: bool = False  # skipped because it can never run here


@dataclass(frozen=True)
class RunWarned(Event):
    message: str


@dataclass(frozen=True)
class RunFinished(Event):
    signal: int | None = None
    timed_out: bool = False
    error: str = ""  # of the infrastructure, where it is no one notebook's


@dataclass(frozen=True)
class LiveEvent(Event):
    """Shown live, and not written to the log."""


@dataclass(frozen=True)
class OutputWritten(LiveEvent):
    name: str
    text: str  # whole lines


@dataclass(frozen=True)
class EndEstimated(LiveEvent):
    end: float
