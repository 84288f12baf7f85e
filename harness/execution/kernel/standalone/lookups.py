"""Tells the watcher what no system call shows: which variables and modules a kernel asks for by name."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from importlib.machinery import FileFinder
from stat import S_ISLNK
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.execution.kernel.standalone.calls import load as load_standalone

_MESSAGE = "/dev/null/nbharness/"  # see watching/watcher.py. With nobody watching, there is no such file
_UNWATCHED_FOLDER = 0x7FFFFFF0  # see watching/seccomp.py
_STANDARD = os.path.dirname(os.__file__)
_access = os.access  # a notebook may mock it


def _tell(*words: str) -> None:
    _access((_MESSAGE + "\n".join(words)).encode(errors="replace").replace(b"\0", b""), os.F_OK)


def _is_installed(path: str) -> bool:
    return path.startswith(_STANDARD) or "/site-packages" in path or "/dist-packages" in path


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
    _spare_stats_of_installed_files()
    _spare_walks_to_installed_files()
    _keep_quiet(finder, "_fill_cache", "path")
    for module in ("importlib.metadata", "importlib_metadata"):
        load_standalone("import_hooks").after(
            module, lambda one: _keep_quiet(one.FastPath, "children", "root")
        )


def _spare_stats_of_installed_files() -> None:
    """They are most of an import's calls. Opening the module's bytecode still shows its package."""
    machinery: Any = sys.modules["importlib._bootstrap_external"]
    plain, stat = machinery._path_stat, os.stat

    def path_stat(path: Any) -> Any:
        is_spared = type(path) is str and path.startswith("/") and _is_installed(path)
        return stat(path, dir_fd=_UNWATCHED_FOLDER) if is_spared else plain(path)

    machinery._path_stat = path_stat


def _spare_walks_to_installed_files() -> None:
    """For a traceback, `inspect` resolves each module's path, with a call for every folder on the way."""
    plain, stat, folders = os.path.realpath, os.stat, {}

    @functools.wraps(plain)
    def realpath(filename: Any, **keywords: Any) -> Any:
        if type(filename) is str and filename.endswith(".py") and not keywords and _is_installed(filename):
            folder, name = os.path.split(filename)
            with contextlib.suppress(OSError, ValueError):
                if not S_ISLNK(stat(filename, dir_fd=_UNWATCHED_FOLDER, follow_symlinks=False).st_mode):
                    return os.path.join(real_folder(folder), name)
        return plain(filename, **keywords)

    def real_folder(folder: str) -> str:
        if folder not in folders:
            above, name = os.path.split(folder)
            is_plain = name not in ("", ".", "..") and not os.path.islink(folder)
            folders[folder] = os.path.join(real_folder(above), name) if is_plain else plain(folder)
        return str(folders[folder])

    vars(os.path)["realpath"] = realpath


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
