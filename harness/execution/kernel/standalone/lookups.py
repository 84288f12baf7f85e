"""Tells the watcher what no system call shows: which variables and modules a kernel asks for by name."""

from __future__ import annotations

import os
import sys
from importlib.machinery import FileFinder
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.execution.kernel.standalone.calls import load as load_standalone

_MESSAGE = "/dev/null/nbharness/"  # see watching/watcher.py. With nobody watching, there is no such file
_access = os.access  # a notebook may mock it
_is_installed = load_standalone("spared_calls").is_installed


def _tell(*words: str) -> None:
    _access((_MESSAGE + "\n".join(words)).encode(errors="replace").replace(b"\0", b""), os.F_OK)


def watch(shell: Any) -> None:
    _report_loaded_modules()
    _report_variables()
    _report_imports()


def _report_loaded_modules() -> None:
    """The kernel's own, which it had before anybody was watching."""
    names = []
    for name, module in list(sys.modules.items()):
        file = "" if "." in name else str(getattr(module, "__dict__", {}).get("__file__") or "")
        if "-packages" in file:
            names.append(name)
        elif file and not _is_installed(file) and name not in ("__main__", "__mp_main__"):
            names.append(name)
            _tell("unknown", f"{name} was imported before its kernel could be watched")
    _tell("loaded", *names)


def _report_variables() -> None:
    """A copy of the whole environment, as for a child process, uses the very keys that were listed."""
    environ: Any = os.environ
    encode, decode, told = environ.encodekey, environ.decodekey, set()
    listed: dict[str, str] = {}

    def encodekey(name: str) -> Any:
        encoded = encode(name)
        if name not in told and listed.get(name) is not name:
            told.add(name)
            _tell("variable", name)
        return encoded

    def decodekey(encoded: bytes) -> Any:
        name = decode(encoded)
        return listed.setdefault(name, name)

    environ.encodekey, environ.decodekey = encodekey, decodekey


def _report_imports() -> None:
    """Python lists a folder to find a module, and cares for no other name in it."""
    finder: Any = FileFinder
    find_spec = finder.find_spec

    def report(self: Any, name: str, *target: Any, **keywords: Any) -> Any:
        if not _is_installed(self.path):
            package, _, last = name.rpartition(".")
            _tell("modules", os.path.abspath(self.path), "" if package else "top", last)
        return find_spec(self, name, *target, **keywords)

    finder.find_spec = report
    load_standalone("spared_calls").install()
    _keep_quiet(finder, "_fill_cache", "path")
    for module in ("importlib.metadata", "importlib_metadata"):
        load_standalone("import_hooks").after(
            module, lambda one: _keep_quiet(one.FastPath, "children", "root")
        )


def _keep_quiet(owner: Any, method: str, folder: str) -> None:
    listing = getattr(owner, method)

    def quietly(self: Any) -> Any:
        if _is_installed(str(getattr(self, folder))):
            return listing(self)
        _tell("quiet")
        try:
            return listing(self)
        finally:
            _tell("loud")

    setattr(owner, method, quietly)
