"""Finds the files that globs name under a folder, without ever leaving it."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

from harness.globs import Glob
from harness.model.event_log import is_report


class FileSearch:
    """Like a shell's, wildcards pass over hidden names. A folder that matches stands for all in it."""

    def __init__(self, root: Path, avoid: Path, refuse: Callable[[PurePosixPath, str], None]) -> None:
        self._root = root.resolve()
        self._avoid = avoid.resolve()
        self._refuse = refuse

    def matching(self, pattern: str) -> Iterator[tuple[PurePosixPath, Path]]:
        """Yield each file's path as found under the root, and the real path that it leads to."""
        typed = PurePosixPath(pattern)
        if typed.is_absolute() or ".." in typed.parts:
            self._refuse(typed, "outside the notebook's folder")
            return
        glob = Glob(pattern, literal=os.path.lexists(self._root / typed))  # an existing name is never a glob
        yield from self._walk(PurePosixPath(), (self._root,), glob if glob.parts else None)

    def _walk(
        self, path: PurePosixPath, trail: tuple[Path, ...], glob: Glob | None
    ) -> Iterator[tuple[PurePosixPath, Path]]:
        """With no glob, all is taken. The trail has the real path of each step, so a loop of links shows."""
        here = trail[-1]
        if not os.path.isdir(here):
            if glob is None:
                yield path, here
            return
        try:
            names = sorted(os.listdir(here))
        except OSError as error:
            self._refuse(path, f"unreadable ({error.strerror})")
            return
        for name in names:
            matches = glob is None or glob.matches(str(path / name))
            if glob and not matches and not glob.leads_through(str(path / name)):
                continue
            real = Path(os.path.realpath(here / name)) if os.path.islink(here / name) else here / name
            if real in trail or real == self._avoid:
                continue
            if not (reason := self._objection(real, here)):
                yield from self._walk(path / name, (*trail, real), None if matches else glob)
            elif matches or (glob and glob.spells_out(name)):  # not about what a wildcard merely passes by
                self._refuse(path / name, reason)

    def _objection(self, real: Path, parent: Path) -> str | None:
        if not real.is_relative_to(self._root):
            return "a link that leads out of the folder"
        for folder in (real, *real.parents):
            if folder in (parent, self._root):
                break
            if folder.name == ".nbharness" or is_report(folder):
                return "nbharness's own (.nbharness, or a report)"
        return None
