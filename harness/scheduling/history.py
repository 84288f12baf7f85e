"""What earlier runs measured, kept in .nbharness/history.json. Losing it costs only speed."""

import fcntl
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from harness.files import write_whole
from harness.limits import RUNS
from harness.model.plan import Notebook
from harness.model.records import Attempt

HISTORY_VERSION = 1
_FILE = "history.json"
_MOST_NOTEBOOKS = 2 * RUNS  # the longest unused are dropped
_LOCK_SECONDS = 2


@dataclass(frozen=True)
class Measurement:
    """Of a notebook's last attempt that passed."""

    seconds: float
    cpu_seconds: float = 0
    cpu_wait_seconds: float | None = None
    peak_memory: float = 0
    pods: list[dict[str, float]] | None = None


class History:
    def __init__(self, state_folder: Path, measurements: dict[str, Measurement]) -> None:
        self._folder = state_folder
        self._measurements = measurements
        self._unsaved: dict[str, Measurement] = {}

    @classmethod
    def load(cls, state_folder: Path) -> "History":
        """Whatever is missing or damaged counts as never measured."""
        return cls(state_folder, _read(state_folder / _FILE))

    def get(self, name: str) -> Measurement | None:
        return self._measurements.get(name)

    def record(self, notebook: Notebook, attempt: Attempt) -> None:
        """An attempt that did not pass was cut short, and says nothing about a whole one."""
        if not attempt.status.is_pass:
            return
        wait, pods, earlier = attempt.cpu_wait_seconds, attempt.pod_requests, self.get(notebook.name)
        self._measurements[notebook.name] = self._unsaved[notebook.name] = Measurement(
            round(attempt.duration, 3),
            round(attempt.cpu_seconds, 3),
            None if wait is None else round(wait, 3),
            attempt.peak_memory,
            earlier.pods if pods is None and earlier else pods,
        )

    def save(self) -> None:
        """Add what this run measured to what the file holds by now."""
        if not self._unsaved:
            return
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            with _locked(self._folder / "history.lock"):
                older = [item for item in _read(self._folder / _FILE).items() if item[0] not in self._unsaved]
                kept = [*older, *self._unsaved.items()][-_MOST_NOTEBOOKS:]
                stored = {
                    "version": HISTORY_VERSION,
                    "notebooks": {name: asdict(entry) for name, entry in kept},
                }
                write_whole(self._folder / _FILE, json.dumps(stored) + "\n")
            self._unsaved = {}


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Go on without the lock rather than hang behind a stopped run."""
    deadline = time.monotonic() + _LOCK_SECONDS
    with path.open("a") as file:
        while time.monotonic() < deadline:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.01)
                continue
            except OSError:  # a file system without locks
                pass
            break
        yield


def _read(path: Path) -> dict[str, Measurement]:
    try:
        stored = json.loads(path.read_bytes())
        entries = stored["notebooks"].items() if stored["version"] == HISTORY_VERSION else ()
    except (OSError, ValueError, RecursionError, LookupError, TypeError, AttributeError):
        return {}
    measurements = {}
    for name, entry in entries:
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            measurements[name] = _measurement(entry)
    return measurements


def _measurement(entry: Any) -> Measurement:
    wait, pods = entry.get("cpu_wait_seconds"), entry.get("pods")
    return Measurement(
        _amount(entry["seconds"]),
        _amount(entry.get("cpu_seconds", 0)),
        None if wait is None else _amount(wait),
        _amount(entry.get("peak_memory", 0)),
        None if pods is None else [{name: _amount(amount) for name, amount in pod.items()} for pod in pods],
    )


def _amount(value: Any) -> float:
    if not 0 <= value < 1e18:
        raise ValueError(value)
    return float(value)
