"""What each import in a launcher depended on and did, for the kernel to check and do again."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound="Callable[..., Any]")
ABSENT: Any = object()
KUBECONFIG_CONSTANT = "KUBE_CONFIG_DEFAULT_LOCATION"
_STANDARD = os.path.dirname(os.__file__)


class Unforkable(BaseException):
    """The import does what each kernel has to do for itself. The message completes "it ..."."""


class Step:
    """The import of a module that a notebook asks for, without those that others ask for inside it."""

    def __init__(self, name: str) -> None:
        self.name, self.package = name, name.partition(".")[0]
        self.libraries: list[str] = []  # native ones, which read variables unseen
        self.variables: dict[str, str] = {}  # as they were then
        self.packages = {self.package}  # with those that it imports on the way
        self.alterations: list[Any] = []


class Record:
    """Of one module. An event is a method of `Hidden` and its arguments, or the name of a module."""

    def __init__(self, name: str, step: Step) -> None:
        self.name, self.step = name, step
        self.events: dict[Any, None] = {}
        self.modules: dict[str, Any] = {}  # its own entry of sys.modules, and any that it made by hand
        self.spec: Any = None  # a reload makes a new one
        self.seconds = 0.0  # without the modules that it imports
        self.is_standard = True
        self.parent: dict[str, Any] | None = None  # the namespace that only importing it adds it to


class Journal:
    def __init__(self) -> None:
        self.records: dict[str, Record] = {}
        self.alterations: list[Any] = []  # of all steps, in order
        self.additions: list[tuple[str, Any]] = []  # to the lists of `shared_lists`
        self.assigned: dict[str, set[str | None]] = {}  # each variable that an import set, and its values
        self.conditions: dict[Any, None] = {}  # the events that can be checked before there is a kernel
        self.values: dict[tuple[str, str], Any] = {}  # of names that one module uses of another
        self.levels: dict[logging.Logger, int] = {}  # before imports set them
        self.caches: set[str] = set()  # files that imports made for themselves
        self.unseeded: dict[int, Any] = {}  # the generators of `random` that modules made for themselves
        self.skipped: dict[str, str] = {}  # modules that are left to the kernels, and why


def shared_lists() -> dict[str, Any]:
    """Imports add to these, and the order matters."""
    lists = {name: getattr(sys, name) for name in ("meta_path", "path", "path_hooks")}
    return {**lists, "filters": warnings.filters, "handlers": logging.root.handlers}


def is_standard(path: str) -> bool:
    return path.startswith(_STANDARD) and not is_in_packages(path)


def is_in_packages(path: str) -> bool:
    return "/site-packages" in path or "/dist-packages" in path


def is_projects(path: str) -> bool:
    return path.startswith("/") and not (is_standard(path) or is_in_packages(path))


def namespace_of(module: Any) -> dict[str, Any]:
    """It runs no code of the module's, which may load lazily."""
    with contextlib.suppress(AttributeError, TypeError):
        names: dict[str, Any] = object.__getattribute__(module, "__dict__")
        return names
    return {}


def file_of(module: Any) -> str:
    return str(namespace_of(module).get("__file__") or "")


def importing_frame() -> Any:
    frame: Any = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(("nbharness", "importlib")):
        frame = frame.f_back
    return frame


def as_importlib(function: F) -> F:
    """Python leaves importlib's frames out of tracebacks, and never blames a warning on them."""
    function.__code__ = function.__code__.replace(co_filename="<frozen importlib._bootstrap>")
    return function


def finding(spec: Any) -> tuple[Any, ...] | None:
    """What tells one result of a search for a module from another."""
    if spec is None:
        return None
    if not spec.has_location:
        return spec.origin, *(spec.submodule_search_locations or ())
    return spec.origin, type(spec.loader).__name__, state_of(spec.origin)


def state_of(path: str) -> tuple[int, ...] | None:
    try:
        facts = os.stat(path)
    except (OSError, ValueError):
        return None
    return () if facts.st_mode & 0o040000 else (facts.st_size, facts.st_mtime_ns)


def names_in(folder: str) -> tuple[str, ...] | None:
    try:
        return tuple(sorted(set(os.listdir(folder)) - {"__pycache__"}))
    except (OSError, ValueError):
        return None
