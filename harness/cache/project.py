"""The project's files, and digests of them that are the same in any checkout."""

import hashlib
import os
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness.limits import MIB
from harness.model.event_log import is_report
from harness.report.ownership import report_files

GIT_SECONDS = 120
_NEVER_COUNTED = (".git", ".nbharness", "__pycache__", ".ipynb_checkpoints")


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


class NotCacheable(Exception):
    """The message says why a notebook runs."""


class Files:
    """Lists folders, and reads each file once. A report's files never count, but those beside them do."""

    def __init__(self) -> None:
        self._digests: dict[str, str] = {}
        self._following: set[str] = set()  # the linked folders that are being read
        self._of_reports: set[Path] = set()

    def project(self, root: Path) -> list[str]:
        """All that git does not ignore in the repository around `root`, or else all below it."""
        top = _git(root, "rev-parse", "--show-toplevel")
        if not top and any((folder / ".git").exists() for folder in (root, *root.parents)):
            raise NotCacheable("git could not list the project's files. Try `git status`, or state `inputs`")
        is_ignored = top and _git(root, "check-ignore", ".")
        return self.unignored(root if is_ignored or not top else Path(top.removesuffix("\n")))

    def unignored(self, folder: Path) -> list[str]:
        names = _git(folder, "ls-files", "--cached", "--others", "--exclude-standard", "-z").split("\0")[:-1]
        if not names:
            return list(self.below(folder))
        self._note_report(folder)
        counted: dict[Path, bool] = {folder: True}

        def is_counted(parent: Path) -> bool:
            if parent not in counted:
                counted[parent] = is_counted(parent.parent) and self._is_counted(parent)
            return counted[parent]

        found = []
        for path in (folder / name for name in dict.fromkeys(names)):
            if not is_counted(path.parent) or path in self._of_reports:
                continue
            if path.is_symlink() or not path.is_dir():
                found.append(str(path))
            elif path != folder and self._is_counted(path):  # a submodule
                found += self.unignored(path)
        return found

    def below(self, folder: Path) -> Iterator[str]:
        """Ignored files too, but none of environments, reports or our own."""
        self._note_report(folder)
        for parent, folders, names in os.walk(folder):
            links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
            folders[:] = [name for name in folders if self._is_counted(Path(parent, name))]
            paths = (Path(parent, name) for name in (*names, *links))
            yield from (str(path) for path in paths if path not in self._of_reports)

    def digest_of(self, paths: Iterable[str], base: Path) -> str:
        """Of their contents, and of their names as seen from `base`."""
        return digest(sorted((os.path.relpath(path, base), self.content(path)) for path in paths))

    def content(self, path: str) -> str:
        if self._following and os.path.isdir(path):  # what a loop leaves out depends on where it is entered
            return self._read(path)
        if path not in self._digests:
            self._digests[path] = self._read(path)
        return self._digests[path]

    def _read(self, path: str) -> str:
        if os.path.isdir(path):
            real = os.path.realpath(path)
            if real in self._following:
                return "a loop of links"
            self._following.add(real)
            try:
                return self.digest_of(self.below(Path(real)), Path(real))
            finally:
                self._following.discard(real)
        if not os.path.isfile(path):
            return "no file"
        content = hashlib.sha256(b"x" if os.access(path, os.X_OK) else b"-")
        try:
            with open(path, "rb") as file:
                while block := file.read(MIB):
                    content.update(block)
        except OSError:
            return "unreadable"
        return content.hexdigest()

    def _is_counted(self, folder: Path) -> bool:
        is_environment = any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))
        self._note_report(folder)
        return not (folder.name in _NEVER_COUNTED or is_environment or folder in self._of_reports)

    def _note_report(self, folder: Path) -> None:
        if is_report(folder):
            self._of_reports.update(report_files(folder))


def _git(folder: Path, *arguments: str) -> str:
    """Nothing where git is missing or fails, or this is no repository."""
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            capture_output=True,
            stdin=subprocess.DEVNULL,
            timeout=GIT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if done.returncode else os.fsdecode(done.stdout)
