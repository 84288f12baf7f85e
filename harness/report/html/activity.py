"""What happened in the cluster, placed beside the cell that was running."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from harness.model.diagnostics import Diagnostics, PodRecord
from harness.report.html.cells import Cell


@dataclass(frozen=True)
class Happening:
    time: float
    subject: str
    title: str
    message: str = ""
    warning: bool = False
    count: int = 1


@dataclass
class Activity:
    happenings: list[Happening] = field(default_factory=list)
    pods: list[PodRecord] = field(default_factory=list)


def activity_by_cell(
    diagnostics: Diagnostics, cells: Sequence[Cell], failing_cell: int | None
) -> dict[int | None, Activity]:
    """By cell number; under None when no cell ran. A pod in trouble stands beside the failing cell."""
    starts = sorted((cell.started, cell.number) for cell in cells if cell.started is not None)
    times, numbers = [time for time, _ in starts], [number for _, number in starts]

    def running_at(time: float) -> int | None:
        time += 0.5 if time == int(time) else 0  # Kubernetes cuts its times down to whole seconds
        return numbers[max(bisect_right(times, time) - 1, 0)] if numbers else None

    happenings = [
        Happening(event.time, event.object, event.reason, event.message, event.type == "Warning", event.count)
        for event in diagnostics.events
    ]
    activity: dict[int | None, Activity] = defaultdict(Activity)
    for pod in diagnostics.pods:
        happenings += [Happening(time, f"Pod/{pod.name}", state) for time, state in pod.states]
        last_change = max((time for time, _ in pod.states), default=pod.created)
        is_to_blame = pod.problem and failing_cell in numbers
        activity[failing_cell if is_to_blame else running_at(last_change)].pods.append(pod)
    for happening in sorted(happenings, key=lambda happening: happening.time):
        activity[running_at(happening.time)].happenings.append(happening)
    return dict(activity)
