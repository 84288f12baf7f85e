"""Runs our code just before or just after the notebook imports a module."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

_before: dict[str, Callable[[], None]] = {}
_after: dict[str, Callable[[Any], None]] = {}


class _Finder:
    """Finds nothing itself, but wraps the loader that the other finders choose."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _before and name not in _after:
            return None
        later = sys.meta_path[sys.meta_path.index(cls) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        if spec and getattr(spec.loader, "name", None) == name:  # a loader of this module alone

            def exec_module(module: Any) -> None:
                del spec.loader.exec_module
                _before.pop(name, lambda: None)()
                spec.loader.exec_module(module)
                _after.pop(name, lambda _: None)(module)

            spec.loader.exec_module = exec_module
        return spec


def before(module: str, action: Callable[[], None]) -> None:
    if module in sys.modules:
        action()
    else:
        _before[module] = action


def after(module: str, action: Callable[[Any], None]) -> None:
    if module in sys.modules:
        action(sys.modules[module])
    else:
        _after[module] = action


sys.meta_path.insert(0, _Finder)


def _when_revealed(modules: dict[str, Any]) -> None:
    for name in _before.keys() & modules.keys():
        _before.pop(name)()
    for name in _after.keys() & modules.keys():
        _after.pop(name)(modules[name])


# What a launcher has imported for this kernel, if anything (see warming/hidden.py).
hidden: Any = getattr(sys.modules["importlib._bootstrap"]._find_and_load, "hidden", None)
if hidden:
    hidden.listeners.append(_when_revealed)


def hidden_module(name: str) -> Any:
    return hidden.records[name].modules[name] if hidden and name in hidden.records else None
