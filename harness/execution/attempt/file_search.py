"""Finds the files that globs name under a folder, without ever leaving it."""

import os
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath


class FileSearch:
    """Like a shell's, wildcards pass over hidden names. A folder that matches stands for all in it."""

    def __init__(self, root: Path, avoid: Path, refuse: Callable[[PurePosixPath, str], None]) -> None:
        self._root = root.resolve()
        self._avoid = avoid.resolve()
        self._refuse = refuse

    def matching(self, pattern: str) -> Iterator[tuple[PurePosixPath, Path]]:
        """Yield each file's path as found under the root, and the real path that it leads to."""
        glob = PurePosixPath(pattern)
        if glob.is_absolute() or ".." in glob.parts:
            self._refuse(glob, "outside the notebook's folder")
        else:
            yield from self._walk(PurePosixPath(), (self._root,), glob.parts)

    def _walk(
        self, path: PurePosixPath, trail: tuple[Path, ...], parts: Sequence[str]
    ) -> Iterator[tuple[PurePosixPath, Path]]:
        """The trail has the real path of every step to here, so that a loop of links shows."""
        here = trail[-1]
        if not os.path.isdir(here):
            if not parts:
                yield path, here
            return
        try:
            names = sorted(os.listdir(here))
        except OSError as error:
            self._refuse(path, f"unreadable ({error.strerror})")
            return
        part = parts[0] if parts else None
        if part == "**" and len(parts) == 1:
            parts, part = ("*",), "*"
        if part == "**":
            yield from self._walk(path, trail, parts[1:])
        if part in names:  # an existing name is never a glob
            names = [part]
        elif part is not None:
            names = [n for n in names if fnmatchcase(n, part) and (part[0] == "." or n[0] != ".")]
        remaining = parts if part == "**" else parts[1:]
        for name in names:
            real = Path(os.path.realpath(here / name)) if os.path.islink(here / name) else here / name
            if real in trail or real == self._avoid:
                continue
            if reason := self._objection(real, here):
                if not remaining or name == part:  # not about what a wildcard merely passes by
                    self._refuse(path / name, reason)
            else:
                yield from self._walk(path / name, (*trail, real), remaining)

    def _objection(self, real: Path, parent: Path) -> str | None:
        if not real.is_relative_to(self._root):
            return "a link that leads out of the folder"
        for folder in (real, *real.parents):
            if folder in (parent, self._root):
                break
            if folder.name == ".nbharness" or os.path.isfile(folder / "events.jsonl"):
                return "nbharness's own (.nbharness, or a report: a folder with events.jsonl)"
        return None
