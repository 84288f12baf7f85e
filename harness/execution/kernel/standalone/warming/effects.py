"""Notes what an import reads and does outside Python's modules, and stops what a launcher may not do."""

from __future__ import annotations

import asyncio
import atexit
import builtins
import contextlib
import io
import logging
import os
import random
import socket
import sqlite3
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from ..watching.zones import INSTALLED, WATCHED, Zones
from .alterations import replaced
from .draws import Draws
from .journal import KUBECONFIG_CONSTANT, Journal, Unforkable, is_in_packages, is_standard, names_in, state_of

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_register = atexit.register
_NOT_FILES = ("/dev/", "/proc/", "/sys/")
# They resolve every name of a source file, such as "<string>", or are mended in each kernel.
_INDIFFERENT_TO_THE_FOLDER = ("inspect", "linecache", "multiprocessing.process", "tempfile")
# They ask again before they use it, or keep it only for tracebacks and files for debugging.
_NEED_NO_TRUE_FOLDER = ("coverage", "rich", "torch")


class _Spy:
    """Stands for a built-in function. Like that, it does not become a method in a class that keeps it."""

    def __init__(self, function: Any, before: Callable[..., Any]) -> None:
        self.__wrapped__, self._before = function, before

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._before(*arguments, **keywords) or self.__wrapped__(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:  # for `os.stat in os.supports_fd`
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> Any:
        return getattr, (sys.modules[self.__wrapped__.__module__], self.__wrapped__.__name__)


class Effects:
    def __init__(self, journal: Journal, project: str, note: Callable[[Any], None]) -> None:
        self._journal, self._note = journal, note
        self._zones = Zones(project, [], dict(os.environ))
        self._cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        self._is_noting = False
        self._refusal = ""
        self._count = 0  # keeps an event apart from an equal one

    def refuse(self, what: str) -> None:
        """A library may catch even this, so it is remembered."""
        self._refusal = self._refusal or f"{what} (in {_caller().f_globals.get('__name__')})"
        raise Unforkable(self._refusal)

    def raise_if_refused(self) -> None:
        if self._refusal:
            raise Unforkable(self._refusal)

    def repeat(self, *event: Any) -> None:
        self._count += 1
        self._note((*event, self._count))

    @contextlib.contextmanager
    def unnoted(self) -> Iterator[None]:
        was_noting, self._is_noting = self._is_noting, False
        try:
            yield
        finally:
            self._is_noting = was_noting

    @contextlib.contextmanager
    def noted(self) -> Iterator[None]:
        self._draws = Draws()
        tempfile.gettempdir()  # which writes a file to find out
        hooks = *self._spies(), *self._methods(), (atexit, "register", self._at_exit)
        with replaced(*hooks), self._warnings():
            self._is_noting = True
            try:
                yield
            finally:
                self._is_noting = False

    def note_draws(self, is_projects: bool) -> None:
        with self.unnoted():
            for module, words in self._draws.since_last_time():
                if is_projects:
                    self.refuse("takes random numbers, which depend on the notebook's seed")
                self.repeat("draws", module, words)

    def _guarded(self, before: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(*arguments: Any, **keywords: Any) -> Any:
            if not self._is_noting:
                return None
            self._is_noting = False
            try:
                return before(*arguments, **keywords)
            finally:
                self._is_noting = True

        return guarded

    def _spies(self) -> Iterator[tuple[Any, str, Any]]:
        shares = self._refuse_own_code("draws a random value, which all kernels would share")
        for owner, names, before in (
            (builtins, "open", self._open),
            (io, "open", self._open),
            (os, "open", self._open),
            (os, "stat lstat access", self._look),
            (os, "listdir scandir", self._list),
            (os, "mkdir remove unlink rmdir rename replace", self._write),
            (os, "getcwd", self._ask_for_folder),
            (os, "urandom", shares),
            (random, "_urandom", shares),
            (os, "getpid", self._refuse_own_code("asks which process it is in")),
            (os, "system", self._refuse_own_code("starts a program")),
            (sqlite3, "connect", self._open_database),
            (builtins, "input", lambda *_: self.refuse("asks for input")),
            (asyncio, "get_running_loop", lambda: self.refuse("uses the kernel")),
            (sys.modules.get("comm"), "create_comm", lambda *_, **__: self.refuse("uses the kernel")),
        ):
            for name in names.split() if owner else ():
                yield owner, name, _Spy(getattr(owner, name), self._guarded(before))

    def _methods(self) -> Iterator[tuple[Any, str, Any]]:
        environment = type(os.environ)
        for owner, name, before in (
            (environment, "__getitem__", self._get_variable),
            (environment, "__setitem__", self._set_variable),
            (environment, "__delitem__", self._set_variable),
            (environment, "__iter__", self._list_variables),
            (logging.Logger, "isEnabledFor", self._log),
            (logging.Logger, "setLevel", self._set_level),
            (logging.Logger, "__init__", lambda one, *_, **__: self._note(("makes_logger", one))),
            (logging.StreamHandler, "__init__", lambda one, *_, **__: self._note(("makes_handler", one))),
            (random.Random, "seed", self._seed),
            (subprocess.Popen, "_execute_child", self._refuse_own_code("starts a program")),
            (socket.socket, "connect", lambda *_: self.refuse("opens a connection")),
        ):
            yield owner, name, _method(getattr(owner, name), self._guarded(before))

    def _condition(self, *event: Any) -> None:
        self._note(event)
        self._journal.conditions[event] = None

    def _get_variable(self, environment: Any, name: Any) -> None:
        if name == "KUBECONFIG" and KUBECONFIG_CONSTANT in _caller().f_code.co_names:
            self._note(("reads_kubeconfig",))
        elif isinstance(name, (str, bytes)) and not self._is_passing_on():
            self._condition("reads_variable", os.fsdecode(name), os.environ.get(os.fsdecode(name)))

    def _set_variable(self, environment: Any, name: Any, value: Any = None) -> None:
        name, value = os.fsdecode(name), None if value is None else os.fsdecode(value)
        self._journal.assigned.setdefault(name, {os.environ.get(name)}).add(value)
        self.repeat("sets_variable", name, value)

    def _list_variables(self, environment: Any) -> None:
        """Whoever goes through them all mostly looks for a prefix. If its code has none, all count."""
        frame = _caller()
        held = (*frame.f_locals.values(), *map(frame.f_globals.get, frame.f_code.co_names))
        texts = (*_texts_of(frame.f_code), *(one for one in held if type(one) is str))
        prefixes = [text for text in texts if len(text) > 2 and text.isupper()]
        for prefix in prefixes or [""] * (not _is_for_a_standard_function(frame)):
            found = tuple(sorted(item for item in os.environ.items() if item[0].startswith(prefix)))
            self._condition("reads_variables", prefix, found)

    def _is_passing_on(self) -> bool:
        """A copy of the environment, as for a child process, reads each variable that it has listed."""
        frame = sys._getframe(4)
        return frame.f_code.co_name in ("__iter__", "copy", "update") and _is_plumbing(frame)

    def _path(self, path: Any) -> str:
        """Nothing, unless it is one that can differ between kernels."""
        path = os.fsdecode(path) if isinstance(path, (str, bytes, os.PathLike)) else ""
        is_settled = path.startswith("/") and (
            is_in_packages(path)
            or f"{path}/".startswith((*_NOT_FILES, f"{self._cache}/"))
            or self._zones.of(os.path.normpath(path)) == INSTALLED
        )
        return "" if is_settled or "<" in path else path

    def _open(self, file: Any = None, mode: Any = "r", *_: Any, **keywords: Any) -> None:
        mode = keywords.get("flags", mode)
        if mode & _WRITING if isinstance(mode, int) else set(mode) & set("wax+"):
            self._write(file)
        elif path := self._path(file):
            self._condition("reads_file", path, state_of(path))
        elif str(file).endswith("/entry_points.txt"):
            self._note(("finds_plugins",))

    def _open_database(self, database: Any = None, *_: Any, **__: Any) -> None:
        if database != ":memory:":
            self.refuse("opens a database")

    def _look(self, path: Any = None, *_: Any, **__: Any) -> None:
        if path := self._path(path):
            self._condition("looks_at", path, state_of(path))

    def _list(self, path: Any = ".") -> None:
        if (path := self._path(path)) and path not in sys.path:
            self._condition("lists", path, names_in(path))

    def _write(self, path: Any = None, *_: Any, **__: Any) -> None:
        if not (path := self._path(path)):
            return
        if not os.path.isdir(path) and self._zones.of(os.path.abspath(path)) == WATCHED:
            self.refuse(f"writes {path}")
        if not path.startswith("/"):
            self.refuse("writes in its working folder")
        self._journal.caches.add(path)

    def _ask_for_folder(self) -> str | None:
        frame: Any = sys._getframe(3)
        while frame and _is_plumbing(frame):
            if frame.f_globals.get("__name__") in _INDIFFERENT_TO_THE_FOLDER:
                return None
            frame = frame.f_back
        if _caller().f_globals.get("__name__", "").partition(".")[0] not in _NEED_NO_TRUE_FOLDER:
            self.refuse("asks for its working folder")
        return "."

    def _refuse_own_code(self, what: str) -> Callable[..., None]:
        """Installed libraries do that to learn about the machine, or to tell their own objects apart."""

        def refuse(*_: Any, **__: Any) -> None:
            caller, is_for_a_log = _caller(), "/logging/" in sys._getframe(3).f_code.co_filename
            if not (is_for_a_log or is_in_packages(caller.f_code.co_filename) or _is_plumbing(caller)):
                self.refuse(what)

        return refuse

    def _log(self, logger: logging.Logger, level: int) -> None:
        self._note(("logs", logger, level, logger.isEnabledFor(level)))

    def _set_level(self, logger: logging.Logger, level: int) -> None:
        self._journal.levels.setdefault(logger, logger.level)
        self.repeat("sets_level", logger, level)

    def _seed(self, generator: Any, a: Any = None, version: int = 2) -> None:
        self._journal.unseeded.pop(id(generator), None)
        if a is None:
            self._journal.unseeded[id(generator)] = generator

    def _at_exit(self, function: Any, *arguments: Any, **keywords: Any) -> Any:
        if not self._is_noting or sys._getframe(1).f_globals.get("__name__") == "weakref":  # once, for all
            return _register(function, *arguments, **keywords)
        self._note(("runs_at_exit", lambda: _register(function, *arguments, **keywords)))
        return function

    @contextlib.contextmanager
    def _warnings(self) -> Iterator[None]:
        """Each is noted, since the notebook's filters decide what becomes of it."""
        filters: Any = warnings.filters
        middle = (
            "always",
            None,
            Warning,
            None,
            -1,
        )  # it matches no line, and shows at which end one is added
        kernels, filters[:] = list(filters), [middle]

        def show(message: Any, category: Any, filename: str, line: int, *_: Any, **__: Any) -> None:
            if not self._is_noting:
                return plain(message, category, filename, line)
            frame: Any = sys._getframe()
            while frame and frame.f_code.co_filename != filename:
                frame = frame.f_back
            names = frame.f_globals if frame else {}
            is_ours = names.get("__name__", "").startswith("nbharness")
            place = None if is_ours else (filename, line, names.get("__name__"))
            return self.repeat("warns", str(message), category, place)

        plain = warnings.showwarning
        try:
            with replaced((warnings, "showwarning", show), (warnings, "defaultaction", "always")):
                yield
        finally:
            if middle not in warnings.filters:
                self.refuse("resets the filters for warnings")
            filters = warnings.filters
            filters[:] = kernels
            warnings._filters_mutated()  # type: ignore[attr-defined]


def _method(original: Any, before: Callable[..., None]) -> Any:
    def method(*arguments: Any, **keywords: Any) -> Any:
        before(*arguments, **keywords)
        return original(*arguments, **keywords)

    return method


def _is_plumbing(frame: Any) -> bool:
    path = frame.f_code.co_filename
    return path.startswith(("<frozen", os.path.dirname(__file__))) or is_standard(path)


def _caller() -> Any:
    """The nearest frame of a library's, or of the module of the standard library that is loading."""
    frame: Any = sys._getframe(1)
    while frame.f_back and _is_plumbing(frame) and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame


def _is_for_a_standard_function(caller: Any) -> bool:
    """As `ctypes.util` copies them for a program. Those of `os.environ` itself don't count."""
    frame = sys._getframe(1)
    while frame.f_back is not caller and frame.f_back:
        frame = frame.f_back
    name = frame.f_globals["__name__"]
    return not (name.startswith("nbharness") or name in ("os", "collections.abc", "copy"))


def _texts_of(code: Any) -> Iterator[str]:
    for constant in getattr(code, "co_consts", code):
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, tuple) or hasattr(constant, "co_consts"):
            yield from _texts_of(constant)
