"""When each notebook of a run queued and ran, and how much of the capacity was in use."""

from collections.abc import Iterator
from dataclasses import dataclass

from harness.model.records import Attempt
from harness.model.results import NotebookResult, Results
from harness.report.html.charts import Axis, Chart, Steps, peak, summed
from harness.report.wording import shortened
from harness.units import format_duration

_WAITS_IN_ALL = 2_000  # past about this many, only each notebook's longest are drawn


@dataclass(frozen=True)
class Bar:
    kind: str  # a status, "running" or "wait"
    span: str
    text: str


@dataclass(frozen=True)
class Timeline:
    run: Results
    axis: Axis
    lanes: list[tuple[NotebookResult, list[Bar]]]
    charts: list[Chart]


def timeline(run: Results, now: float | None = None) -> Timeline:
    """`now` is given while the run goes on."""
    end = max(now or 0, run.start.time + run.duration)
    axis = Axis(run.start.time, end - run.start.time)
    shown = [notebook for notebook in run.notebooks if notebook.attempts or notebook.waits]
    shown.sort(key=lambda notebook: notebook.attempts[0].started if notebook.attempts else end)
    most_waits = max(_WAITS_IN_ALL // max(len(shown), 1), 1)
    lanes, held = [], []
    for notebook in shown:
        longest = sorted(_waits(notebook, end), key=lambda wait: wait[0] - wait[1])[:most_waits]
        bars = [
            Bar("wait", axis.span(since, until), f"waited {format_duration(until - since)} for {reason}")
            for since, until, reason in longest
            if until - since > axis.duration / 500
        ]
        for attempt in notebook.attempts:
            is_open = notebook.running and attempt is notebook.attempts[-1]
            until = end if is_open else attempt.started + attempt.duration
            kind = "running" if is_open and now else str(attempt.status)
            number = f", attempt {attempt.number}" if len(notebook.attempts) > 1 else ""
            text = f"{kind} {format_duration(until - attempt.started)}{number}"
            bars.append(Bar(kind, axis.span(attempt.started, until), text))
            held.append((attempt, until))
        lanes.append((notebook, bars))
    return Timeline(run, axis, lanes, _charts(run, axis, held))


def _waits(notebook: NotebookResult, end: float) -> Iterator[tuple[float, float, str]]:
    """A wait lasts until the next one for something else, or until an attempt starts."""
    changes = [*notebook.waits, *((attempt.started, "") for attempt in notebook.attempts)]
    since, current = 0.0, ""
    for time, reason in [*sorted(changes), (notebook.finished or end, "")]:
        if reason != current:
            if current:
                yield since, time, shortened(current, 100)
            since, current = time, reason


def _charts(run: Results, axis: Axis, held: list[tuple[Attempt, float]]) -> list[Chart]:
    measured = summed((a.started, until, a.cpu_seconds / a.duration) for a, until in held if a.duration > 0)
    charts = []
    for resource, noun in (("cpus", "CPUs"), ("gpus", "GPUs")):
        offered = {
            "resources": ("Kernel", sum(getattr(machine, resource) for machine in run.machines.values())),
            "pod_resources": ("Pod", getattr(run.cluster.capacity, resource) if run.cluster else 0),
        }
        for field, (holder, capacity) in offered.items():
            reserved = summed((a.started, until, getattr(getattr(a, field), resource)) for a, until in held)
            if peak(reserved):
                of_capacity = f" of {round(capacity, 2):g}" if capacity else ""
                caption = f"peak {round(peak(reserved), 2):g}{of_capacity}"
                used: Steps = measured if (holder, noun) == ("Kernel", "CPUs") else ()
                charts.append(axis.chart(f"{holder} {noun}", caption, reserved, capacity, used))
    return charts
