"""Notices when a notebook failed while another was at work in the same folder, and files there changed."""

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from harness.model.plan import Notebook
from harness.model.records import Status
from harness.text import some_of

_MOST_ENTRIES = 5000  # looked at after one failure
_MOST_NEIGHBOURS = 20
_CLOCK_TICK = 0.02  # file times come from a coarser clock
_NOT_DATA = frozenset({"__pycache__", "node_modules", "site-packages"})


@dataclass
class _Visit:
    started: float  # by the clock that stamps files
    neighbours: dict[str, None] = field(default_factory=dict)


class SharedFolders:
    """Told of every attempt's start and end. It reads the disk only after a failure that had a neighbour."""

    def __init__(self, root: Path, output: Path) -> None:
        self._root, self._output = root, os.path.abspath(output)
        self._streams = []  # the run's own output may be sent to a file there
        for descriptor in (1, 2):
            with contextlib.suppress(OSError):
                self._streams.append(os.fstat(descriptor))
        self._running: dict[str, dict[str, _Visit]] = {}  # by folder, and by notebook

    def started(self, notebook: Notebook) -> None:
        visits = self._running.setdefault(os.path.normpath(notebook.cwd), {})
        own = _Visit(time.time() - _CLOCK_TICK, dict.fromkeys(islice(visits, _MOST_NEIGHBOURS)))
        for visit in visits.values():
            visit.neighbours[notebook.name] = None
            if len(visit.neighbours) > _MOST_NEIGHBOURS:
                del visit.neighbours[next(iter(visit.neighbours))]
        visits[notebook.name] = own

    def ended(self, notebook: Notebook, status: Status) -> str | None:
        """Return a warning for the attempt, if another notebook may have disturbed its files."""
        folder = os.path.normpath(notebook.cwd)
        visit = self._running[folder].pop(notebook.name)
        if status not in (Status.FAILED, Status.TIMEOUT) or not visit.neighbours:
            return None
        if not (changed := self._changed(os.path.abspath(self._root / folder), visit.started)):
            return None
        others = some_of(list(reversed(visit.neighbours)))
        return (
            f"{notebook.name} ran in the same folder as {others}, and at the same time, "
            f"while files there changed: {some_of(changed)}. "
            "If they use the same files, give both the same name under `locks`, so that they take turns."
        )

    def _changed(self, top: str, since: float) -> list[str]:
        """A file that was removed shows only in its folder's time."""
        files: list[str] = []
        folders: list[str] = []
        for path, is_folder, changed_at in islice(self._walk(top), _MOST_ENTRIES):
            if changed_at >= since:
                (folders if is_folder else files).append(os.path.relpath(path, top))
        return sorted(files) or [f"something in {name}/" for name in sorted(folders)]

    def _walk(self, top: str) -> Iterator[tuple[str, bool, float]]:
        """The nearest come first. Hidden folders, caches and the run's own report are left out."""
        folders = [top]
        for folder in folders:
            try:
                own_time, is_explained = os.stat(folder).st_ctime, False
                with os.scandir(folder) as entries:
                    for entry in entries:
                        try:
                            facts = entry.stat(follow_symlinks=False)
                        except FileNotFoundError:  # the neighbour may still be at work
                            continue
                        changed_at = facts.st_ctime
                        if not entry.is_dir(follow_symlinks=False):
                            is_ours = any(os.path.samestat(facts, stream) for stream in self._streams)
                            yield entry.path, False, 0 if is_ours else changed_at
                        elif (
                            entry.name.startswith(".")
                            or entry.name in _NOT_DATA
                            or entry.path == self._output
                        ):
                            is_explained |= changed_at >= own_time and entry.name == "__pycache__"
                        else:
                            folders.append(entry.path)
                if not is_explained:
                    yield folder, True, own_time
            except OSError:  # it is being changed at this moment, or is not ours to read
                continue
