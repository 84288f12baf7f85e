"""Spares the watcher most of Python's own calls for installed files, which count only by package."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import stat
import sys
from io import FileIO
from types import ModuleType
from typing import Any

_UNWATCHED_FOLDER = 0x7FFFFFF0  # see watching/seccomp.py
_PACKAGE = re.compile(r".*-packages/(?:__pycache__/)?\w+")
_STANDARD, _HELPERS = os.path.dirname(os.__file__), os.path.dirname(__file__)
_stat, _open = os.stat, os.open  # a notebook may mock them


def is_installed(path: str) -> bool:
    return path.startswith(_STANDARD) or "/site-packages" in path or "/dist-packages" in path


def is_spared(path: Any) -> bool:
    return type(path) is str and path.startswith("/") and (is_installed(path) or path.startswith(_HELPERS))


def install() -> None:
    """A forked kernel has it from its start."""
    if vars(sys.modules["inspect"])["os"] is os:
        _spare_imports()
        for module in ("inspect", "linecache"):
            spare(sys.modules[module])


def _spare_imports() -> None:
    """The watcher still sees the first file of each package being opened."""
    machinery: Any = sys.modules["importlib._bootstrap_external"]
    plain_stat, plain_data = machinery._path_stat, machinery.FileLoader.get_data
    packages: set[object] = set()

    def path_stat(path: Any) -> Any:
        return _stat(path, dir_fd=_UNWATCHED_FOLDER) if is_spared(path) else plain_stat(path)

    def get_data(loader: Any, path: Any) -> Any:
        package = is_spared(path) and (found[0] if (found := _PACKAGE.match(path)) else "standard")
        if package in packages:
            with FileIO(path, opener=functools.partial(_open, dir_fd=_UNWATCHED_FOLDER)) as file:
                return file.read()
        packages.update([package] if package else ())
        return plain_data(loader, path)

    machinery._path_stat, machinery.FileLoader.get_data = path_stat, get_data


def spare(module: ModuleType) -> None:
    """For one that resolves the path of every loaded file, as `inspect` does for a traceback."""

    def facts(path: Any, follows: bool = True) -> os.stat_result:
        return _stat(path, dir_fd=_UNWATCHED_FOLDER if is_spared(path) else None, follow_symlinks=follows)

    def exists(path: Any) -> bool:
        with contextlib.suppress(OSError, ValueError):
            return bool(facts(path))
        return False

    @functools.lru_cache(maxsize=None)
    def installed_path(path: str) -> str:
        folder, name = os.path.split(path)
        with contextlib.suppress(OSError, ValueError):
            if (
                is_spared(folder)
                and name not in ("", ".", "..")
                and not stat.S_ISLNK(facts(path, False).st_mode)
            ):
                return os.path.join(installed_path(folder), name)
        return os.path.realpath(path)

    def realpath(path: Any) -> Any:
        return installed_path(path) if is_spared(path) else os.path.realpath(path)

    vars(module)["os"] = _except(os, stat=facts, path=_except(os.path, exists=exists, realpath=realpath))


def _except(module: ModuleType, **changes: Any) -> ModuleType:
    like = ModuleType(module.__name__)
    vars(like).update(changes, __getattr__=functools.partial(getattr, module))
    return like
