"""Imports modules, and enters in the journal which module imports, looks for and adds what."""

from __future__ import annotations

import builtins
import contextlib
import importlib.util
import itertools
import os
import sys
import time
from types import ModuleType
from typing import Any

from . import fork_safety, native
from .alterations import Snapshot, replaced
from .effects import Effects
from .journal import (
    ABSENT,
    Journal,
    Record,
    Step,
    Unforkable,
    as_importlib,
    file_of,
    finding,
    is_in_packages,
    is_projects,
    is_standard,
    namespace_of,
    shared_lists,
)
from .shell import EarlyShell

_bootstrap: Any = sys.modules["importlib._bootstrap"]


class Recorder:
    """`packages` are all that any notebook asks for. The import of each is a step of its own."""

    def __init__(self, journal: Journal, shell: EarlyShell, project: str, packages: set[str]) -> None:
        self._journal, self._shell, self._packages = journal, shell, packages
        self._effects = Effects(journal, project, self.note)
        self._snapshot = Snapshot()
        self._loading: list[Record] = []
        self._known: set[str] = set()  # of sys.modules
        self._finished: dict[str, Step | None] = dict.fromkeys(sys.modules)  # and not yet in the snapshot
        self._libraries = native.loaded()
        self._clock, self._process = 0.0, os.getpid()
        self._lists: dict[str, list[Any]] = {}
        self._added: list[tuple[str, Any]] = []
        self._filters: list[Any] = []  # the lasting ones, and not a copy that `catch_warnings` has made

    def load(self, name: str) -> None:
        """Raise Unforkable if this process is of no use afterwards."""
        if name in sys.modules:
            return
        before, lists = fork_safety.State(self._shell), {k: list(v) for k, v in shared_lists().items()}
        self._known = set(sys.modules)
        if self._process != os.getpid():  # what libraries do at a fork is no import's doing
            self._process = os.getpid()
            self._snapshot.alterations_by(Step(name))
        self._checkpoint(None)
        self._loading.append(Record("", Step(name)))
        try:
            with self._hooks(), self._effects.noted(), self._shell.as_in_a_cell(self._effects):
                self._lists = {kind: list(items) for kind, items in shared_lists().items()}
                self._filters = shared_lists()["filters"]
                try:
                    __import__(name)
                finally:
                    self._keep_additions({**lists, "filters": []})
        except Unforkable:
            raise
        except BaseException as error:
            self._effects.raise_if_refused()
            # `from matplotlib import rcParams` names no module.
            if not (isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}.")):
                raise Unforkable(f"raised {type(error).__name__}: {error}") from None
            self._journal.skipped[name] = f"raised ModuleNotFoundError: {error}"
        self._checkpoint(self._loading.pop().step)
        self._effects.raise_if_refused()
        before.compare()
        self._find_parents()
        values = self._journal.values
        values.update({key: namespace_of(sys.modules.get(key[0])).get(key[1], ABSENT) for key in values})

    def note(self, event: Any) -> None:
        if self._loading:
            self._loading[-1].events[event] = None

    def _note_names(self, module: str, importer: Any) -> None:
        """Those of the module that the importer's code has too. A cell may set them before it is imported."""
        is_sibling = module.partition(".")[0] == str(importer.f_globals.get("__name__")).partition(".")[0]
        is_settled = is_sibling and not is_projects(importer.f_code.co_filename)
        if not (is_settled or self._journal.records[module].is_standard):
            names = namespace_of(sys.modules.get(module))
            for name in names.keys() & importer.f_code.co_names:
                if name[0] != "_" and not issubclass(type(names[name]), ModuleType):
                    self._journal.values[module, name] = names[name]
                    self.note(("uses", module, name))

    def _hooks(self) -> contextlib.ExitStack:
        plain_import, plain_load = builtins.__import__, _bootstrap._find_and_load
        plain_find, records = _bootstrap._find_spec, self._journal.records

        @as_importlib
        def import_(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> Any:
            module = plain_import(name, globals, locals, fromlist, level)
            if self._loading:
                if level:
                    name = _bootstrap._resolve_name(name, _bootstrap._calc___package__(globals), level)
                for one in (name, *(f"{name}.{item}" for item in fromlist or ())):
                    if one in records:
                        self.note(one)
                        self._note_names(one, sys._getframe(1))
            return module

        @as_importlib
        def find_and_load(name: str, importer: Any) -> Any:
            parent = name.rpartition(".")[0]
            if parent and parent not in sys.modules and name not in sys.modules:
                find_and_load(parent, importer)  # or it would count as a part of its child
            if name in sys.modules or not self._loading:
                self.note(name)
                return plain_load(name, importer)
            self._enter(name)
            try:
                return plain_load(name, importer)
            finally:
                self._leave(name)

        @as_importlib
        def find_spec(name: str, path: Any, target: Any = None) -> Any:
            spec = plain_find(name, path, target)
            folders = None if path is None else tuple(path)
            if not (folders and all(is_standard(one) or is_in_packages(one) for one in folders)):
                with self._effects.unnoted():
                    self.note(("finds", name, folders, finding(spec)))
            return spec

        return replaced(
            (builtins, "__import__", import_),
            (_bootstrap, "_find_and_load", find_and_load),
            (_bootstrap, "_find_spec", find_spec),
            (importlib.util, "_find_spec", find_spec),
        )

    def _enter(self, name: str) -> None:
        self._take_stock()
        self.note(name)
        step = self._loading[-1].step
        if name in self._packages and name != step.package:
            self._checkpoint(step)
            step = Step(name)
        record = Record(name, step)
        step.packages.add(name.partition(".")[0])
        self._journal.records.setdefault(name, record)
        self._known.add(name)
        self._loading.append(record)

    def _leave(self, name: str) -> None:
        self._take_stock()
        record, records = self._loading.pop(), self._journal.records
        outer = self._loading[-1]
        if name in sys.modules and records.get(name) is record:
            record.modules[name] = module = sys.modules[name]
            record.is_standard = is_standard(file_of(module) or os.__file__)
            self._finished[name] = record.step
            # Cython's imports of what is loaded already pass our hooks by.
            if file_of(module).endswith(".so"):
                held = (value for value in vars(module).values() if type(value) is ModuleType)
                record.events.update({value.__name__: None for value in held})
        else:  # it failed, and what it did counts for the module that tried it
            outer.events.update(record.events)
            outer.modules.update(record.modules)
            records.update(dict.fromkeys(record.modules, outer))
            if records.get(name) is record:
                del records[name]
                self._known.discard(name)
        if record.step is not outer.step:
            self._checkpoint(record.step)

    def _take_stock(self) -> None:
        """What has changed since a module last began or ended is the doing of the one that is loading."""
        record = self._loading[-1]
        record.seconds += time.thread_time() - self._clock
        self._effects.note_draws(is_projects(file_of(sys.modules.get(record.name))))
        if len(sys.modules) != len(self._known):
            for name in sys.modules.keys() - self._known:
                record.modules[name], self._journal.records[name] = sys.modules[name], record
                self._known.add(name)
        for kind, items in {**shared_lists(), "filters": self._filters}.items():
            earlier = self._lists[kind]
            if items != earlier or (items and items[0] is not earlier[0]):
                known = set(map(id, earlier))  # a filter that is added again is another object
                is_filter = kind == "filters"
                new = [one for one in items if (id(one) not in known if is_filter else one not in earlier)]
                first = len(list(itertools.takewhile(new.__contains__, items))) if earlier else 0
                for is_first, item in [
                    *((True, one) for one in new[:first][::-1]),
                    *((False, one) for one in new[first:]),
                ]:
                    self._added.append((kind, item))
                    self.note(("adds", _Same(item), kind, is_first))
                self._lists[kind] = list(items)
        self._clock = time.thread_time()

    def _checkpoint(self, step: Step | None) -> None:
        """All that has changed since the last one is this step's doing."""
        with self._effects.unnoted():
            if step:
                alterations = self._snapshot.alterations_by(step)
                step.alterations += alterations
                self._journal.alterations += alterations
                libraries = native.loaded()
                step.libraries += libraries - self._libraries
                self._libraries, step.variables = libraries, dict(os.environ)
            if self._loading or not step:  # else there may be no further step
                finished, self._finished = self._finished, {}
                self._snapshot.add(finished)
        self._clock = time.thread_time()

    def _keep_additions(self, before: dict[str, list[Any]]) -> None:
        """Others were only for a while, as under `catch_warnings`."""
        lists, added, self._added = shared_lists(), self._added, []
        for kind, item in added:
            if (
                item in lists[kind]
                and item not in before[kind]
                and (kind, item) not in self._journal.additions
            ):
                self._journal.additions.append((kind, item))

    def _find_parents(self) -> None:
        """`import scipy` alone is not to show `scipy.stats`, whoever else has imported that."""
        records = self._journal.records
        for name, record in list(records.items()):
            for made in [made for made in record.modules if made not in sys.modules]:
                del record.modules[made]
            if name not in sys.modules:
                del records[name]
                continue
            record.modules[name] = sys.modules[name]
            if name == record.name:
                record.spec = namespace_of(sys.modules[name]).get("__spec__")
            parent, _, last = name.rpartition(".")
            names = getattr(sys.modules.get(parent), "__dict__", {})
            comes_with_parent = parent in records and name in records[parent].events
            if record.name == name and not comes_with_parent:
                record.parent = names if names.get(last) is sys.modules[name] else None


class _Same:
    """Lets an object that can't be hashed be part of an event."""

    def __init__(self, item: Any) -> None:
        self.item = item
