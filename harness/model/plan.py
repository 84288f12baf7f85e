"""The frozen plan of a run: the registry, checked, merged, expanded and selected."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from harness.model.footprint import Footprint
from harness.model.records import Shard

DEFAULT_TIMEOUT = 30 * 60.0
VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
STATE_FOLDER = ".nbharness"
ATTEMPT_VARIABLES = tuple(
    f"NBHARNESS_{name}" for name in ("NAMESPACE", "NAME", "ATTEMPT", "OUTPUT_DIR", "INPUT_DIR")
)


@dataclass(frozen=True)
class FromEnv:
    """Stands, at any depth of a parameter, for a secret that is read when the notebook runs."""

    variable: str


@dataclass(frozen=True)
class AttemptVariable:
    """Stands, at any depth of a parameter, for the attempt's own value of one of ATTEMPT_VARIABLES."""

    variable: str


def map_values(value: Any, change: Callable[[Any], Any]) -> Any:
    """Return a copy of a parameter's value, with `change` applied to all that is not a list or a mapping."""
    if isinstance(value, Mapping):
        return {key: map_values(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_values(item, change) for item in value]
    return change(value)


@dataclass(frozen=True)
class StatusTest:
    """One `success` or `failure`: `condition=NAME[=VALUE]`, or `jsonpath={PATH}[=VALUE]`."""

    kind: Literal["condition", "jsonpath"]
    subject: str  # the condition's type, or the path without its braces
    value: str | None = None  # None: "True" for a condition, and any value for a path


@dataclass(frozen=True)
class MustComplete:
    resource: str  # as kubectl takes it, with "/NAME" for one object
    at_least: int | None = None  # None: some object of this entry, or of another
    success: tuple[StatusTest, ...] = ()
    failure: tuple[StatusTest, ...] = ()


@dataclass(frozen=True)
class NamespaceSpec:
    name: str | None = None  # None: a fresh one for each attempt
    labels: Mapping[str, str] = field(default_factory=dict)
    clean: bool | None = None  # None: only on a `cluster.kind`


@dataclass(frozen=True)
class CellRule:
    """Chooses code cells by `tag` or `contains`, to act on them; or swaps `replace`."""

    tag: str | None = None
    contains: str | None = None
    skip: bool = False
    raises: str | None = None
    fail_at_end: bool = False
    replace: str | None = None
    replacement: str = ""


@dataclass(frozen=True)
class Service:
    name: str
    run: str
    port: int | None = None
    cluster: bool = True  # it gets the cluster, if one is named


@dataclass(frozen=True)
class Workload:
    """What a notebook's pods take, per pod. None means not stated."""

    pods: int | None = None
    cpus: float | None = None
    memory: float | None = None
    gpus: float | None = None
    resources: Mapping[str, float] = field(default_factory=dict)
    manifests: tuple[Path, ...] = ()  # absolute
    must_complete: tuple[MustComplete, ...] | None = None  # None: every kind that has a built-in rule
    namespace: NamespaceSpec = NamespaceSpec()
    stuck_timeout: float | None = None  # infinite for `none`
    tolerations: tuple[str, ...] = ()
    node_selector: Mapping[str, str] = field(default_factory=dict)
    # Those of its code and settings, among which are the namespaces and objects that it names.
    words: tuple[str, ...] = field(default=(), compare=False, repr=False)


@dataclass(frozen=True)
class Learned:
    """What earlier runs saw of how a notebook meets the others. Each name has a file that ties them."""

    after: Mapping[str, str] = field(default_factory=dict)  # those that write what it reads
    follows: Mapping[str, str] = field(default_factory=dict)  # all earlier ones that it may not overlap
    ports: tuple[int, ...] = ()  # that another binds too
    alone: str = ""  # why no other may overlap it
    is_watched: bool = True
    # These two only while its code and settings are the same.
    imports: Mapping[str, float] = field(default_factory=dict)  # the heavy ones, with their seconds
    true_imports: str = ""  # why nothing can be imported ahead for it


@dataclass(frozen=True)
class KernelPod:
    """The pod in which a kernel runs. It takes over the entry's `python`, `cpus`, `memory` and `gpus`."""

    image: str
    service_account: str | None = None  # None: the template's, or else one that is made for it
    labels: Mapping[str, str] = field(default_factory=dict)
    template: Mapping[str, Any] | None = None  # a Pod's metadata and spec
    python: str = "python3"  # a command in the image
    requests: Mapping[str, float] = field(default_factory=dict)  # of its container, over the template's
    size: Mapping[str, float] = field(default_factory=dict)  # what all its containers request together
    threads: int | None = None  # for its thread pools, where the entry states `cpus`


@dataclass(frozen=True)
class Notebook:
    """One run of one notebook. `path`, `cwd` and `requirements_file` are relative to `Plan.root`."""

    name: str
    path: str
    cwd: str = "."
    tags: tuple[str, ...] = ()
    parameters: Mapping[str, Any] = field(default_factory=dict)
    timeout: float = DEFAULT_TIMEOUT
    cell_timeout: float | None = None
    cpus: float | None = None  # None: not stated, so measured or the default
    memory: float | None = None
    gpus: float = 0
    workload: Workload | None = None
    pod: KernelPod | None = None  # it implies a workload
    depends_on: tuple[str, ...] = ()  # names of runs in the plan, a matrix expanded
    locks: tuple[str, ...] = ()
    retries: int = 0
    env: Mapping[str, str] = field(default_factory=dict)
    secrets: tuple[str, ...] = ()  # variable names, those of FromEnv parameters included
    python: str | None = None  # absolute, links not resolved; or a command on PATH
    kernel: str | None = None
    requirements: tuple[str, ...] = ()
    requirements_file: str | None = None
    preload: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    artifacts: tuple[str, ...] = ()
    teardown: tuple[str, ...] = ()
    allow_errors: bool | None = None  # None: not stated, so the notebook's own metadata decides
    shell_errors: Literal["fail", "warn"] = "fail"
    setup: tuple[str, ...] = ()
    services: tuple[Service, ...] = ()
    cells: tuple[CellRule, ...] = ()
    xfail: str | None = None
    filterwarnings: tuple[str, ...] = ()
    compare_outputs: tuple[str, ...] | None = None  # the patterns to ignore; None compares nothing
    compare_images: bool = False
    compare_marked_outputs: bool = True  # false under a stated `compare_outputs: false`
    cache: bool = True
    scripts: bool = False
    variant: str = ""  # what tells it from its file's other runs: a later entry's name, or matrix values
    imports: tuple[str, ...] = ()  # those that its text shows, and that of its own modules
    # Each library that its text changes a setting of, and how many of `imports` come before that.
    library_settings: tuple[tuple[str, int], ...] = ()
    nothing_to_run: str = ""  # why no cell of it would run
    code_digest: str = ""  # of its code cells
    learned: Learned = Learned()
    notes: tuple[str, ...] = ()  # for its page
    skip: str | None = None
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class KindSpec:
    name: str = "nbharness"
    version: str | None = None
    config: Path | None = None  # absolute
    node_image: str | None = None
    images: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()


@dataclass(frozen=True)
class ClusterSpec:
    """The cluster that was named, flags applied: `kind`, or else `kubeconfig` and `context`."""

    kind: KindSpec | None = None
    kubeconfig: Path | None = None
    context: str | None = None
    capacity: Mapping[str, float] = field(default_factory=dict)  # of cpus, memory, gpus
    logs: tuple[str, ...] = ()
    on_failure: tuple[str, ...] = ()

    @property
    def is_named(self) -> bool:
        return bool(self.kind or self.kubeconfig or self.context)


@dataclass(frozen=True)
class Plan:
    root: Path  # absolute: the registry's folder, or the current one without a registry
    registry: Path | None
    notebooks: tuple[Notebook, ...]  # the selection with what it depends on, in registry order
    cluster: ClusterSpec = ClusterSpec()
    may_be_empty: bool = False  # --changed-since, --last-failed or --shard left nothing: not a mistake
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # worth saying, but never red
    secrets: tuple[str, ...] = ()  # of the whole registry, since kernels inherit every variable
    not_secrets: tuple[str, ...] = ()  # variables and parameters that only look like secrets
    all_paths: frozenset[str] = frozenset()  # of the whole registry's notebooks, and of their paired files
    shard: Shard | None = None
    known: Mapping[str, Footprint] = field(default_factory=dict, repr=False)  # of the whole registry, by name

    @cached_property
    def project(self) -> Path:
        """The repository around the root, or else the root."""
        root = self.root.resolve()
        return next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)

    @property
    def state_folder(self) -> Path:
        return self.root / STATE_FOLDER
