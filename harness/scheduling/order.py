"""The order in which notebooks are offered a place: the critical path first."""

from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter
from statistics import fmean

from harness.scheduling.messages import Task

ASSUMED_SECONDS = 60.0


def expected_seconds(tasks: Sequence[Task]) -> dict[str, float]:
    """A notebook that was never measured is taken for an average one."""
    measured = [task.seconds for task in tasks if task.seconds is not None]
    assumed = fmean(measured) if measured else ASSUMED_SECONDS
    return {task.name: assumed if task.seconds is None else task.seconds for task in tasks}


def path_lengths(tasks: Sequence[Task], seconds: Mapping[str, float]) -> dict[str, float]:
    """Return the time from each notebook's start to the end of the longest chain that waits for it."""
    needs = {task.name: [name for name in task.depends_on if name in seconds] for task in tasks}
    lengths = dict(seconds)
    for name in reversed(list(TopologicalSorter(needs).static_order())):
        for needed in needs[name]:
            lengths[needed] = max(lengths[needed], seconds[needed] + lengths[name])
    return lengths


def in_order(tasks: Sequence[Task], lengths: Mapping[str, float]) -> list[Task]:
    """Equals keep the registry's order."""
    return sorted(tasks, key=lambda task: -lengths[task.name])
