"""Paths and globs as people type them. All are relative to one root, with forward slashes."""

import fnmatch
import os
import posixpath
import re
import unicodedata
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path

from harness.errors import did_you_mean
from harness.model.event_log import EVENT_LOG

_NEVER_SEARCHED = ("_build", "node_modules", "site-packages", "__MACOSX")
_DEFAULT_OUTPUT = "reports"
_MOST_SUGGESTIONS = 20  # each compares the path with every notebook's


def is_glob(text: str) -> bool:
    return bool(re.search(r"[*?[]", text))


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def without_extension(path: str) -> str:
    return path[: -len(".ipynb")] if is_notebook(path) else path


def composed(text: str) -> str:
    """macOS writes an accent as two characters, and keyboards type it as one."""
    return unicodedata.normalize("NFC", text)


def covers(pattern: str, path: str) -> bool:
    """Whether the pattern matches the path or a folder above it. Neither has to exist."""
    if pattern == "." or f"{composed(path)}/".startswith(f"{composed(pattern)}/"):
        return True
    if not is_glob(pattern):
        return False
    names = composed(path).split("/")
    reached = {0}  # how many of the names the parts so far can match
    for part in _parts(pattern):
        if part == "**":
            reached = set(range(min(reached), len(names) + 1))
        else:
            reached = {count + 1 for count in reached if count < len(names) and _fits(names[count], part)}
        if not reached:
            return False
    return True


def _parts(pattern: str) -> list[str]:
    parts: list[str] = []
    for part in composed(pattern).split("/"):
        for piece in ("**", part[1:]) if part.startswith("**") and part != "**" else (part,):  # **.ipynb
            if piece != "**" or parts[-1:] != ["**"]:
                parts.append(piece)
    return parts


def _fits(name: str, part: str) -> bool:
    return name == part or fnmatch.fnmatchcase(name, part)


class Tree:
    """The files under a root. Each folder is listed once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listing = cache(self._list)
        self._suggestions: dict[str, str] = {}

    def locate(self, typed: str, base: str = ".") -> str:
        """Return the path or glob relative to the root, spelled as on the disk if it exists."""
        start = posixpath.join(self.root, base)
        plain = (
            os.path.expanduser(typed.replace("\\", "/"))
            if typed.startswith("~")
            else typed.replace("\\", "/")
        )
        spellings = (typed, plain, composed(plain), unicodedata.normalize("NFD", plain))
        found = next((text for text in spellings if os.path.lexists(posixpath.join(start, text))), plain)
        relative = posixpath.relpath(posixpath.join(start, found), self.root)
        if relative.startswith("../") and posixpath.isabs(found):  # perhaps a way to the root through a link
            folder, name = posixpath.split(found)
            return posixpath.relpath(posixpath.join(os.path.realpath(folder), name), self.root)
        return relative

    def exists(self, path: str) -> bool:
        return os.path.exists(self.root / path)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(self.root / path)

    def notebooks(self, path: str) -> list[str]:
        """Return the file itself, or the notebooks that a folder holds or a glob matches."""
        if self.is_folder(path):
            found = self._match(path, ["**", "*"])
        elif os.path.lexists(self.root / path):
            return [path]
        else:
            parts = _parts(path)
            found = self._match(".", [*parts, "*"] if parts[-1] == "**" else parts)
        if path.startswith(".."):  # and may lead back in
            found = (posixpath.relpath(self.root / file, self.root) for file in found)
        return sorted({file for file in found if is_notebook(file)})

    @cached_property
    def all_notebooks(self) -> list[str]:
        return self.notebooks(".")

    def suggest(self, path: str) -> str:
        """Return ' Did you mean "x"?' for a path that is not there, or nothing."""
        if path not in self._suggestions and len(self._suggestions) < _MOST_SUGGESTIONS:
            self._suggestions[path] = self._nearest(path)
        return self._suggestions.get(path, "")

    def _nearest(self, path: str) -> str:
        folder, name = posixpath.split(path)
        if near := did_you_mean(name, sorted(entry.name for entry in self._listing(folder or "."))):
            return near.replace('"', f'"{folder}/', 1) if folder else near
        if not is_notebook(path):
            return ""
        moved = [other for other in self.all_notebooks if posixpath.basename(other) == name]
        return f' Did you mean "{moved[0]}"?' if moved else did_you_mean(path, self.all_notebooks)

    def _match(self, folder: str, parts: list[str]) -> Iterator[str]:
        part, rest = parts[0], parts[1:]
        if part == "..":
            yield from self._match(posixpath.normpath(f"{folder}/.."), rest) if rest else ()
            return
        if part == "**":
            yield from self._match(folder, rest)
        for entry in self._listing(folder):
            path = entry.name if folder == "." else f"{folder}/{entry.name}"
            named = composed(entry.name) == part  # what is spelled out is never skipped
            hidden = entry.name.startswith(".") and not part.startswith(".")
            if not named and (hidden or not _fits(composed(entry.name), part)):
                continue
            if not os.path.isdir(entry):
                if not rest:
                    yield path
            elif rest and (named or self._is_searched(folder, entry.name, path)):
                if part != "**":
                    yield from self._match(path, rest)
                elif not entry.is_symlink():  # a link may lead in a circle
                    yield from self._match(path, parts)

    def _is_searched(self, parent: str, name: str, path: str) -> bool:
        if name in _NEVER_SEARCHED or path == _DEFAULT_OUTPUT or self._is_output(path):
            return False
        if name == "notebooks" and self._is_output(parent):
            return False
        return not {"pyvenv.cfg", "conda-meta"} & {entry.name for entry in self._listing(path)}

    def _is_output(self, folder: str) -> bool:
        """A user's own events.jsonl must not hide the notebooks beside it."""
        names = {entry.name for entry in self._listing(folder)}
        if EVENT_LOG not in names:
            return False
        try:
            with open(self.root / folder / EVENT_LOG, "rb") as log:
                start = log.read(40)
        except OSError:
            return True
        return not start or b'"RunStarted"' in start or {"results.json", "index.html"} <= names

    def _list(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(self.root / folder) as entries:
                return list(entries)
        except OSError:
            return []
