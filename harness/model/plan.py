"""The frozen plan of a run: the registry, checked, merged, expanded and selected."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

DEFAULT_TIMEOUT = 30 * 60.0


@dataclass(frozen=True)
class FromEnv:
    """Stands, at any depth of a parameter, for a secret that is read when the notebook runs."""

    variable: str


@dataclass(frozen=True)
class Workload:
    """What a notebook's pods take, per pod. None means not stated."""

    pods: int | None = None
    cpus: float | None = None
    memory: float | None = None
    gpus: float | None = None
    resources: Mapping[str, float] = field(default_factory=dict)
    manifests: tuple[Path, ...] = ()  # absolute
    must_complete: tuple[str, ...] = ()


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
    allow_errors: bool = False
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
    secrets: tuple[str, ...] = ()  # of the whole registry, since kernels inherit every variable

    @property
    def state_folder(self) -> Path:
        return self.root / ".nbharness"
