"""One machine's table of what each attempt has touched. All its supervisors share it.

A key is a file's real path, a pattern for some of a folder's names, or a port. `FOLDER/*` is all names,
`FOLDER/*.py` those that Python could import, and `FOLDER/NAME.*` those that it could import as NAME.
"""

from __future__ import annotations

import contextlib
import os
import sqlite3
from collections.abc import Iterable, Iterator
from typing import NamedTuple

LOOK, READ, LIST, WRITE, ADD, BIND = "look", "read", "list", "write", "add", "bind"  # ADD changes a listing
# Facts, which clash with nothing. An IMPORT may have been in vain, and a PACKAGE had its files read.
MAKE, IMPORT, PACKAGE, VARIABLE = "make", "import", "package", "variable"
TIMED, LATE = "timed", "late"  # a heavy import and its seconds; one that a package makes of itself
UNKNOWN, ALONE, UNWATCHED = "unknown", "alone", "unwatched"
_CLASHES = {
    LOOK: (WRITE,),
    READ: (WRITE,),
    LIST: (ADD,),
    ADD: (LIST,),
    WRITE: (LOOK, READ, WRITE),
    BIND: (BIND,),
}
_SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS touches (
    id INTEGER PRIMARY KEY AUTOINCREMENT, attempt TEXT, place INTEGER, mode TEXT, key BLOB,
    before BLOB, after BLOB, UNIQUE (key, mode, attempt)
);
CREATE INDEX IF NOT EXISTS by_attempt ON touches (attempt);
CREATE TABLE IF NOT EXISTS answers (question TEXT PRIMARY KEY, is_allowed INTEGER);
"""


class Touch(NamedTuple):
    id: int
    attempt: str
    place: int  # of its notebook, in the order that the run is to be like
    mode: str
    key: str
    before: str  # the state that it found
    after: str  # of a written file, at the attempt's end


class Table:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._db = sqlite3.connect(f"{folder}/touches.sqlite", timeout=60, isolation_level=None)
        self._db.execute("PRAGMA synchronous = OFF")

    def create(self) -> None:
        self._db.executescript(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Nobody else writes meanwhile, so of two clashing touches one always finds the other."""
        self._db.execute("BEGIN IMMEDIATE")
        try:
            yield
        finally:
            self._db.execute("COMMIT")

    def clashing(self, place: int, mode: str, key: str) -> list[Touch]:
        """Those of other notebooks, but for earlier ones that a write has since covered."""
        others = [
            touch
            for other in _CLASHES.get(mode, ())
            for touch in self._select("key = ? AND mode = ? AND place != ?", os.fsencode(key), other, place)
        ]
        covered = max((one.place for one in others if one.mode == WRITE and one.place < place), default=0)
        return [touch for touch in others if touch.place >= covered]

    def add(self, attempt: str, place: int, mode: str, key: str, before: str = "") -> int | None:
        """Return its id, unless the attempt has touched that key in that way before."""
        added = self._db.execute(
            "INSERT OR IGNORE INTO touches (attempt, place, mode, key, before, after) VALUES (?,?,?,?,?,x'')",
            (attempt, place, mode, os.fsencode(key), os.fsencode(before)),
        )
        return added.lastrowid if added.rowcount else None

    def note(self, touch: int, column: str, state: str) -> None:
        self._db.execute(f"UPDATE touches SET {column} = ? WHERE id = ?", (os.fsencode(state), touch))

    def of(self, attempts: Iterable[str]) -> list[Touch]:
        return sorted(touch for attempt in attempts for touch in self._select("attempt = ?", attempt))

    def last_row(self) -> int:
        return int(self._db.execute("SELECT max(id) FROM touches").fetchone()[0] or 0)

    def since(self, row: int, mode: str) -> list[Touch]:
        return self._select("id > ? AND mode = ?", row, mode)

    def forget(self, attempts: Iterable[str]) -> None:
        self._db.executemany("DELETE FROM touches WHERE attempt = ?", [(one,) for one in attempts])

    def free_ports(self, attempt: str) -> None:
        self._db.execute("DELETE FROM touches WHERE attempt = ? AND mode = ?", (attempt, BIND))

    def answer(self, question: str, is_allowed: bool) -> None:
        self._db.execute("INSERT OR REPLACE INTO answers VALUES (?, ?)", (question, is_allowed))

    def answer_to(self, question: str) -> bool | None:
        row = self._db.execute("SELECT is_allowed FROM answers WHERE question = ?", (question,)).fetchone()
        return row and bool(row[0])

    def _select(self, condition: str, *values: object) -> list[Touch]:
        rows = self._db.execute(f"SELECT * FROM touches WHERE {condition}", values)
        return [Touch(*row[:4], *map(os.fsdecode, row[4:])) for row in rows]
