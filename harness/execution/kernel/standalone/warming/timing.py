"""Stands between a kernel and importlib. It reveals hidden modules, and tells what each import costs."""

from __future__ import annotations

import os
import sys
import threading
import time
from typing import Any, NamedTuple

from ..watching.touches import LATE, TIMED
from ..watching.watcher import MESSAGE
from .hidden import Hidden
from .journal import as_importlib, file_of, importing_frame, is_in_packages, is_standard

HEAVY_SECONDS = 0.04  # of CPU time
LATE_SECONDS = 0.2  # worth a launcher's importing it in the middle of a run
_bootstrap: Any = sys.modules["importlib._bootstrap"]
_access = os.access  # a notebook may mock it


class _Import(NamedTuple):
    module: str
    seconds: float
    ahead: float  # the part of them that a launcher has spent


class _Thread(threading.local):
    def __init__(self) -> None:
        self.ahead = 0.0
        self.inner: list[list[_Import]] = []  # for each module that is loading, its heavy imports


def intercept(hidden: Hidden) -> None:
    plain, records, thread = _bootstrap._find_and_load, hidden.records, _Thread()

    @as_importlib
    def find_and_load(name: str, importer: Any) -> Any:
        if name in sys.modules:
            return plain(name, importer)
        began, earlier = time.thread_time(), thread.ahead
        thread.inner.append([])
        try:
            if name in records:
                if (parent := name.rpartition(".")[0]) in records:
                    find_and_load(parent, importer)
                thread.ahead += hidden.reveal(name)
            return plain(name, importer)
        finally:
            heavy, ahead = thread.inner.pop(), thread.ahead - earlier
            if (seconds := time.thread_time() - began + ahead) >= HEAVY_SECONDS:
                _pass_on(_Import(name, seconds, ahead), heavy, thread.inner)

    find_and_load.hidden = hidden  # type: ignore[attr-defined]  # for import_hooks.py
    _bootstrap._find_and_load = find_and_load


def _pass_on(own: _Import, heavy: list[_Import], outer: list[list[_Import]]) -> None:
    """An installed module stands for all that it imports but its own packages. The project's do not."""
    name, file = own.module, file_of(sys.modules.get(own.module))
    if is_in_packages(file):
        heavy = [one for one in heavy if name.startswith(f"{one.module}.")]
    seconds, ahead = (
        own.seconds - sum(one.seconds for one in heavy),
        own.ahead - sum(one.ahead for one in heavy),
    )
    if file and not is_standard(file) and seconds >= HEAVY_SECONDS:
        heavy.append(_Import(name, seconds, ahead))
    if outer:
        outer[-1] += heavy
        return
    for one in heavy:
        _tell(TIMED, f"{one.module} {one.seconds:.2f} {abs(one.ahead):.2f}")
    if (
        is_in_packages(file)
        and own.seconds - own.ahead >= LATE_SECONDS
        and str(importing_frame().f_globals.get("__name__")).partition(".")[0] == name.partition(".")[0]
    ):
        _tell(LATE, name)


def _tell(kind: str, text: str) -> None:
    _access(MESSAGE + os.fsencode(f"{kind}\n{text}"), os.F_OK)
