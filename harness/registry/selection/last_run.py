"""How each notebook ended the last time that it was run, for --last-failed."""

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path

from harness.files import write_whole
from harness.model.records import Status

LAST_RUN_VERSION = 1
_FILE = "last-run.json"


def remember_statuses(state_folder: Path, statuses: Mapping[str, Status]) -> None:
    """Notebooks that this run left out keep their earlier status. A read-only folder is no error."""
    merged = {**(recall_statuses(state_folder) or {}), **statuses}
    content = json.dumps({"version": LAST_RUN_VERSION, "statuses": merged}, indent=1)
    with contextlib.suppress(OSError):
        write_whole(state_folder / _FILE, content + "\n")
        if not (state_folder / ".gitignore").exists():  # here, since every run ends with this call
            write_whole(state_folder / ".gitignore", "*\n")


def recall_statuses(state_folder: Path) -> dict[str, Status] | None:
    """Return None where there is no usable record."""
    try:
        stored = json.loads((state_folder / _FILE).read_bytes())
        if stored["version"] != LAST_RUN_VERSION:
            return None
        return {name: Status(status) for name, status in stored["statuses"].items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
