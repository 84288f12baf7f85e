"""Decides what starts when. Messages in, commands out; no clock and no I/O."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from harness.model.capacity import Amounts, AttemptKey, ClusterCapacity
from harness.model.records import Status
from harness.model.verdict import ClusterLost
from harness.scheduling import messages
from harness.scheduling.amounts import resources_of, total
from harness.scheduling.crowding.neighbours import Neighbours
from harness.scheduling.crowding.pod_waits import PodWaits
from harness.scheduling.crowding.requeue import MOST_REQUEUES, EndedAttempt, next_attempt
from harness.scheduling.messages import Command, FinishNotebook, Input, Task
from harness.scheduling.queue.progress import TaskState
from harness.scheduling.queue.ready import Line, shape_of
from harness.scheduling.room.admission import WAIT_LIMIT, Admission, Demand, machine_for
from harness.scheduling.room.backfill import Reservation
from harness.scheduling.roster import Roster
from harness.scheduling.sequence.doubts import doubt_about
from harness.units import format_duration


class Scheduler:
    """Takes each notebook from its dependencies, through the queue and its attempts, to one status.

    Nothing starts before the first MachinesOffered. After every message it starts what fits, divides the
    cores among those that run, and says what the others wait for. An attempt that ends is queued again if
    crowding spoilt it or it has retries left; otherwise its notebook is finished, until all are `done`. A
    clash with an earlier notebook voids its attempts, even after that (see `Clashes`).

    `cores` are the real ones of the run's own machine, which may offer more CPUs than that.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        *,
        jobs: int | None,
        fail_fast: bool,
        cap: Amounts,
        cores: float | None = None,
    ) -> None:
        self.deadline = math.inf  # until then, TimePassed changes nothing
        self._fail_fast = fail_fast
        self._admission = Admission(jobs, cap)
        self._roster = Roster(tasks, self._admission, self._after_failure)
        self._running, self._clashes = self._roster.running, self._roster.clashes
        self._stranded_since: dict[AttemptKey, float] = {}
        self._neighbours, self._pod_waits = Neighbours(cores), PodWaits()
        self._begun = self._kernels_judged = self._cluster_lost = self._cancelled = False
        self._commands = self._roster.commands
        self._now = 0.0

    @property
    def done(self) -> bool:
        return not self._roster.unfinished

    def is_held(self, name: str) -> bool:
        return self._roster.by_name[name].held is not None

    def is_settled(self, name: str) -> bool:
        """Whether it has finished for good, since all before it have."""
        first, notebook = self._clashes.in_turn, self._roster.by_name[name]
        return not notebook.void and (not first or notebook.place < first.place)

    def files_to_bring_home(self) -> dict[str, str]:
        return self._roster.elsewhere.to_bring_home()

    def seconds_left(self, now: float) -> float | None:
        if not self._roster.time_left.has_history or not self._begun or self._cancelled:
            return None
        elapsed = {name: now - notebook.started for name, notebook in self._running.items()}
        first = self._roster.queue.first()
        next_up = None if first is None else self._roster.by_rank[first].name
        return self._roster.time_left.estimate(elapsed, next_up, self._admission)

    def handle(self, message: Input, now: float) -> list[Command]:
        if isinstance(message, messages.TimePassed) and now < self.deadline:
            return []
        self._now = self._roster.now = now
        self._commands.clear()
        self._take_in(message)
        self._roster.take_turns()
        self._commands += self._clashes.commands(self._cancelled)
        self.deadline = math.inf
        if self._begun:
            reasons = self._dispatch()
            self._share_cores()
            self._commands += self._roster.announcer.announce(reasons)
            self._stop_stranded()
            self._break_deadlock()
        return list(self._commands)

    def _take_in(self, message: Input) -> None:
        match message:
            case messages.MachinesOffered():
                self._begun, self._roster.elsewhere.has_machines = True, message.shared
                self._admission.offer(message)
                self._neighbours.offer(message)
                if self._admission.sizes and not self._kernels_judged:
                    self._kernels_judged = True
                    self._skip_too_large(self._admission.kernel_never_fits)
            case ClusterCapacity():
                is_first, self._cluster_lost = not self._admission.cluster.observed, False
                self._admission.observe(message)
                nodes = self._admission.cluster.lasting.nodes
                for change in self._pod_waits.observe(message, nodes, self._now).items():
                    self._commands.append(messages.PauseTimeout(*change))
                if is_first:
                    self._skip_too_large(self._admission.pods_never_fit)
                    self._roster.announcer.add(
                        *(one for one in self._roster.waiting() if one.task.uses_cluster)
                    )
            case ClusterLost():
                self._cluster_lost = True
                affected = [notebook for notebook in self._roster.waiting() if notebook.task.uses_cluster]
                self._roster.refuse(
                    *(notebook.ending(message.status, message.reason) for notebook in affected)
                )
            case messages.NotebookRefused(status=Status.PASSED) if message.name not in self._running:
                self._roster.reuse(message)
            case messages.NotebookRefused(name, status, reason, unrunnable) if name not in self._running:
                self._roster.refuse(FinishNotebook(name, status, reason, unrunnable))
            case messages.AttemptPlaced() if message.name in self._running:
                self._admission.placed(self._running[message.name].key)
                self._running[message.name].machine = message.machine
                self._neighbours.placed(message.name, message.machine)
            case messages.AttemptEnded() if message.name in self._running:
                self._end_attempt(message)
            case messages.Touching() if message.name in self._running and not self._cancelled:
                self._clashes.touching(self._running[message.name], message)
            case messages.Touching() if message.name in self._running:
                self._commands.append(messages.Answer(message.name, message.question, is_allowed=True))
            case messages.Undone():
                for notebook, trouble in self._clashes.undone(message):
                    if trouble:
                        self._roster.refuse(notebook.ending(Status.ERROR, trouble))
                    self._roster.enqueue(notebook)
            case messages.PodsGone():
                self._admission.pods_gone((message.name, message.attempt))
            case messages.RunCancelled():
                self._cancel(message.reason, message.status)

    def _skip_too_large(self, never_fits: Callable[[Task], str | None]) -> None:
        """Done only when the room is first seen. Room that goes missing later is an error, and no skip."""
        reasons: dict[Hashable, str | None] = {}
        endings = []
        for notebook in self._roster.waiting():
            shape = shape_of(notebook.task)
            if shape not in reasons:
                reasons[shape] = never_fits(notebook.task)
            if reason := reasons[shape]:
                endings.append(notebook.ending(Status.SKIPPED, reason))
        self._roster.refuse(*endings)

    def _end_attempt(self, end: messages.AttemptEnded) -> None:
        notebook = self._roster.end_attempt(end, is_checked=not self._cancelled)
        seen = EndedAttempt(
            notebook.task,
            self._admission.kernel_of(notebook.key),
            notebook.requeues,
            self._neighbours,
            self._pod_waits.end(notebook.key),
            self._admission.own_machine,
            self._now,
        )
        notebook.true_imports = notebook.true_imports or end.true_imports
        found = None if notebook.stopped_as or notebook.void else next_attempt(end, seen)
        self._admission.end(notebook.key)
        self._neighbours.end(end.name, self._now)
        may_retry = not (notebook.task.uses_cluster and self._cluster_lost)
        if notebook.void and self._cancelled and notebook.stopped_as:
            self._roster.finish(FinishNotebook(notebook.name, *notebook.stopped_as))
        elif notebook.void:
            self._commands.append(messages.Requeue(notebook.name, notebook.void))
            self._roster.enqueue(notebook)
        elif notebook.spoilt:
            self._roster.refuse(notebook.ending(Status.ERROR, notebook.spoilt))
        elif found and may_retry:
            notebook.task = found.task
            notebook.requeues.append(found.short_of)
            self._commands.append(messages.Requeue(end.name, found.reason))
            self._roster.try_again(notebook, found.reason if end.has_traces else "")
        elif found and end.status is Status.CANCELLED:
            self._roster.finish(
                notebook.ending(Status.ERROR, f"{found.reason}, and then the cluster was lost")
            )
        elif not (ending := notebook.verdict(end, may_retry)):
            self._roster.try_again(notebook, "its worker was lost" if end.lost and end.has_traces else "")
        elif not self._cancelled and (doubt := doubt_about(end, self._fail_fast)):
            self._roster.hold(notebook, ending, doubt)
        else:
            self._roster.finish(ending)

    def _after_failure(self, failure: FinishNotebook) -> None:
        if self._fail_fast:
            self._cancel(f"--fail-fast, after {failure.name} did not pass")

    def _cancel(self, reason: str, status: Status = Status.CANCELLED) -> None:
        if not self._cancelled:
            self._cancelled = True
            for notebook in self._running.values():
                self._stop(notebook, status, reason)
            self._roster.finish(*(one.held or one.ending(status, reason) for one in self._roster.waiting()))

    def _stop(self, notebook: TaskState, status: Status, reason: str) -> None:
        if not notebook.stopped_as:
            notebook.stopped_as = status, reason
            self._commands.append(messages.StopAttempt(notebook.name, reason))

    def _dispatch(self) -> dict[Line, str]:
        """Start what fits, in order of rank. Return what the lines that were looked at wait for."""
        reasons: dict[Line, str] = {}
        ahead: list[Reservation] = []
        for line in self._roster.queue.walk(with_workloads=self._admission.cluster.observed):
            notebook, demand = self._roster.by_rank[line.ranks[0]], line.demand(self._admission)
            if demand.stalled and not demand.is_behind_a_run:
                if self._has_waited_too_long(line, notebook):
                    self._roster.refuse(notebook.ending(Status.ERROR, self._why_given_up(demand.stalled)))
                    self._roster.take_turns()
                    continue
            else:
                line.stalled_since = None
            short_of = None if demand.stalled else self._admission.shortage(demand)
            waits = (reservation.why_must_wait(demand, self._admission) for reservation in ahead)
            if not (
                reason := self._roster.announcer.reason(demand, short_of) or next(filter(None, waits), None)
            ):
                self._start(notebook, demand)
                for reservation in ahead:
                    reservation.started_first.append(notebook.key)
                continue
            if short_of:
                reservation = self._roster.reservations.setdefault(
                    notebook.name, Reservation(notebook.name, demand, short_of)
                )
                reservation.renew(demand, short_of, self._admission)
                ahead.append(reservation)
            reasons[line] = reason
        return reasons

    def _start(self, notebook: TaskState, demand: Demand) -> None:
        self._roster.start(notebook)
        self._admission.start(notebook.key, demand)
        pods = resources_of(total(demand.pods or ()))
        self._commands.append(
            messages.StartAttempt(
                notebook.name,
                notebook.attempts,
                demand.kernel,
                pods,
                is_retry=bool(notebook.failures or notebook.was_lost),
                true_imports=notebook.true_imports,
                place=notebook.place,
                unwatched=notebook.unwatched,
                carried=self._roster.elsewhere.to_carry(notebook),
            )
        )
        self._neighbours.start(notebook.task)
        if demand.uses_cluster:
            can_requeue = len(notebook.requeues) < MOST_REQUEUES
            self._pod_waits.start(notebook.key, notebook.task.node_filter, can_requeue)

    def _share_cores(self) -> None:
        """It comes after all of one message's starts, so that no share is given only to be taken back."""
        threads = self._neighbours.changed_threads(self._roster.time_left.has_most_work)
        self._commands[:] = [
            replace(one, threads=threads.pop(one.name)) if isinstance(one, messages.StartAttempt) else one
            for one in self._commands
        ]
        if not self._cancelled:
            self._commands += [messages.SetThreads(*change) for change in threads.items()]

    def _break_deadlock(self) -> None:
        key, due = self._pod_waits.find_deadlock(self._now)
        self.deadline = min(self.deadline, due)
        if key and not self._cancelled:
            self._commands.append(messages.StopAttempt(key[0], "its pods and others' blocked one another"))

    def _has_waited_too_long(self, line: Line, notebook: TaskState) -> bool:
        if line.stalled_since is None:
            line.stalled_since = self._now
        return self._has_expired(max(line.stalled_since, notebook.ready_since))

    def _has_expired(self, since: float) -> bool:
        if self._now >= since + WAIT_LIMIT:
            return True
        self.deadline = min(self.deadline, since + WAIT_LIMIT)
        return False

    def _why_given_up(self, wanted: str) -> str:
        return f"gave up after {format_duration(WAIT_LIMIT)} of waiting for {wanted}"

    def _stop_stranded(self) -> None:
        """Ray would keep a request that no machine can meet for ever."""
        stranded = self._admission.stranded()
        self._stranded_since = {key: self._stranded_since.get(key, self._now) for key in stranded}
        for key, kernel in stranded.items():
            if self._has_expired(self._stranded_since[key]):
                self._stop(self._running[key[0]], Status.ERROR, self._why_given_up(machine_for(kernel)))
