"""An attempt's side of the watch that the supervisors of its processes keep."""

import os
import time
from collections.abc import Mapping
from typing import Any

from harness import limits
from harness.execution.footprint.table import footprint_key, open_table
from harness.execution.job import Context, Job
from harness.execution.kernel import standalone
from harness.execution.kernel.standalone.watching.touches import UNKNOWN, UNWATCHED
from harness.model.events import TouchHeld
from harness.model.plan import STATE_FOLDER

_VARIABLES = ("HOME", "IPYTHONDIR", "MPLCONFIGDIR", "TMPDIR", "XDG_CACHE_HOME")  # see watching/zones.py


class Watch:
    """`settings` are for a supervisor, and `hear` takes what it then says."""

    def __init__(self, context: Context, job: Job, attempt: str = "") -> None:
        self._context, self._job, self._attempt = context, job, attempt or job.key
        self._held = 0.0
        self._held_since: float | None = None

    @property
    def waited(self) -> float:
        """The seconds for which the scheduler has held its calls back."""
        return self._held + (time.monotonic() - self._held_since if self._held_since else 0)

    def settings(self, env: Mapping[str, str], is_ipykernel: bool = False) -> dict[str, Any] | None:
        config, job = self._context.config, self._job
        if job.place is None or job.unwatched:
            return None
        holds_project = config.root.resolve().is_relative_to(config.output.resolve())
        ours = [
            config.scratch.files,
            config.scratch.sockets,
            config.root / STATE_FOLDER,
            *standalone.__path__,
        ]
        return {
            "folder": str(config.table),
            "attempt": self._attempt,
            "place": job.place,
            "room": limits.BACKUP_BYTES,
            "project": os.path.realpath(config.project or config.root),
            "ignored": [*map(str, ours), str(config.output / job.folder if holds_project else config.output)],
            "env": {name: env[name] for name in _VARIABLES if name in env},
            "is_ipykernel": is_ipykernel,
        }

    def hear(self, news: Mapping[str, Any]) -> None:
        config, job = self._context.config, self._job
        if "question" in news:
            self._held_since = time.monotonic()
            key = footprint_key(config, news["key"]) if news["key"].startswith("/") else news["key"]
            places = tuple(news["places"])
            self._context.report(TouchHeld(job.notebook.name, news["question"], news["kind"], key, places))
        elif "answered" in news:
            self._held, self._held_since = self.waited, None
        else:
            self._note(UNWATCHED, news["unwatched"])

    def note_unknown(self, why: str) -> None:
        """Some of what it reads will not be seen. It need not run alone for that."""
        if self._job.place is not None:
            self._note(UNKNOWN, why)

    def _note(self, mode: str, why: str) -> None:
        with open_table(self._context.config) as table:
            table.add(self._job.key, self._job.place or 0, mode, why)
