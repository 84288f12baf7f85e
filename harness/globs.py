"""The one meaning of a glob, in `path`, `exclude`, `inputs` and `artifacts`. wcmatch does the matching."""

import itertools
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache

_MOST_READINGS = 64  # of a pattern with brackets in many of its parts


def is_glob(text: str) -> bool:
    return bool(re.search(r"[*?[]", text))


def composed(text: str) -> str:
    """macOS writes an accent as two characters, and keyboards type it as one."""
    return unicodedata.normalize("NFC", text)


def input_pattern(pattern: str, cwd: str) -> str:
    """Return one of a notebook's `inputs` relative to the registry, as `cwd` is."""
    return posixpath.normpath(pattern.lstrip("/") if pattern.startswith("/") else f"{cwd}/{pattern}")


def covers(pattern: str, path: str) -> bool:
    """Whether the pattern matches the path or a folder above it, hidden or not. Neither has to exist."""
    return _with_hidden(pattern).covers(path)


@lru_cache(maxsize=4096)
def _with_hidden(pattern: str) -> "Glob":
    return Glob(pattern, hidden=True)


class Glob:
    """A pattern over paths with forward slashes. `**.png` is short for `**/*.png`.

    Wildcards pass over hidden names, as a shell's do, unless `hidden` is set. A part with brackets
    also matches the name that is spelled just so, such as `train[lr=1]`; with `literal`, only that one.
    """

    def __init__(self, pattern: str, hidden: bool = False, literal: bool = False) -> None:
        self._hidden = hidden
        self._literal = literal
        self.parts: list[str] = []
        for part in composed(pattern).split("/"):
            for piece in ("**", part[1:]) if part.startswith("**") and part != "**" else (part,):
                if piece != "." and (piece or not self.parts) and [piece, *self.parts[-1:]] != ["**", "**"]:
                    self.parts.append(piece)
        if self.parts[-1:] == ["**"]:
            self.parts.append("*")

    def matches(self, path: str) -> bool:
        return self._whole(composed(path))

    def covers(self, path: str) -> bool:
        if not self.parts:
            return not path.startswith("../")
        return self._covering(composed(path))

    def leads_through(self, folder: str) -> bool:
        """Whether something below the folder may match, so that a search has to enter it."""
        return self._on_the_way(composed(folder))

    def spells_out(self, name: str) -> bool:
        return composed(name) in self.parts

    @cached_property
    def _whole(self) -> Callable[[str], bool]:
        return self._matcher([self.parts])

    @cached_property
    def _covering(self) -> Callable[[str], bool]:
        return self._matcher([self.parts, [*self.parts, "**"]])

    @cached_property
    def _on_the_way(self) -> Callable[[str], bool]:
        return self._matcher(self.parts[:count] for count in range(1, len(self.parts)))

    def _matcher(self, patterns: Iterable[list[str]]) -> Callable[[str], bool]:
        from wcmatch import glob

        def readings(part: str) -> list[str]:
            if self._literal:
                return [glob.escape(part)]
            wild = part.replace("\\", "\\\\")
            return [glob.escape(part), wild] if "[" in part else [wild]

        texts = [
            "/".join(reading)
            for parts in patterns
            for reading in itertools.islice(itertools.product(*map(readings, parts)), _MOST_READINGS)
        ]
        flags = glob.GLOBSTAR | glob.CASE | (glob.DOTGLOB if self._hidden else 0)
        included = [re.compile(regex) for regex in glob.translate(texts, flags=flags, limit=0)[0]]
        return lambda path: any(regex.match(path) for regex in included)
