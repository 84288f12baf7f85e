"""The one loop that orders everything: news in, the scheduler's commands carried out, events published."""

import queue
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.errors import describe_error
from harness.execution.job import OUTPUT_FOLDER, Job
from harness.execution.ray.messages import RayMachines
from harness.model import events
from harness.model.capacity import ClusterCapacity
from harness.model.events import Attempt, Status
from harness.model.options import Options
from harness.model.plan import Plan
from harness.report.all_reporters import Reporters
from harness.runner.attempts import AttemptRun, RunContext
from harness.runner.pages import PageWritten, start_page
from harness.scheduling import messages
from harness.scheduling.history import History
from harness.scheduling.scheduler import Scheduler
from harness.units import format_duration

TICK_SECONDS = 0.25
# GitHub kills a cancelled step after about 10 s. Counted from the signal:
WORKERS_ABANDONED = 4.5
EVERYTHING_ENDED = 6.0
RUN_TIMEOUT_GRACE = 30.0  # for teardown


@dataclass(frozen=True)
class Interrupted:
    signal: int


@dataclass(frozen=True)
class InfrastructureFailed:
    reason: str


class Dispatcher:
    def __init__(
        self,
        plan: Plan,
        options: Options,
        scheduler: Scheduler,
        history: History,
        reporters: Reporters,
        around: RunContext,
        inbox: "queue.SimpleQueue[object]",
    ) -> None:
        self._options, self._scheduler, self._history = options, scheduler, history
        self._reporters, self._around, self._inbox = reporters, around, inbox
        self._notebooks = {notebook.name: notebook for notebook in plan.notebooks}
        self._running: dict[str, AttemptRun] = {}
        self._attempts_started = self._pages_under_way = 0
        self._began = self._last_tick = time.monotonic()
        self._is_cancelled = False
        self.ending = events.RunFinished()
        self.interrupted_at: float | None = None

    def run(self, refusals: Sequence[messages.NotebookRefused]) -> None:
        for refusal in refusals:
            self._tell_scheduler(refusal)
        while not self._scheduler.done or self._running or self._pages_under_way:
            self.step()

    def step(self) -> None:
        try:
            news = self._inbox.get(timeout=TICK_SECONDS)
        except queue.Empty:
            news = None
        self._handle(news)
        if time.monotonic() - self._last_tick >= TICK_SECONDS:
            self._tick()

    def _handle(self, news: object) -> None:
        match news:
            case events.AttemptFinished(name=name, attempt=attempt):
                del self._running[name]
                self._reporters.publish(news)
                self._history.record(self._notebooks[name], attempt)
                self._tell_scheduler(
                    messages.AttemptEnded(name, attempt.status, attempt.reason, attempt.lost)
                )
            case events.CellStarted() | events.OutputWritten() if news.name not in self._running:
                pass  # the last words of a worker that was given up
            case events.Event():
                self._reporters.publish(news)
            case RayMachines(present, possible):
                self._reporters.publish(events.MachinesChanged(present))
                offered = (*present.values(), *possible)
                self._tell_scheduler(messages.MachinesOffered(offered, bool(self._options.ray_address)))
            case ClusterCapacity():
                self._tell_scheduler(messages.ClusterObserved(news))
            case PageWritten():
                self._pages_under_way -= 1
            case Interrupted(number) if not self.ending.signal:
                self.ending, self.interrupted_at = replace(self.ending, signal=number), time.monotonic()
                self._cancel(f"interrupted by {signal.Signals(number).name}")
            case InfrastructureFailed(reason):
                self._fail(reason)
            case OSError():
                self._fail(describe_error(news))
            case messages.AttemptPlaced() | messages.PodsGone() | messages.ClusterLost():
                self._tell_scheduler(news)

    def _tick(self) -> None:
        self._last_tick = now = time.monotonic()
        limit = self._options.run_timeout
        if limit and now - self._began > limit and not (self._is_cancelled or self._scheduler.done):
            self.ending = replace(self.ending, timed_out=True)
            self._cancel(f"the run passed its --run-timeout of {format_duration(limit)}")
        if self._reporters.failure:
            self._fail(self._reporters.failure)
        is_overdue = limit and self._running and now - self._began > limit + RUN_TIMEOUT_GRACE
        if is_overdue or (self.interrupted_at and now - self.interrupted_at > WORKERS_ABANDONED):
            self._around.workers.abandon()
        self._tell_scheduler(messages.TimePassed())
        if (left := self._scheduler.seconds_left(now)) is not None:
            self._reporters.publish(events.EndEstimated(time.time() + left))
        self._reporters.tick()

    def _fail(self, reason: str) -> None:
        if not self.ending.error:
            self.ending = replace(self.ending, error=self._around.masker.mask(reason))
            self._cancel(self.ending.error)

    def _cancel(self, reason: str) -> None:
        if not self._is_cancelled:
            self._is_cancelled = True
            self._tell_scheduler(messages.RunCancelled(reason))

    def _tell_scheduler(self, message: messages.Input) -> None:
        for command in self._scheduler.handle(message, time.monotonic()):
            match command:
                case messages.StartAttempt():
                    self._start(command)
                case messages.StopAttempt():
                    self._running[command.name].stop.set()
                case messages.AnnounceWait():
                    self._reporters.publish(events.NotebookWaiting(command.name, command.reason))
                case messages.FinishNotebook():
                    self._finish(command)

    def _start(self, command: messages.StartAttempt) -> None:
        notebook, results = self._notebooks[command.name], self._reporters.results
        self._attempts_started += 1
        job = Job(
            notebook,
            Attempt(command.attempt, time.time(), resources=command.kernel, pod_resources=command.pods),
            key=str(self._attempts_started),
            folder=self._attempt_folder(notebook.name, command.attempt),
            inputs={
                name: f"{self._attempt_folder(name, results[name].attempts[-1].number)}/{OUTPUT_FOLDER}"
                for name in notebook.depends_on
            },
            stream_output=self._options.verbose,
        )
        self._running[notebook.name] = AttemptRun(self._around, job)
        self._running[notebook.name].start()

    def _attempt_folder(self, name: str, number: int) -> str:
        return f"{self._reporters.results[name].folder}/attempt-{number}"

    def _finish(self, command: messages.FinishNotebook) -> None:
        status = command.status
        if status is Status.CANCELLED and command.reason == self.ending.error != "":
            status = Status.ERROR
        self._reporters.publish(
            events.NotebookFinished(command.name, status, command.reason, command.unrunnable)
        )
        notebook = self._reporters.results[command.name]
        if notebook.page:
            self._pages_under_way += 1
            start_page(self._around.workers, self._around.output, notebook, self._inbox.put)
