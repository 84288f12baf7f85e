"""Whether crowding spoilt an attempt, and what room the notebook gets for its next.

Each cause needs evidence from the attempt itself, and a neighbour to blame. The first requeue gives the
notebook the size that was learnt. The second for the same cause gives it the machine, or the cluster, to
itself, which leaves no neighbour of this run to blame for a third.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.model.capacity import Resources
from harness.model.records import Attempt, Phase, Status
from harness.scheduling.crowding.neighbours import Neighbours
from harness.scheduling.crowding.pod_waits import PodWait
from harness.scheduling.estimates.sizing import memory_after_kill
from harness.scheduling.estimates.starvation import (
    cpus_wanted,
    pools_were_full,
    pools_were_full_earlier,
    starved_in_last_cell,
    starved_throughout,
)
from harness.scheduling.messages import AttemptEnded, Task
from harness.text import some_of
from harness.units import counted, format_bytes, format_duration

MOST_REQUEUES = 6
_NOTABLE_POD_WAIT = 1.0  # seconds
_SLACK_SECONDS = 1.0  # between an attempt's end and the news of it
_AFTER_FIRST_QUARTER = 0.75  # a neighbour that left sooner cost it little of its `timeout`
_AFTER_CELLS = (Phase.KERNEL_EXIT, Phase.MUST_COMPLETE, Phase.DIAGNOSTICS, Phase.TEARDOWN)


@dataclass(frozen=True)
class NextAttempt:
    short_of: str  # "pods", "memory", "cpus" or "imports"
    reason: str
    task: Task


@dataclass(frozen=True)
class EndedAttempt:
    """What the scheduler knows of an attempt that has just ended."""

    task: Task
    kernel: Resources  # as it was reserved
    requeues: Sequence[str]  # what the notebook's earlier attempts were short of
    neighbours: Neighbours
    pod_wait: PodWait | None
    machine: Resources | None  # None on a shared Ray, where a whole machine may never come free
    now: float


def next_attempt(end: AttemptEnded, seen: EndedAttempt) -> NextAttempt | None:
    """Return None where the attempt's verdict is the notebook's own."""
    if end.true_imports:
        return NextAttempt("imports", f"it needs true imports, since {end.true_imports}", seen.task)
    if len(seen.requeues) >= MOST_REQUEUES or end.status.is_pass:
        return None
    if for_pods := _for_pods(end, seen):
        return for_pods
    if not end.record or not end.status.is_failure or seen.task.kernel_pod is not None:
        return None  # a kernel in a pod takes nothing from its neighbours on the host
    return _for_memory(end.record, seen) or _for_cpus(end.record, seen)


def _for_pods(end: AttemptEnded, seen: EndedAttempt) -> NextAttempt | None:
    wait, task = seen.pod_wait, seen.task
    if not wait:
        return None
    rivals, seconds = some_of(list(wait.behind)), wait.blocked.read(seen.now)
    if wait.was_stopped:
        reason = f"its pods and those of {rivals} were each half placed, and blocked one another"
    elif end.status.is_failure and not end.lost and wait.delayed.read(seen.now) >= _NOTABLE_POD_WAIT:
        reason = f"its pods were kept waiting for {format_duration(seconds)} by those of {rivals}"
    else:
        return None
    pods = (end.record and end.record.pod_requests) or [dict(pod.requests) for pod in wait.pods]
    learnt = replace(
        task,
        pods=tuple(pods),
        pods_are_measured=True,
        stated_pods=task.stated_pods if task.pods_are_measured else task.pods or (),
        pods_were_crowded=True,
        has_cluster_alone="pods" in seen.requeues,
    )
    return NextAttempt("pods", reason, learnt)


def _for_memory(record: Attempt, seen: EndedAttempt) -> NextAttempt | None:
    others = _neighbours(seen, _last_cell_age(record))
    if not (record.out_of_memory and others):
        return None
    at = f" at {format_bytes(record.peak_memory)}" if record.peak_memory else ""
    memory = memory_after_kill(max(record.peak_memory, seen.kernel.memory * ("memory" in seen.requeues)))
    cpus = seen.machine.cpus if seen.machine and "memory" in seen.requeues else 0
    reason = f"it was killed for lack of memory{at}, beside {others}"
    return NextAttempt("memory", reason, _with_kernel(seen.task, cpus, memory))


def _for_cpus(record: Attempt, seen: EndedAttempt) -> NextAttempt | None:
    if record.status is not Status.TIMEOUT:
        return None
    task, cores = seen.task, seen.neighbours.cores(seen.task.name)
    others, lost = _neighbours(seen, _last_cell_age(record)), starved_in_last_cell(record)
    if not (others and lost) and record.duration >= task.timeout:
        others, lost = _neighbours(seen, math.inf), starved_throughout(record)
    if others and lost:
        reason = f"it timed out after waiting {format_duration(lost)} for a CPU, beside {others}"
    elif (others := _neighbours_with_cores(record, seen)) and min(record.threads) < cores:
        had = f"{min(record.threads)} of the machine's {counted(cores, 'core')}"
        reason = f"it timed out while its thread pools had {had}, beside {others}"
    else:
        return None
    # --jobs may offer more CPUs than there are cores; each then counts for less.
    per_core = seen.machine.cpus / cores if seen.machine else 1
    cpus = min(cpus_wanted(record), cores) * per_core
    if "cpus" in seen.requeues or cpus <= seen.kernel.cpus:
        cpus = seen.machine.cpus if seen.machine else max(cpus, 2 * seen.kernel.cpus)
    return NextAttempt("cpus", reason, _with_kernel(task, cpus, 0))


def _neighbours_with_cores(record: Attempt, seen: EndedAttempt) -> str:
    """Name the notebooks that had the other cores while its own thread pools were fully busy."""
    if seen.task.stated_kernel.cpus:
        return ""
    if record.duration >= seen.task.timeout and pools_were_full_earlier(record):
        return _neighbours(seen, max(record.duration * _AFTER_FIRST_QUARTER, _last_cell_age(record)))
    return _neighbours(seen, _last_cell_age(record)) if pools_were_full(record) else ""


def _last_cell_age(record: Attempt) -> float:
    """How long ago its last cell began."""
    if not record.last_cell:
        return math.inf
    after = sum(time.duration for time in record.phases if time.phase in _AFTER_CELLS)
    return record.last_cell.seconds + after + _SLACK_SECONDS


def _neighbours(seen: EndedAttempt, seconds: float) -> str:
    """Name the notebooks that shared its machine within the last so many seconds."""
    return some_of(seen.neighbours.of(seen.task.name, seen.now - seconds))


def _with_kernel(task: Task, cpus: float, memory: float) -> Task:
    """No size goes down. One that no machine has is shrunk to the largest, as measured sizes are."""
    kernel = replace(task.kernel, cpus=max(task.kernel.cpus, cpus), memory=max(task.kernel.memory, memory))
    return replace(task, kernel=kernel, kernel_is_measured=True)
