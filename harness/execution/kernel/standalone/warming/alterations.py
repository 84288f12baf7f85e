"""What one import changes in modules that were there before it, as seaborn adds colour maps to Matplotlib's.

A kernel starts with all that undone, and does it again when its notebook imports the module that did it.
Only public names count: private ones are mostly the caches and flags of something that was set up.
"""

from __future__ import annotations

import builtins
import contextlib
import os
import sys
from collections import OrderedDict
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from .journal import ABSENT, Step, Unforkable, file_of, is_standard

_KERNELS_OWN = ("__main__", "__mp_main__", "IPython", "comm", "debugpy", "ipykernel", "traitlets")


_SMALL, _DEEPEST = 100, 3  # of a list, and of a dictionary whose own dictionaries are followed
# IPython's, and what `replaced` has.
_ours = {(id(vars(builtins)), name) for name in ("get_ipython", "display", "exit", "quit")}


def replaced(*replacements: tuple[Any, str, Any]) -> contextlib.ExitStack:
    """For our own hooks, which are no alterations."""

    def put_back(owner: Any, name: str, ours: Any, original: Any) -> None:
        if vars(owner).get(name) is not ours:
            raise Unforkable(f"replaces {owner.__name__}.{name}")
        delattr(owner, name) if original is None else setattr(owner, name, original)

    stack = contextlib.ExitStack()
    for owner, name, ours in replacements:
        _ours.add((id(owner if isinstance(owner, type) else vars(owner)), name))
        stack.callback(put_back, owner, name, ours, vars(owner).get(name))
        setattr(owner, name, ours)
    return stack


class Alteration(NamedTuple):
    target: Any  # a dictionary, a class, or a list that has gained an item
    key: str
    before: Any
    after: Any
    where: str
    author: str  # a package of its step

    def value(self) -> Any:
        if type(self.target) is list:
            return self.after if id(self.after) in map(id, self.target) else ABSENT
        return _items(self.target).get(self.key, ABSENT)

    def put(self, value: Any) -> None:
        """Past any methods of the target's own, which have had their say."""
        if type(self.target) is list:
            self.target[:] = [one for one in self.target if one is not self.after]
            self.target.extend([] if value is ABSENT else [value])
            return
        if isinstance(self.target, type):
            put, remove = type.__setattr__, type.__delattr__
        else:
            base: Any = OrderedDict if isinstance(self.target, OrderedDict) else dict
            put, remove = base.__setitem__, base.__delitem__
        with contextlib.suppress(KeyError, AttributeError, TypeError):
            remove(self.target, self.key) if value is ABSENT else put(self.target, self.key, value)


class _Copy(NamedTuple):
    target: Any
    live: Any
    items: dict[Any, Any]
    where: str
    step: Step | None
    is_namespace: bool  # or its `__all__`
    is_standard: bool


class Snapshot:
    def __init__(self) -> None:
        self._copies: list[_Copy] = []
        self._seen = {id(sys.modules), id(sys.path_importer_cache)}

    def add(self, modules: dict[str, Step | None]) -> None:
        for name, step in modules.items():
            module = sys.modules.get(name)
            if issubclass(type(module), ModuleType) and name.partition(".")[0] not in _KERNELS_OWN:
                names = object.__getattribute__(module, "__dict__")
                is_deep = not is_standard(file_of(module) or os.__file__)
                for target in (names, *_held_by(names, name, is_deep)):
                    if id(target) not in self._seen:
                        self._seen.add(id(target))
                        live = vars(target) if isinstance(target, type) else target
                        is_namespace = target is names or target is names.get("__all__")
                        self._copies.append(
                            _Copy(target, live, _items(target), name, step, is_namespace, not is_deep)
                        )

    def alterations_by(self, step: Step) -> list[Alteration]:
        found: list[Alteration] = []
        for copy in self._copies:
            try:
                if copy.items == copy.live if type(copy.live) is dict else _is_same(copy):
                    continue
            except Exception:  # an array has taken the place of another
                pass
            now, is_own = _items(copy.target), copy.where.partition(".")[0] == step.package
            if copy.step is not step and (copy.is_namespace or not is_own):
                found += _differences(copy, now, step)
            copy.items.clear()
            copy.items.update(now)
        return found


def _is_same(copy: _Copy) -> bool:
    if type(copy.live) is list:
        return list(copy.items.values()) == copy.live
    is_same = dict.__eq__(copy.live, copy.items) if isinstance(copy.live, dict) else copy.live == copy.items
    return bool(is_same)


def _items(target: Any) -> dict[Any, Any]:
    if isinstance(target, type):
        return vars(target).copy()
    if type(target) is list:
        return {id(item): item for item in target}
    return target.copy() if type(target) is dict else dict(dict.items(target))


def _differences(copy: _Copy, now: dict[Any, Any], step: Step) -> Iterator[Alteration]:
    def author(value: Any) -> str:
        """The step's own package, unless the value or its place belongs to one that it has imported."""
        is_defined = type(value) is FunctionType or issubclass(type(value), type)
        modules = str(value.__module__) if is_defined else "", copy.where
        packages = (module.partition(".")[0] for module in modules)
        return next((one for one in packages if one in step.packages), step.package)

    if type(copy.target) is list:
        for item in (now[key] for key in now if key not in copy.items):
            yield Alteration(copy.target, "an item", ABSENT, item, copy.where, author(item))
        return
    for key in {**copy.items, **now}:
        before, after = copy.items.get(key, ABSENT), now.get(key, ABSENT)
        if before is after or type(key) is not str or key.startswith("_") or (id(copy.target), key) in _ours:
            continue
        if copy.is_standard and not (before is ABSENT or callable(before)):
            continue  # a setting or a cache, such as tempfile.tempdir, and no patch
        if after is not sys.modules.get(f"{copy.where}.{key}", copy):  # a submodule hides by itself
            yield Alteration(copy.target, key, before, after, copy.where, author(after))


def _held_by(names: dict[str, Any], module: str, is_deep: bool) -> Iterator[Any]:
    """Its classes and, if `is_deep`, its lists and dictionaries, and those of its own package's objects."""
    package = module.partition(".")[0]
    for key, value in list(names.items()):
        kind = type(value)
        if kind.__flags__ & 1 << 31:  # it is a class
            if str(vars(value).get("__module__")).partition(".")[0] == package:
                yield value
        elif kind is list:
            if is_deep and (key == "__all__" or (len(value) <= _SMALL and not str(key).startswith("_"))):
                yield value
        elif not is_deep or str(key).startswith("__"):
            continue
        elif issubclass(kind, dict):
            yield from _with_inner(value, _DEEPEST)
        elif kind.__dictoffset__ and str(kind.__module__).partition(".")[0] == package:
            with contextlib.suppress(AttributeError, TypeError):
                fields = object.__getattribute__(value, "__dict__")
                yield from (one for one in (fields, *fields.values()) if issubclass(type(one), dict))


def _with_inner(outer: dict[Any, Any], depth: int) -> Iterator[dict[Any, Any]]:
    """Settings are often nested, as pandas' are."""
    yield outer
    if depth and dict.__len__(outer) <= _SMALL:
        for inner in [one for one in dict.values(outer) if type(one) is dict]:
            yield from _with_inner(inner, depth - 1)
