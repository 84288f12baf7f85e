"""Remembers a run's footprints, and tells by them who writes a file that a notebook missed."""

import contextlib
import os
import posixpath
from collections.abc import Callable
from functools import cache

from harness.model.footprint import MISSING, Footprint, described
from harness.model.hazards import listings_of
from harness.model.listener import Listener
from harness.model.plan import Notebook, Plan
from harness.model.records import Attempt
from harness.project.learned import FootprintStore
from harness.text import some_of

_MOST_SEARCHED = 500  # notebooks, for a file's name


class Footprints(Listener):
    def __init__(self, plan: Plan, counts_on_watching: bool, warn: Callable[[str], None] | None) -> None:
        """`warn` is for a run that left notebooks out, because their files seemed not to have changed."""
        self.latest: dict[str, Footprint] = {}
        self._plan, self._store, self._warn = plan, FootprintStore(plan.root), warn
        self._counts_on_watching = counts_on_watching
        self._selected = {notebook.name for notebook in plan.notebooks}
        self._unsaved: dict[str, tuple[Notebook, bool]] = {}
        self._naming = cache(self._notebooks_naming)

    def add(self, notebook: Notebook, footprint: Footprint, has_passed: bool) -> None:
        """Also for a void attempt, which shows the clash that the next run is to avoid."""
        self.latest[notebook.name] = footprint
        self._unsaved[notebook.name] = notebook, has_passed

    def save(self) -> None:
        unsaved, self._unsaved = self._unsaved, {}
        for name, (notebook, has_passed) in unsaved.items():
            self._store.save(notebook, self.latest[name], has_passed)
            if self._warn and has_passed:
                self._warn_of_new_readers(name, self._warn)

    def close(self) -> None:
        self._store.prune()

    def _warn_of_new_readers(self, name: str, warn: Callable[[str], None]) -> None:
        known = self._plan.known
        new = self.latest[name].written.keys() - (known[name].written.keys() if name in known else set())
        for other in known.keys() - self._selected:
            if path := min(new & known[other].read.keys() - known[other].written.keys(), default=None):
                warn(f"{name} now writes {path}, which {other} reads. That was not selected: run again")

    def examine(self, notebook: Notebook, attempt: Attempt, footprint: Footprint) -> None:
        """Add what the footprint tells to the attempt, before that is published."""
        if self._counts_on_watching and not (footprint.is_watched or footprint.alone):
            attempt.warnings.append(
                f"{footprint.unknown}, so it may have clashed with another notebook unnoticed"
            )
        if not attempt.status.is_failure or not (key := footprint.missing_file_in(attempt.message)):
            return
        known = {**self._plan.known, **self.latest}
        writers = [name for name, other in known.items() if name != notebook.name and _writes(other, key)]
        if absent := [name for name in writers if name not in self._selected]:
            hint = f"{described(key)} is written by {some_of(absent)}, which this run leaves out"
        elif writers:
            hint = f"{described(key)} is written by {some_of(writers)}, which has to pass before it"
        elif not key.endswith(".*") and (naming := self._naming(posixpath.basename(key))):
            hint = f"{key} may be written by {some_of(naming)}, which this run leaves out"
        else:
            return
        attempt.reason += f" ({hint})"

    def _notebooks_naming(self, file: str) -> list[str]:
        """With no footprints, as in a new checkout, their text is all there is."""
        left_out = self._plan.all_paths - {notebook.path for notebook in self._plan.notebooks}
        found = []
        for path in sorted(left_out)[:_MOST_SEARCHED]:
            with contextlib.suppress(OSError):
                found += [path] * (os.fsencode(file) in (self._plan.root / path).read_bytes())
        return found


def _writes(footprint: Footprint, key: str) -> bool:
    return key in footprint.makes or any(
        key == path or key in listings_of(path, state)
        for path, state in footprint.written.items()
        if state != MISSING
    )
