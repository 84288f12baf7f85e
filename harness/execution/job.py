"""What an agent is told: where it works, and each attempt that it is to run."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path

from harness.execution.rpc.protocol import End, Instruction, ProgressT, Request, ResultT
from harness.execution.rpc.scratch import Scratch
from harness.files import folder_name
from harness.masking.guessing import Known
from harness.model.events import Event
from harness.model.findings import StepResult
from harness.model.footprint import Product
from harness.model.options import Options
from harness.model.plan import Notebook

NOTEBOOK_FILE = "notebook.ipynb"
LOG_FILE = "log.txt"
OUTPUT_FOLDER = "output"
ARTIFACTS_FOLDER = "artifacts"
PRODUCTS_FOLDER = "products"
TEARDOWN_SECONDS = 300.0  # for each command


def notebook_folder(name: str) -> str:
    """Relative to the output folder."""
    return f"notebooks/{folder_name(name)}"


def attempt_folder(name: str, number: int) -> str:
    return f"{notebook_folder(name)}/attempt-{number}"


@dataclass(frozen=True)
class LauncherSpec:
    """What the kernels forked from one launcher have in common."""

    python: str | None
    folder: str | None = None  # where it starts, relative to the registry, if that matters to the interpreter
    env: frozenset[tuple[str, str]] = frozenset()  # of the notebooks'
    modules: tuple[str, ...] = ()  # with those of its parent
    parent: "LauncherSpec | None" = None  # it is a fork of that one
    seconds: float = field(default=0, compare=False)  # that its imports are thought to take
    users: int = field(default=0, compare=False)  # the notebooks for which it is the best

    @property
    def root(self) -> "LauncherSpec":
        return self.parent.root if self.parent else self


@dataclass(frozen=True)
class WorkerConfig:
    """One machine's folders, and what its agent prepares."""

    root: Path
    output: Path
    scratch: Scratch
    layer_cache: Path
    launchers: tuple[LauncherSpec, ...] = ()
    usual_threads: int | None = None  # the share that most kernels start with, unless that is the machine
    warm_ups: tuple[str, ...] = ()  # functions, as "module:name", to call before forking
    has_cluster: bool = False  # one is named, whether or not the selected notebooks use it
    shares_ray: bool = False
    assigns_gpus: bool = False
    project: Path | None = None  # the root, or a folder above it whose files are the project's too

    @property
    def table(self) -> Path:
        """The folder of the machine's table of touches."""
        return self.scratch.files / "touches"

    @property
    def originals(self) -> Path:
        """Laid out like `output`: the files for dependants that the report has masked, or lacks."""
        return self.scratch.files / "originals"


@dataclass(frozen=True)
class Job:
    notebook: Notebook  # with secrets' values in its parameters
    attempt: int  # from 1
    key: str  # short, and unique in the run
    folder: str  # relative to the output folder, as is each of `inputs`
    inputs: Mapping[str, str] = field(default_factory=dict)
    threads: int | None = None  # its share of the machine at the start; None leaves thread pools alone
    gpu_ids: tuple[str, ...] = ()
    namespace: str | None = None
    secret_variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    masked_values: tuple[Known, ...] = field(default=(), repr=False)
    kubeconfig: str | None = field(default=None, repr=False)
    stream_output: bool = False
    show_locals: bool = False
    cov: tuple[str, ...] = ()  # packages, and folders relative to the registry
    terminal: str | None = None  # the device for --pdb
    is_retry: bool = False  # after a failure of its own, and not after a requeue
    true_imports: str = ""  # why nothing is to be imported ahead for it
    place: int | None = None  # in the order that the run is to be like. None: it has no footprint
    unwatched: str = ""  # why its processes are not to be watched
    keeps_products: bool = False  # copies of what it wrote, for the cache or another machine
    carried: Mapping[str, Product] = field(default_factory=dict)  # by path; put there before it starts
    pod_socket: str | None = None  # where the driver passes a connection on to the kernel's pod


def job_for(
    notebook: Notebook, attempt: int, number: int, passes: Mapping[str, int], options: Options, root: Path
) -> Job:
    """`passes` has, for each notebook that it depends on, the number of the attempt that passed."""
    return Job(
        notebook,
        attempt,
        key=str(number),
        folder=attempt_folder(notebook.name, attempt),
        inputs={name: f"{attempt_folder(name, passed)}/{OUTPUT_FOLDER}" for name, passed in passes.items()},
        stream_output=options.verbose,
        show_locals=options.show_locals,
        cov=tuple(os.path.relpath(one, root) if os.path.isdir(one) else one for one in options.cov),
        terminal=os.ttyname(0) if options.pdb else None,
        keeps_products=options.cache or bool(options.ray_address),
    )


@dataclass(frozen=True)
class Context:
    """What a request gets in the agent's fork."""

    config: WorkerConfig
    launchers: Mapping[LauncherSpec, Path]  # their sockets
    report: Callable[[Event], None]
    instructions: Connection  # becomes readable when the caller has one

    def next_instruction(self) -> Instruction:
        try:
            instruction: Instruction = self.instructions.recv()
        except (EOFError, OSError):
            return End()
        return instruction


class AgentRequest(Request[Context, ProgressT, ResultT]):
    """What an agent answers. `agent.py` knows the handlers of those that are defined here."""


class AgentTask(AgentRequest[ProgressT, ResultT], ABC):
    """Work that a higher package hands to a fork of the agent, which therefore can't know it."""

    @abstractmethod
    def run(self, context: Context) -> ResultT:
        """Import heavy modules in here, so that the driver is spared them."""


@dataclass(frozen=True)
class AttemptRequest(AgentRequest[Event, StepResult]):
    job: Job


@dataclass(frozen=True)
class Execute(AttemptRequest):
    then_collect: bool  # its files, which spares a second call where nothing comes between


class TearDown(AttemptRequest):
    pass
