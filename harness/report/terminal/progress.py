"""What is going on at this moment. It costs the same per event however many notebooks there are."""

from collections import Counter

from harness.model import events
from harness.model.records import Status
from harness.model.results import NotebookResult, Results
from harness.report.wording import doing
from harness.text import some_of
from harness.units import format_duration

Row = tuple[str, str]  # who, and what they are at


class Progress:
    def __init__(self) -> None:
        self._finished: Counter[Status] = Counter()
        self._running: dict[str, None] = {}  # the oldest first
        self._waiting: dict[str, str] = {}
        self._cluster: events.ClusterProgressed | None = None
        self._end: float | None = None

    @property
    def done(self) -> int:
        return self._finished.total()

    def follow(self, event: events.Event) -> None:
        match event:
            case events.NotebookWaiting():
                self._waiting[event.name] = event.reason
            case events.AttemptStarted():
                self._waiting.pop(event.name, None)
                self._running[event.name] = None
            case events.AttemptFinished():
                self._running.pop(event.name, None)
            case events.NotebookFinished():
                self._waiting.pop(event.name, None)
                self._running.pop(event.name, None)
                self._finished[event.status] += 1
            case events.ClusterProgressed():
                self._cluster = event
            case events.ClusterReady() | events.ClusterFailed():
                self._cluster = None
            case events.EndEstimated():
                self._end = event.end

    def headline(self, results: Results, now: float) -> str:
        parts = [f"{self.done}/{len(results.notebooks)} done"]
        if failures := sum(count for status, count in self._finished.items() if status.is_failure):
            parts.append(f"{failures} failed")
        if self._running:
            parts.append(f"{len(self._running)} running")
        parts.append(f"{_whole_seconds(now - results.start.time)} so far")
        if self._end and self._end - now >= 1:
            parts.append(f"about {_whole_seconds(self._end - now)} left")
        return ", ".join(parts)

    def rows(self, results: Results, now: float, most: int) -> list[Row]:
        """The cluster, each running notebook, and the waiting ones by what they wait for."""
        cluster = []
        if self._cluster:
            cluster = [("cluster", f"{self._cluster.message}, {_whole_seconds(now - self._cluster.time)}")]
        running = [(name, _doing(results[name], now)) for name in self._running]
        by_reason: dict[str, list[str]] = {}
        for name, reason in self._waiting.items():
            by_reason.setdefault(reason, []).append(name)
        waiting = [(some_of(names, 1), f"waiting for {reason}") for reason, names in by_reason.items()]
        room = most - len(cluster)
        waiting = _at_most(waiting, max(room - len(running), room // 3), "waits")
        return (cluster + _at_most(running, room - len(waiting), "running") + waiting)[:most]


def _doing(notebook: NotebookResult, now: float) -> str:
    attempt = notebook.attempts[-1]
    again = f", attempt {attempt.number}" if attempt.number > 1 else ""
    return f"{doing(notebook)}, {_whole_seconds(now - attempt.started)}{again}"


def _at_most(rows: list[Row], most: int, noun: str) -> list[Row]:
    if len(rows) <= most:
        return rows
    return [*rows[: most - 1], ("...", f"{len(rows) - most + 1} more {noun}")] if most > 0 else []


def _whole_seconds(seconds: float) -> str:
    return format_duration(max(0, int(seconds)))
