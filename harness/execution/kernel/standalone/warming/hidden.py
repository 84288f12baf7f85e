"""In a kernel, the launcher's modules stay hidden until the notebook imports them.

Then the kernel goes through their journal. It does again what they did, and checks that what they read is
still the same. If it is not, the kernel ends, and the notebook starts again with true imports.
"""

from __future__ import annotations

import _imp
import contextlib
import glob
import logging
import os
import re
import signal
import sys
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

from . import native
from .draws import draw
from .journal import (
    ABSENT,
    KUBECONFIG_CONSTANT,
    Journal,
    Record,
    Step,
    finding,
    importing_frame,
    names_in,
    namespace_of,
    shared_lists,
    state_of,
)

_bootstrap: Any = sys.modules["importlib._bootstrap"]
_ENDS = (".py", "/__init__.py")
_PLUGINS = re.compile(r"(?m)^\[(?!console_scripts|gui_scripts)")


class Differs(Exception):
    """The message says what an import depends on."""


class Variables:
    """Tells whether a variable differs in a way that matters."""

    def __init__(self, journal: Journal, ours: dict[str, str | None], unread: list[str]) -> None:
        self.ours = [ours]  # those of the harness whose effect it mends, as it has set them
        self._unread = {
            name: os.environ.get(name) for name in unread
        }  # those that no library looks for unseen
        self._assigned = journal.assigned

    def differs(self, name: str, then: str | None, now: str | None, is_a_guess: bool = False) -> bool:
        if name == "PATH" and now:
            now = re.sub(r"^[^:]*/installs/bin:", "", now)  # see installers.py
        if now == then or any(name in ours and now == ours[name] for ours in self.ours):
            return False
        if is_a_guess and name in self._unread and now == self._unread[name]:
            return False
        # Libraries set these for themselves, and the notebook may import them in another order.
        return not {now, then} <= self._assigned.get(name, set())


class Hidden:
    """Each public method that is not about revealing is an event of the journal."""

    def __init__(self, journal: Journal, variables: Variables, reason_file: str) -> None:
        self.variables = variables
        self.records = dict(journal.records)
        self.listeners: list[Callable[[dict[str, Any]], None]] = []
        self._journal, self._reason_file = journal, reason_file
        self._parts: set[tuple[Step, str]] = set()  # the packages of which some module has been revealed
        self._steps: set[Step] = set()
        self._shown: set[str] = set()  # the modules that earlier imports have revealed
        self._checked: set[Any] = set()  # the events of the present import
        self._warned: dict[str, dict[Any, Any]] = {}
        self._kernel, self._path = 0, set(sys.path)

    def obstacle(self, folders: list[str]) -> str:
        """What can be told before there is a kernel, and so costs no second start."""
        try:
            for folder in folders:
                for name in {name.partition(".")[0] for name in names_in(folder) or ()} & self.records.keys():
                    is_module = any(os.path.exists(f"{folder}/{name}{end}") for end in _ENDS)
                    if is_module and not self.records[name].is_standard:
                        raise Differs(f"it has its own module {name}")
            for kind, *arguments in self._journal.conditions:
                if kind != "reads_variable" or arguments[0] not in self._journal.assigned:
                    getattr(self, kind)(*arguments)
            for step in {record.step for record in self.records.values()}:
                self._check_libraries(step)
        except Differs as difference:
            return str(difference)
        return ""

    def hide(self) -> None:
        self._kernel, lists = os.getpid(), shared_lists()
        for alteration in reversed(self._journal.alterations):
            alteration.put(alteration.before)
        for kind, item in self._journal.additions:
            if kind != "filters" and item in lists[kind]:
                lists[kind].remove(item)
        for logger, level in self._journal.levels.items():
            logger.level = level
        logging.root.setLevel(logging.root.level)  # which empties the caches of all
        for name, record in self.records.items():
            sys.modules.pop(name, None)
            if record.parent and name == record.name:
                record.parent.pop(name.rpartition(".")[2], None)

    def reveal(self, name: str) -> float:
        """Return the seconds that a true import would have taken."""
        found: list[Record] = []
        _imp.acquire_lock()
        try:
            self._checked, earlier = set(), set(self._parts)
            self._replay(name, found)
            self._alter(self._parts - earlier)
            modules = {key: module for record in found for key, module in record.modules.items()}
            for record in found:
                if record.parent is not None:
                    record.parent.setdefault(record.name.rpartition(".")[2], modules[record.name])
            sys.modules.update(modules)  # all at once, for other threads
            self._shown.update(modules)
        except Differs as difference:
            self._give_up(f"the import of {name} depends on {difference}")
        finally:
            _imp.release_lock()
        for listener in self.listeners:
            listener(modules)
        return sum(record.seconds for record in found)

    def _replay(self, name: str, found: list[Record]) -> None:
        records = self.records
        if (parent := name.rpartition(".")[0]) in records:
            self._replay(parent, found)
        elif parent not in self._checked:
            self._check_module(parent)
        if not (record := records.get(name)):
            return
        for made, module in record.modules.items():
            records.pop(made, None)
            if sys.modules.get(made, module) is not module:
                raise Differs(f"the module {made}, which the notebook has replaced")
        found.append(record)
        self._parts.add((record.step, record.name.partition(".")[0]))
        if not record.is_standard and record.step not in self._steps:
            self._steps.add(record.step)
            self._check_libraries(record.step)
        for event in record.events:
            if type(event) is str:
                if event in records:
                    self._replay(event, found)
                elif event not in self._checked:
                    self._check_module(event)
            elif event not in self._checked:
                self._checked.add(event)
                getattr(self, event[0])(*event[1:])

    def _check_module(self, name: str) -> None:
        self._checked.add(name)
        if (module := sys.modules.get(name, ABSENT)) is None:
            raise Differs(f"the module {name}, which the notebook has blocked")
        record = self._journal.records.get(name) if name in self._shown else None
        if record and record.name == name and namespace_of(module).get("__spec__") is not record.spec:
            raise Differs(f"the module {name}, which the notebook has replaced or reloaded")

    def _alter(self, parts: set[tuple[Step, str]]) -> None:
        due = {id(one) for step, package in parts for one in step.alterations if one.author == package}
        for one in self._journal.alterations if due else ():
            if id(one) in due:
                if (value := one.value()) is not one.before and value is not one.after:
                    raise Differs(f"{one.key} in {one.where}, which the notebook has changed")
                one.put(one.after)

    def _check_libraries(self, step: Step) -> None:
        if step.libraries:
            now = dict(os.environ.items())
            for name in sorted({name for name, _ in now.items() ^ step.variables.items()}):
                differs = self.variables.differs(name, step.variables.get(name), now.get(name), True)
                if differs and native.any_names(name, step.libraries):
                    raise Differs(f"the variable {name}")

    def _give_up(self, reason: str) -> NoReturn:
        """Also from a thread or a fork of the kernel's, and whatever the notebook catches."""
        try:
            os.write(os.open(self._reason_file, os.O_WRONLY | os.O_CREAT, 0o600), os.fsencode(reason))
        finally:
            os.kill(self._kernel, signal.SIGKILL)
            os._exit(1)

    def finds(self, name: str, folders: tuple[str, ...] | None, found: Any) -> None:
        try:
            is_same = (
                finding(_bootstrap._find_spec(name, None if folders is None else list(folders))) == found
            )
        except Exception:
            is_same = False
        is_stub = not found and name not in self._journal.records and sys.modules.get(name) is not None
        if is_stub or not is_same:
            raise Differs(f"the module {name}, which is now {'another' if found else 'there'}")

    def uses(self, module: str, name: str) -> None:
        if module in self._shown:
            names = namespace_of(sys.modules.get(module))
            if (value := names.get(name, ABSENT)) is not self._journal.values[module, name]:
                alterations = (one for one in self._journal.alterations if one.target is names)
                if not any(one.key == name and one.before is value for one in alterations):
                    raise Differs(f"{name} in {module}, which the notebook has changed")

    def finds_plugins(self) -> None:
        for folder in set(map(str, sys.path)) - self._path:
            for file in glob.glob(f"{glob.escape(folder)}/*-info/entry_points.txt") if folder else ():
                with open(file, encoding="utf-8", errors="replace") as entry_points:
                    if _PLUGINS.search(entry_points.read()):
                        raise Differs(f"the plugins of {os.path.basename(os.path.dirname(file))}")

    def reads_variable(self, name: str, value: str | None) -> None:
        if self.variables.differs(name, value, os.environ.get(name)):
            raise Differs(f"the variable {name}")

    def reads_variables(self, prefix: str, found: tuple[tuple[str, str], ...]) -> None:
        then = dict(found)
        for name in sorted({*then, *(name for name in os.environ if name.startswith(prefix))}):
            if self.variables.differs(name, then.get(name), os.environ.get(name), is_a_guess=not prefix):
                raise Differs(f"the variable {name}")

    def reads_kubeconfig(self) -> None:
        """The Kubernetes client only keeps the path, and each notebook with a workload has its own."""
        for name, record in self._journal.records.items():
            names = getattr(record.modules.get(name), "__dict__", {}) if name.startswith("kube") else {}
            if KUBECONFIG_CONSTANT in names:
                names[KUBECONFIG_CONSTANT] = os.environ.get("KUBECONFIG", "~/.kube/config")

    def sets_variable(self, name: str, value: str | None, _: int) -> None:
        os.environ.pop(name, None) if value is None else os.environ.update({name: value})

    def looks_at(self, path: str, state: Any) -> None:
        if state_of(path) != state and path not in self._journal.caches:
            raise Differs(f"the file {path}")

    def reads_file(self, path: str, state: Any) -> None:
        with contextlib.suppress(OSError):  # for the notebook's footprint
            os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        self.looks_at(path, state)

    def lists(self, folder: str, names: Any) -> None:
        if names_in(folder) != names:
            raise Differs(f"the folder {folder}")

    def adds(self, boxed: Any, kind: str, is_first: bool) -> None:
        items = shared_lists()[kind]
        if kind == "handlers" and self._has_own_handlers():  # `basicConfig` would have left them alone
            raise Differs("how the notebook has set up logging")
        if (kind, boxed.item) in self._journal.additions and (kind == "filters" or boxed.item not in items):
            if boxed.item in items and is_first:
                items.remove(boxed.item)
            if boxed.item not in items:
                items.insert(0 if is_first else len(items), boxed.item)
            warnings._filters_mutated()  # type: ignore[attr-defined]

    def prints(self, stream: str, text: str, _: int) -> None:
        getattr(sys, stream).write(text)

    def warns(self, message: str, category: Any, place: Any, _: int) -> None:
        """With no place, it blames whoever imports the module."""
        frame = importing_frame()
        file, line, module = place or (
            frame.f_code.co_filename,
            frame.f_lineno,
            frame.f_globals.get("__name__"),
        )
        try:
            warnings.warn_explicit(
                message, category, file, line, module or "", self._warned.setdefault(file, {})
            )
        except Warning:
            raise Differs("the notebook's filters for warnings") from None

    def logs(self, logger: logging.Logger, level: int, is_shown: bool) -> None:
        if logger.isEnabledFor(level) != is_shown or (is_shown and self._has_own_handlers()):
            raise Differs("how the notebook has set up logging")

    def makes_logger(self, logger: logging.Logger) -> None:
        if logger.disabled:  # `dictConfig` does that to all that exist
            raise Differs("how the notebook has set up logging")

    def makes_handler(self, handler: Any) -> None:
        """Under `%%capture`, it would have got another stream."""
        if type(vars(handler).get("stream")).__name__ == "OutStream":
            handler.stream = getattr(sys, handler.stream.name)

    def _has_own_handlers(self) -> bool:
        return any(("handlers", one) not in self._journal.additions for one in logging.root.handlers)

    def draws(self, module: str, words: int, _: int) -> None:
        record = self._journal.records.get(module)
        draw(module, words, record.modules[module] if record else sys.modules[module])

    def sets_level(self, logger: logging.Logger, level: int, _: int) -> None:
        logger.setLevel(level)

    def runs_at_exit(self, register: Callable[[], None]) -> None:
        register()
