"""What happened in an attempt's namespace: the content of its cluster.json. Times are Unix times."""

from dataclasses import dataclass, field
from typing import Any

DIAGNOSTICS_VERSION = 1


@dataclass
class ContainerRecord:
    name: str
    init: bool = False
    state: str = ""  # "running", "waiting: ErrImagePull", "exited 137: OOMKilled"
    restarts: int = 0
    log: str = ""
    previous_log: str = ""
    first_log: str = ""  # of the first run that crashed, where that is neither of those two


@dataclass
class PodRecord:
    name: str
    namespace: str
    created: float
    phase: str = ""
    node: str | None = None
    deleted: bool = False
    problem: str = ""  # one line, if something is wrong with it
    requests: dict[str, float] = field(default_factory=dict)
    states: list[tuple[float, str]] = field(default_factory=list)  # each change, in order
    containers: list[ContainerRecord] = field(default_factory=list)


@dataclass
class EventRecord:
    time: float
    type: str  # Normal or Warning
    reason: str
    object: str  # Kind/name
    message: str
    count: int = 1


@dataclass
class ObjectRecord:
    kind: str
    name: str
    created: float
    status: dict[str, Any] = field(default_factory=dict)


@dataclass
class CommandRecord:
    command: str
    exit_status: int | None  # None: it was ended for taking too long
    output: str


@dataclass
class CrashRecord:
    pod: str
    container: str
    time: float  # by the node's clock
    exception: str = ""
    traceback: str = ""
    last_lines: str = ""


@dataclass
class Diagnostics:
    namespace: str
    cause: str = ""  # the likely cause, in one line
    pods: list[PodRecord] = field(default_factory=list)
    events: list[EventRecord] = field(default_factory=list)
    objects: list[ObjectRecord] = field(default_factory=list)
    system_pods: list[PodRecord] = field(default_factory=list)  # of the `cluster.logs` namespaces
    commands: list[CommandRecord] = field(default_factory=list)  # `cluster.on_failure`
    notes: list[str] = field(default_factory=list)  # what could not be collected, or was cut
    crash: CrashRecord | None = None  # the one that the cause names
    version: int = DIAGNOSTICS_VERSION
