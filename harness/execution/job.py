"""What an agent is told: where it works, and each attempt that it is to run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.execution.workers.scratch import Scratch
from harness.model.events import Attempt
from harness.model.plan import Notebook

NOTEBOOK_FILE = "notebook.ipynb"
LOG_FILE = "log.txt"
OUTPUT_FOLDER = "output"
ARTIFACTS_FOLDER = "artifacts"
TEARDOWN_SECONDS = 300.0  # for each command


@dataclass(frozen=True)
class LauncherSpec:
    """What the kernels forked from one launcher have in common."""

    python: str | None
    preload: tuple[str, ...] = ()


@dataclass(frozen=True)
class WorkerConfig:
    """One machine's folders, and what its agent prepares."""

    root: Path
    output: Path
    scratch: Scratch
    layer_cache: Path
    launchers: tuple[LauncherSpec, ...] = ()
    warm_ups: tuple[str, ...] = ()  # functions, as "module:name", to call before forking
    has_cluster: bool = False
    shares_ray: bool = False


@dataclass(frozen=True)
class Job:
    notebook: Notebook  # with secrets' values in its parameters
    attempt: Attempt
    key: str  # short, and unique in the run
    folder: str  # relative to the output folder, as is each of `inputs`
    inputs: Mapping[str, str] = field(default_factory=dict)
    secret_variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    masked_values: tuple[str, ...] = field(default=(), repr=False)
    kubeconfig: str | None = field(default=None, repr=False)
    stream_output: bool = False


@dataclass(frozen=True)
class Context:
    """The first argument of every function that an agent calls."""

    config: WorkerConfig
    launchers: Mapping[LauncherSpec, Path]  # their sockets
    report: Callable[[object], None]
    stop_descriptor: int  # becomes readable when the caller wants an end
