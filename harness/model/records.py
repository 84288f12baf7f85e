"""The records that events.jsonl and results.json store. Every field here is a promise to users.

A field may be added, with a default, but never renamed or removed; tests/model/test_stored_fields.py
lists them. What a run needs only while it works belongs in `findings.py` or `execution/job.py`.

Times are Unix times. Paths of stored files are relative to the output folder, with forward slashes.
Cells count from 1 over all cells of the source notebook; the injected parameters are cell 0.
"""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from harness.model.capacity import Resources


class Status(str, Enum):
    PASSED = "passed"
    FLAKY = "flaky"
    FAILED = "failed"
    TIMEOUT = "timeout"
    ERROR = "error"
    SKIPPED = "skipped"
    CANCELLED = "cancelled"
    XFAILED = "xfailed"

    def __str__(self) -> str:
        return self.value

    @property
    def is_pass(self) -> bool:
        return self in (Status.PASSED, Status.FLAKY)

    @property
    def is_failure(self) -> bool:
        return self in (Status.FAILED, Status.TIMEOUT, Status.ERROR)


class Phase(str, Enum):
    """What an attempt spends its time on, in the usual order."""

    NAMESPACE = "namespace"
    START_UP = "start-up"
    INSTALL = "install"
    SETUP = "setup"
    KERNEL_START = "kernel start"
    CELLS = "cells"
    DEBUGGER = "debugger"
    KERNEL_EXIT = "kernel exit"
    MUST_COMPLETE = "must_complete"
    DIAGNOSTICS = "diagnostics"
    TEARDOWN = "teardown"

    def __str__(self) -> str:
        return self.value


@dataclass
class PhaseTime:
    phase: Phase
    started: float
    duration: float


@dataclass
class CellTime:
    cell: int
    duration: float
    code: str = ""  # its first line


@dataclass
class CellLoad:
    """What the kernel and its children did during one cell."""

    seconds: float
    cpu_seconds: float
    cpu_wait_seconds: float
    has_thread_pools: bool = False  # a BLAS or OpenMP library was loaded


@dataclass
class PythonWarning:
    category: str
    message: str
    location: str = ""  # "cell 3", or a file and line
    count: int = 1
    cell: int | None = None  # if that is its location


@dataclass
class Variable:
    name: str
    summary: str  # its type, with its shape, length, columns or keys
    value: str | None = None  # of a number; of anything else only with --show-locals


@dataclass
class Frame:
    """A line of the user's own code on the way to a failure, and the variables that it uses."""

    location: str
    code: str
    variables: list[Variable] = field(default_factory=list)


@dataclass
class PlotChange:
    """The files are in the attempt's page/ folder. A plot that is new has no `before`, and so on."""

    before: str | None
    after: str | None
    difference: str | None = None  # None for an SVG, which has no pixels to compare
    share: float | None = None  # of the pixels that differ


@dataclass
class CellFailure:
    """Where an attempt stopped. A timeout or a dead kernel may leave no traceback."""

    cell: int
    source: str
    error_name: str = ""
    error_value: str = ""
    traceback: str = ""  # with the kernel's colour codes
    line: int | None = None  # in the cell, from 1
    file_line: int | None = None  # in a text notebook's file, from 1
    frames: list[Frame] = field(default_factory=list)  # the outermost first
    diff: str = ""  # unified, from the saved outputs to the new ones
    plots: list[PlotChange] = field(default_factory=list)  # that differ from the saved ones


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
    requeued: str | None = None  # why it was queued again; not counted against `retries`
    out_of_memory: bool = False
    last_cell: CellLoad | None = None
    threads: list[int] = field(default_factory=list)  # the size of its native thread pools, as it changed
    phases: list[PhaseTime] = field(default_factory=list)
    slow_cells: list[CellTime] = field(default_factory=list)  # the slowest few, the slowest first
    python_warnings: list[PythonWarning] = field(default_factory=list)
    allowed_errors: int = 0  # that `allow_errors` let pass
    warning_cells: dict[str, int] = field(default_factory=dict)  # for each warning about one cell
    python: str = ""  # the version that its kernel gave
    packages: str = ""  # a digest of its kernel's packages, if its folder has their list

    @property
    def message(self) -> str:
        """All that its failure says, since the reason has only the start of a long error."""
        return f"{self.reason} {self.failure.error_value if self.failure else ''}"


@dataclass
class PlannedNotebook:
    name: str
    path: str  # relative to the registry
    folder: str  # holds its index.html and attempt-N/
    tags: list[str] = field(default_factory=list)
    parameters: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    rerun: str = ""  # a shell command
    notes: list[str] = field(default_factory=list)  # for its page; they turn nothing red
    usual_seconds: float | None = None  # as history has it
    last_status: Status | None = None  # in the run before, where that is known
    cache_miss: str = ""  # why --cache did not reuse it
    settings: dict[str, Any] | None = None  # the keys of its entry that can change a result, where stated


@dataclass
class Shard:
    """One part of a selection. With the names of the others, a merge knows what it should hold."""

    number: int  # from 1
    count: int
    own: list[str]  # with those that --last-failed then left out
    others: list[str]

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"


@dataclass
class CiJob:
    """The job on GitHub in which the action made a run."""

    name: str
    leg: int  # its place in the job's matrix, from 1
    legs: int
    workflow_run: str
    attempt: int  # of the workflow run


@dataclass
class ClusterFacts:
    name: str
    version: str
    nodes: list[str]
    capacity: Resources
