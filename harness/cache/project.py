"""The project's files, and digests of them that are the same in any checkout."""

import hashlib
import os
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness.limits import MIB
from harness.model.event_log import is_report

_NEVER_COUNTED = (".git", ".nbharness", "__pycache__", ".ipynb_checkpoints")


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


class Files:
    """Lists folders and reads files, each once. `output` is this run's, and never counts."""

    def __init__(self, output: Path) -> None:
        self._output = Path(os.path.realpath(output))
        self._digests: dict[str, str] = {}
        self._linked: set[str] = set()

    def project(self, root: Path) -> list[str]:
        """All that git does not ignore in the repository around `root`, or else all below it."""
        top = _git(root, "rev-parse", "--show-toplevel")
        is_ignored = top and _git(root, "check-ignore", ".")
        return self.unignored(root if is_ignored or not top else Path(top.removesuffix("\n")))

    def unignored(self, folder: Path) -> list[str]:
        names = _git(folder, "ls-files", "--cached", "--others", "--exclude-standard", "-z").split("\0")[:-1]
        if not names:
            return list(self.below(folder))
        counted: dict[Path, bool] = {folder: True}

        def is_counted(parent: Path) -> bool:
            if parent not in counted:
                counted[parent] = is_counted(parent.parent) and self._is_counted(parent)
            return counted[parent]

        found = []
        for path in (folder / name for name in dict.fromkeys(names)):
            if not is_counted(path.parent):
                continue
            if path.is_symlink() or not path.is_dir():
                found.append(str(path))
            elif path != folder and self._is_counted(path):  # a submodule
                found += self.unignored(path)
        return found

    def below(self, folder: Path) -> Iterator[str]:
        """Ignored files too, but none of environments, reports or our own."""
        for parent, folders, names in os.walk(folder):
            links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
            folders[:] = [name for name in folders if self._is_counted(Path(parent, name))]
            yield from (os.path.join(parent, name) for name in (*names, *links))

    def digest_of(self, paths: Iterable[str], base: Path) -> str:
        """Of their contents, and of their names as seen from `base`."""
        return digest(sorted((os.path.relpath(path, base), self.content(path)) for path in paths))

    def content(self, path: str) -> str:
        if path not in self._digests:
            self._digests[path] = self._read(path)
        return self._digests[path]

    def _read(self, path: str) -> str:
        if os.path.isdir(path):
            real = os.path.realpath(path)
            if real in self._linked:  # a loop of links
                return "a folder that is counted already"
            self._linked.add(real)
            return self.digest_of(self.below(Path(real)), Path(real))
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
        return not (
            folder.name in _NEVER_COUNTED or is_environment or folder == self._output or is_report(folder)
        )


def _git(folder: Path, *arguments: str) -> str:
    """Nothing where git is missing, or this is no repository."""
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, stdin=subprocess.DEVNULL)
    except OSError:
        return ""
    return "" if done.returncode else os.fsdecode(done.stdout)
