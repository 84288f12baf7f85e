"""Stands between a kernel and importlib. It reveals hidden modules, and tells what each import costs."""

from __future__ import annotations

import os
import sys
import threading
import time
from typing import Any

from ..watching.touches import LATE, TIMED
from ..watching.watcher import MESSAGE
from .hidden import Hidden
from .journal import Journal, as_importlib, file_of, is_in_packages, is_standard

HEAVY_SECONDS = 0.04  # of CPU time
_bootstrap: Any = sys.modules["importlib._bootstrap"]
_access = os.access  # a notebook may mock it


class _Thread(threading.local):
    def __init__(self) -> None:
        self.inner: list[list[tuple[str, float]]] = []  # for each module that is loading, its heavy imports


def intercept(hidden: Hidden, journal: Journal) -> None:
    plain, records, thread = _bootstrap._find_and_load, hidden.records, _Thread()

    @as_importlib
    def find_and_load(name: str, importer: Any) -> Any:
        if name in sys.modules:
            return plain(name, importer)
        began = time.thread_time()
        thread.inner.append([])
        try:
            if name in records:
                began -= journal.records[name].seconds
                hidden.reveal(name)
            return plain(name, importer)
        finally:
            heavy, seconds = thread.inner.pop(), time.thread_time() - began
            if seconds >= HEAVY_SECONDS:
                _pass_on(name, seconds, heavy, thread.inner)

    find_and_load.hidden = hidden  # type: ignore[attr-defined]  # for import_hooks.py
    _bootstrap._find_and_load = find_and_load


def _pass_on(name: str, seconds: float, heavy: list[tuple[str, float]], outer: list[Any]) -> None:
    """An installed module stands for all that it imports, but for its own package. The project's do not."""
    file = file_of(sys.modules.get(name))
    if is_in_packages(file):
        heavy = [one for one in heavy if name.startswith(f"{one[0]}.")]
        seconds -= sum(cost for _, cost in heavy)
    if file and not is_standard(file):
        heavy.append((name, seconds))
    if outer:
        outer[-1] += heavy
        return
    for module, cost in heavy:
        _tell(TIMED, f"{module} {cost:.2f}")
    if is_in_packages(file) and seconds >= 5 * HEAVY_SECONDS and _importer() == name.partition(".")[0]:
        _tell(LATE, name)


def _importer() -> str:
    frame: Any = sys._getframe()
    while frame and str(frame.f_globals.get("__name__")).startswith(("nbharness", "importlib")):
        frame = frame.f_back
    return str(frame and frame.f_globals.get("__name__")).partition(".")[0]


def _tell(kind: str, text: str) -> None:
    _access(MESSAGE + os.fsencode(f"{kind}\n{text}"), os.F_OK)
