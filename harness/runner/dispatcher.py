"""The one loop that orders everything: news in, the scheduler's commands carried out, events published."""

import itertools
import logging
import math
import queue
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from typing_extensions import assert_never

from harness import threads
from harness.errors import describe_error
from harness.execution.job import job_for
from harness.execution.ray.messages import RayMachines
from harness.model import clock, events
from harness.model.capacity import AttemptKey, ClusterCapacity
from harness.model.listener import Listener
from harness.model.options import Options
from harness.model.plan import Plan
from harness.model.records import Attempt, Status
from harness.model.verdict import NO_VERDICT, ClusterLost
from harness.report.all_reporters import Reporters
from harness.runner import inbox, traces
from harness.runner.attempt_state import AttemptState
from harness.runner.attempts import AttemptThread, RunContext
from harness.runner.finishing import Finishing
from harness.runner.footprints import Footprints
from harness.scheduling import messages
from harness.scheduling.scheduler import Scheduler
from harness.units import format_duration

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25
SAVE_SHARE = 0.01  # of the dispatcher's time, at most
HEARTBEAT_SECONDS = 2.0
# GitHub kills a cancelled step after about 10 s. Counted from the signal:
WORKERS_ABANDONED = 4.5
EVERYTHING_ENDED = 6.0
CANCEL_GRACE = 30.0  # for teardown, after --run-timeout or a failure of our own
UNDO_SECONDS = 600.0
THREADS_ABANDONED = 1.5  # after the workers


class Dispatcher:
    """The only thread that talks to the scheduler and the reporters, so neither needs a lock.

    `run` takes news from the inbox until every notebook has finished and all background work is over.
    Four times a second it also keeps time for the attempts and for the run. It never waits for another
    thread or process. After a signal, --run-timeout or a failure of our own it cancels what is left; if
    that is not over by a deadline it kills the workers, and a moment later gives up its own threads.
    """

    def __init__(
        self,
        plan: Plan,
        options: Options,
        scheduler: Scheduler,
        reporters: Reporters,
        context: RunContext,
        listeners: Sequence[Listener],
        footprints: Footprints,
        finishing: Finishing,
        news: inbox.Inbox,
        began: float,
    ) -> None:
        self._root, self._notebooks = plan.root, {notebook.name: notebook for notebook in plan.notebooks}
        self._options, self._scheduler = options, scheduler
        self._listeners, self._finishing = [*listeners, footprints], finishing
        self._footprints = footprints
        self._traces: dict[AttemptKey, traces.Trace] = {}
        self._cached: dict[str, Attempt] = {}
        self._job_numbers = itertools.count(1)
        self._next_save = 0.0
        self._reporters, self._context, self._inbox = reporters, context, news
        self._running: dict[str, AttemptThread] = {}
        self._tasks: dict[int, tuple[str, float]] = {}  # background work: its name, and when it is overdue
        self._task_numbers = itertools.count()
        self._began = began
        self.last_tick = self._last_heartbeat = time.monotonic()
        self._is_cancelled = False
        self._abandon_at = math.inf
        self.ending = events.RunFinished()
        self.interrupted_at: float | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._running or self._tasks)

    def run(self, refusals: Sequence[messages.NotebookRefused], cached: Mapping[str, Attempt]) -> None:
        self._cached = dict(cached)
        for refusal in refusals:
            if refusal.footprint:
                self._footprints.add(self._notebooks[refusal.name], refusal.footprint, has_passed=True)
            self._tell_scheduler(refusal)
        while True:
            if self._scheduler.done or self._is_cancelled:
                self._finishing.start(self.in_background)
            if self._scheduler.done and not self.is_busy:
                return
            self.step()

    def step(self) -> None:
        try:
            news = self._inbox.get(timeout=TICK_SECONDS)
        except queue.Empty:
            pass
        else:
            self._handle(news)
        if time.monotonic() - self.last_tick >= TICK_SECONDS:
            self._tick()

    def save(self) -> None:
        for listener in self._listeners:
            listener.save()

    def in_background(self, name: str, work: Callable[[], object], seconds: float) -> None:
        """The run waits for it, for so long at most. If it raises or overruns, the run is in error."""
        number = next(self._task_numbers)
        self._tasks[number] = name, time.monotonic() + seconds

        def task() -> None:
            try:
                work()
            except Exception as error:  # posted first, so that the run cannot end without it
                self._inbox.put(inbox.ThreadFailed(name, error))
            finally:
                self._inbox.put(inbox.TaskDone(number))

        threads.start(name, task)

    def _handle(self, news: inbox.News) -> None:
        match news:
            case inbox.AttemptProgressed(key, progress):
                if not (thread := self._thread_of(key)):
                    pass  # the last words of one that was given up
                elif isinstance(held := progress, events.TouchHeld):
                    thread.pause_timeout(True, "clash")
                    self._tell_scheduler(
                        messages.Touching(held.name, held.question, held.kind, held.key, held.places)
                    )
                elif isinstance(progress, events.Event):
                    self._reporters.publish(progress)
                else:
                    self._tell_scheduler(progress)
            case inbox.AttemptDone(key):
                if thread := self._thread_of(key):
                    self._end_attempt(thread.name, thread.record())
            case inbox.TaskDone(number):
                self._tasks.pop(number, None)
            case inbox.ThreadFailed():
                self._thread_failed(news)
            case inbox.Interrupted(number):
                self._interrupt(number)
            case inbox.InfrastructureFailed(reason):
                self._fail(reason)
            case events.Event():
                self._reporters.publish(news)
            case RayMachines(present, possible):
                self._reporters.publish(events.MachinesChanged(present))
                offered = (*present.values(), *possible)
                cores = {name: size.cpus for name, size in present.items()}
                self._tell_scheduler(
                    messages.MachinesOffered(offered, bool(self._options.ray_address), cores)
                )
            case ClusterCapacity() | ClusterLost() | messages.PodsGone() | messages.Undone():
                self._tell_scheduler(news)
            case _:
                assert_never(news)

    def _thread_of(self, key: AttemptKey) -> AttemptThread | None:
        thread = self._running.get(key[0])
        return thread if thread and thread.key == key else None

    def _thread_failed(self, failure: inbox.ThreadFailed) -> None:
        log.error('the thread "%s" failed', failure.name, exc_info=failure.error)
        reason = describe_error(failure.error)
        if not isinstance(failure.error, OSError):
            reason = f'the thread "{failure.name}" failed: {reason}'
        if thread := failure.attempt and self._thread_of(failure.attempt):
            thread.fail(reason)
        else:
            self._fail(reason)

    def _tick(self) -> None:
        self.last_tick = now = time.monotonic()
        limit = self._options.run_timeout
        if limit and now - self._began > limit and not (self._is_cancelled or self._scheduler.done):
            self.ending = replace(self.ending, timed_out=True)
            self._cancel(f"the run passed its --run-timeout of {format_duration(limit)}", CANCEL_GRACE)
        if self._reporters.failure:
            self._fail(self._reporters.failure)
        self._keep_time(now)
        self._tell_scheduler(messages.TimePassed())
        if (left := self._scheduler.seconds_left(now)) is not None:
            self._reporters.publish(events.EndEstimated(clock.now() + left))
        if now - self._last_heartbeat >= HEARTBEAT_SECONDS:
            self._last_heartbeat = now
            self._reporters.publish(events.StillRunning())
            self._free_the_disk()
            self._finishing.start(self.in_background)
        if now >= self._next_save:
            began = time.thread_time()
            self.save()
            self._next_save = now + (time.thread_time() - began) / SAVE_SHARE
        self._reporters.tick()

    def _keep_time(self, now: float) -> None:
        if now > self._abandon_at:
            self._context.workers.abandon()
        is_over = now > self._abandon_at + THREADS_ABANDONED
        for thread in list(self._running.values()):
            if not thread.keep_time(now) or is_over:
                log.error("the attempt of %s is stuck, and is given up\n%s", thread.name, threads.stacks())
                self._end_attempt(thread.name, thread.give_up())
        for number, (name, due) in list(self._tasks.items()):
            if now > due or (is_over and self.interrupted_at):
                log.error('the thread "%s" is stuck, and is given up\n%s', name, threads.stacks())
                del self._tasks[number]
                if not self.interrupted_at:
                    self._fail(f'the thread "{name}" was stuck. The debug.log says where')

    def _interrupt(self, number: int) -> None:
        if not self.ending.signal:
            self.ending, self.interrupted_at = replace(self.ending, signal=number), time.monotonic()
            self._cancel(f"interrupted by {signal.Signals(number).name}", WORKERS_ABANDONED)

    def _fail(self, reason: str) -> None:
        if not self.ending.error:
            self.ending = replace(self.ending, error=reason)
            self._cancel(self.ending.error, CANCEL_GRACE, Status.ERROR)

    def _cancel(self, reason: str, grace: float, status: Status = Status.CANCELLED) -> None:
        log.info("the run is ending: %s", reason)
        self._abandon_at = min(self._abandon_at, time.monotonic() + grace)
        if not self._is_cancelled:
            self._is_cancelled = True
            self._tell_scheduler(messages.RunCancelled(reason, status))

    def _end_attempt(self, name: str, attempt: Attempt) -> None:
        thread = self._running.pop(name)
        log.info("attempt %d of %s: %s %s", attempt.number, name, attempt.status, attempt.reason)
        notebook, footprint = self._notebooks[name], thread.footprint
        if thread.slot:
            self._traces[thread.key] = traces.Trace(
                name, thread.job_key, thread.slot, bool(footprint and footprint.written)
            )
        if footprint:
            self._footprints.examine(notebook, attempt, footprint)
        ended = messages.AttemptEnded(
            name,
            attempt.status,
            attempt.reason,
            attempt.lost,
            attempt,
            bool(thread.slot),
            footprint,
            thread.true_imports,
        )
        commands = self._scheduler.handle(ended, time.monotonic())
        requeues = (one for one in commands if isinstance(one, messages.Requeue) and one.name == name)
        attempt.requeued = next((requeue.reason for requeue in requeues), None)
        if footprint:
            self._footprints.add(notebook, footprint, attempt.status.is_pass and not attempt.requeued)
        for listener in self._listeners:
            listener.attempt_ended(notebook, attempt)
        if thread.has_lease:
            is_last = any(isinstance(one, messages.FinishNotebook) and one.name == name for one in commands)
            has_failed = (is_last or self._scheduler.is_held(name)) and attempt.status.is_failure
            self.in_background(f"release of {name}", lambda: thread.release(has_failed), CANCEL_GRACE)
        self._reporters.publish(events.AttemptFinished(name, attempt))
        self._carry_out(commands)

    def _tell_scheduler(self, message: messages.Input) -> None:
        self._carry_out(self._scheduler.handle(message, time.monotonic()))

    def _carry_out(self, commands: Sequence[messages.Command]) -> None:
        for command in commands:
            match command:
                case messages.StartAttempt():
                    self._start(command)
                case messages.StopAttempt():
                    self._running[command.name].cut_short(NO_VERDICT)
                case messages.Answer():
                    self._answer(command)
                case messages.Undo():
                    self._undo([self._traces.pop(key) for key in command.attempts])
                case messages.Reopen():
                    self._cached.pop(command.name, None)
                    self._finishing.discard(command.name)
                    self._reporters.publish(events.NotebookRequeued(command.name, command.reason))
                case messages.SetThreads():
                    self._running[command.name].resize_pools(command.threads)
                case messages.PauseTimeout():
                    self._running[command.name].pause_timeout(command.is_paused)
                case messages.Requeue():
                    log.info("%s is queued again: %s", command.name, command.reason)
                case messages.AnnounceWait():
                    self._reporters.publish(events.NotebookWaiting(command.name, command.reason))
                case messages.FinishNotebook():
                    self._finish(command)
                case _:
                    assert_never(command)

    def _answer(self, command: messages.Answer) -> None:
        thread = self._running[command.name]
        thread.pause_timeout(False, "clash")
        if slot := thread.slot:
            self.in_background(
                f"answer to {command.name}", lambda: traces.answer(slot, command), UNDO_SECONDS
            )

    def _undo(self, attempts: list[traces.Trace]) -> None:
        self.in_background("undo", lambda: self._inbox.put(traces.undo(attempts)), UNDO_SECONDS)

    def _free_the_disk(self) -> None:
        settled = [self._traces.pop(key) for key in list(self._traces) if self._scheduler.is_settled(key[0])]
        if (writers := [trace for trace in settled if trace.has_written]) and not self._is_cancelled:
            self.in_background("backups", lambda: traces.discard_backups(writers), UNDO_SECONDS)

    def _start(self, command: messages.StartAttempt) -> None:
        log.info("attempt %d of %s starts with %s", command.attempt, command.name, command.kernel)
        notebook, results = self._notebooks[command.name], self._reporters.results
        passes = {name: results[name].attempts[-1].number for name in notebook.depends_on}
        job = job_for(notebook, command.attempt, next(self._job_numbers), passes, self._options, self._root)
        carried = traces.products(command.carried, self._footprints.latest, results)
        job = replace(
            job,
            threads=command.threads,
            is_retry=command.is_retry,
            true_imports=command.true_imports or notebook.learned.true_imports,
            place=command.place,
            unwatched=command.unwatched,
            carried=carried,
        )
        thread = AttemptThread(self._context, AttemptState(job, command.kernel, command.pods))
        self._running[command.name] = thread
        thread.start()

    def _finish(self, command: messages.FinishNotebook) -> None:
        name, results = command.name, self._reporters.results
        if cached := self._cached.get(name):
            self._reporters.publish(events.AttemptFinished(name, cached))
        self._reporters.publish(
            events.NotebookFinished(
                name, command.status, command.reason, command.unrunnable, bool(cached), list(command.after)
            )
        )
        for listener in self._listeners:
            listener.notebook_finished(results[name])
        self._finishing.add(results[name])
        if command.status.is_failure:  # somebody may be waiting to read why
            self._finishing.start(self.in_background)
