"""One attempt from start to end, on a thread of its own: a slot, a namespace, the cells, the clean-up."""

import contextlib
import logging
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from harness import threads
from harness.errors import HarnessError, describe_error
from harness.execution.job import AttemptRequest, Execute, TearDown
from harness.execution.kernel.environment import notebook_variables
from harness.execution.pool import Slot, Workers
from harness.execution.rpc.client import Call
from harness.execution.rpc.protocol import End, ResizePools, WorkerLost
from harness.masking.masker import Masker
from harness.masking.secrets import secret_variables, with_secrets
from harness.model import clock
from harness.model.events import AttemptStarted, Event, NotebookWaiting, PhaseStarted, SecretFound
from harness.model.findings import StepResult
from harness.model.footprint import Footprint
from harness.model.records import Attempt, Phase, Status
from harness.model.verdict import NO_VERDICT, EarlyEnd, Verdict, warned
from harness.runner.attempt_state import AttemptState
from harness.runner.inbox import AttemptDone, AttemptProgressed, News, ThreadFailed
from harness.runner.services import Services
from harness.runner.timekeeper import Timekeeper
from harness.scheduling.estimates.sizing import excess_warning
from harness.scheduling.messages import AttemptPlaced, PodsGone

if TYPE_CHECKING:
    from harness.cluster.lease import Lease
    from harness.cluster.shared import SharedCluster

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunContext:
    """What all attempts of a run share."""

    workers: Workers
    cluster: "SharedCluster | None"
    services: Services
    masker: Masker
    output: Path
    keep_namespaces: bool
    shares_ray: bool
    post: Callable[[News], None]  # to the dispatcher


class AttemptThread:
    """Takes one attempt through its steps, and posts one AttemptDone.

    It waits for a slot, opens the namespace, executes the notebook, awaits `must_complete`, diagnoses a
    failure, and tears down. Each step adds a verdict to the state, an exception included, and `combine`
    alone decides what they come to. Diagnosis and teardown follow however the earlier steps ended.
    """

    def __init__(self, context: RunContext, state: AttemptState) -> None:
        self.name = state.job.notebook.name
        self.key = self.name, state.job.attempt
        self.ending: Verdict | None = None  # what it was first told to end with
        self.slot: Slot | None = None  # once it has one, and after its release too
        self._context, self._state, self._notebook = context, state, state.job.notebook
        self._cancelled = threads.Stop()  # nobody wants its result, so it skips what it can
        self._time = Timekeeper(self._notebook)
        self._lock = threading.RLock()
        self._call: Call[StepResult] | None = None
        self._lease: Lease | None = None

    def start(self) -> None:
        with threads.supervised(lambda name, error: self._context.post(ThreadFailed(name, error, self.key))):
            threads.start(self.name, self._run)

    def end(self, verdict: Verdict) -> None:
        """Cut the attempt short with this verdict. It counts whatever phase the attempt is in."""
        self._state.endings.append(verdict)
        self.cut_short(verdict)

    def cut_short(self, verdict: Verdict) -> None:
        """End the cells or the wait for `must_complete` with this verdict. Work that is done stays done."""
        with self._lock:
            if self._time.phase is Phase.DEBUGGER and verdict.status is not Status.CANCELLED:
                return  # it has failed already, and somebody is looking at why
            if not self.ending:
                self.ending = verdict
                self._time.expect_end()
            if self._call:
                self._call.tell(End(verdict))
        if verdict.status is Status.CANCELLED or self._time.phase is None:
            self._cancelled.set()

    def fail(self, reason: str) -> None:
        """One of its threads has died, so nothing that the others find can make it pass."""
        verdict = Verdict(Status.ERROR, reason)
        self._state.verdicts.append(verdict)
        self.cut_short(verdict)

    def record(self) -> Attempt:
        state = self._state
        try:
            return state.final_record(self._context.output)
        except Exception as error:
            log.exception("the record of %s could not be made", self.name)
            return Attempt(state.job.attempt, state.started, Status.ERROR, describe_error(error))

    @property
    def footprint(self) -> Footprint | None:
        return self._state.footprint

    @property
    def true_imports(self) -> str:
        return self._state.true_imports

    @property
    def job_key(self) -> str:
        return self._state.job.key

    def resize_pools(self, size: int) -> None:
        with self._lock:
            self._state.job = replace(self._state.job, threads=size)
            if self._call:
                self._call.tell(ResizePools(size))

    def pause_timeout(self, is_paused: bool, cause: str = "crowding") -> None:
        self._time.pause(cause, is_paused)

    @property
    def is_crowded_out(self) -> bool:
        """Whether its pods are waiting behind those of this run, or of another."""
        return self._time.is_crowded_out

    def keep_waiting(self) -> None:
        """Its namespace or manifests are waiting for another attempt, which has no limit."""
        self._time.keep_waiting()

    def keep_time(self, now: float) -> bool:
        """Enforce the timeout, by ever harder means. Return False once only `give_up` is left."""
        if not self.ending and (verdict := self._time.timed_out(now)):
            self.cut_short(verdict)
        return self._time.press(self._call, now)

    def give_up(self) -> Attempt:
        """Return the record of a thread that will post none."""
        stuck = f"nbharness was stuck in the phase {self._time.phase or 'queue'}. Its debug.log says where"
        self._state.verdicts.append(self._cut_off(stuck) or Verdict(Status.ERROR, stuck))
        self._cancelled.set()
        if call := self._call:
            call.give_up()
        return self.record()

    @property
    def has_lease(self) -> bool:
        return self._lease is not None

    def release(self, has_failed: bool) -> None:
        """Give up its namespace. Only a failure that is final is worth keeping it for."""
        if self._lease:
            self._lease.release(keep=self._context.keep_namespaces and has_failed)

    def publish(self, event: Event) -> None:
        if isinstance(event, PhaseStarted):
            self._enter(event.phase)
        elif isinstance(event, SecretFound):  # its pods and its teardown may show it too
            self._context.masker.add_variables({event.variable: event.value})
            self._amend_job(masked_values=self._context.masker.values)
        else:  # another machine's clock may differ
            self._context.post(AttemptProgressed(self.key, replace(event, time=clock.now())))

    def _run(self) -> None:
        with self._step(), contextlib.ExitStack() as services:
            self._take_slot(services)
        self._context.post(AttemptDone(self.key))

    @contextlib.contextmanager
    def _step(self) -> Iterator[None]:
        """Whatever is raised inside becomes a verdict."""
        try:
            yield
        except EarlyEnd as early:
            self._state.verdicts.append(early.verdict)
        except Exception as error:
            is_bug = not isinstance(error, HarnessError | OSError)
            log.error("%s, in the phase %s: %r", self.name, self._time.phase, error, exc_info=is_bug)
            reason = describe_error(error)
            own = Verdict(Status.ERROR, reason, lost=isinstance(error, WorkerLost))
            self._state.verdicts.append(own if is_bug else self._cut_off(reason) or own)

    def _cut_off(self, trouble: str) -> Verdict | None:
        """The verdict of a step that was told to end, and could not say so itself."""
        if self._cancelled.is_set() and (not self.ending or self.ending.status is Status.CANCELLED):
            return NO_VERDICT
        if self.ending and self._time.can_be_cut_short:
            return warned(self.ending, [f"it did not end in order: {trouble}"])
        return None

    def _enter(self, phase: Phase) -> None:
        with self._lock:
            if phase is self._time.phase:
                return
            self._time.enter(phase, is_ending=bool(self.ending))
            self._state.phases.append((phase, clock.now()))
        self._context.post(AttemptProgressed(self.key, PhaseStarted(self.name, phase)))

    def _take_slot(self, services: contextlib.ExitStack) -> None:
        context, number = self._context, self._state.job.attempt
        if self._notebook.workload and not context.cluster:
            reason = "its cached pass turned out to be void, and the cluster was not started. Run it again"
            context.post(PodsGone(self.name, number))
            raise EarlyEnd(Verdict(Status.ERROR, reason))
        if context.cluster and self._notebook.workload:
            self._lease = context.cluster.lease(
                self._notebook, number, lambda: context.post(PodsGone(self.name, number)), self
            )
        for service in self._notebook.services:
            waiting = NotebookWaiting(self.name, f'the service "{service.name}"')
            context.services.await_ready(service, self._cancelled, partial(self.publish, waiting))
            services.enter_context(
                context.services.needed(service, lambda why: self.end(Verdict(Status.ERROR, why)))
            )
        here_only = bool(self._notebook.services or self._notebook.pod) or bool(
            self._lease and context.cluster and context.cluster.is_on_loopback
        )
        with context.workers.slot(self._state.kernel, here_only, self._cancelled, self._say_waiting) as slot:
            if not slot or self._cancelled.is_set():
                raise EarlyEnd(self.ending or NO_VERDICT)
            context.post(AttemptProgressed(self.key, AttemptPlaced(self.name, slot.machine)))
            self._run_in(slot)

    def _say_waiting(self) -> None:
        reason = "room in the Ray cluster" if self._context.shares_ray else "Ray to reserve its place"
        self.publish(NotebookWaiting(self.name, reason))

    def _run_in(self, slot: Slot) -> None:
        state, lease = self._state, self._lease
        self.slot = slot
        state.machine, state.started = slot.machine, clock.now()
        self._amend_job(gpu_ids=tuple(slot.gpu_ids), namespace=lease.namespace if lease else None)
        self.publish(AttemptStarted(self.name, state.opening_record()))
        needs_teardown = False
        with self._step():
            if lease:
                self._open_namespace(lease)
            needs_teardown = True
            then_collect = not (lease or self._notebook.teardown)
            self._execute(slot, then_collect)
            needs_teardown = not then_collect
            if lease and state.verdict.status is Status.PASSED:
                self._await_workload(lease)
        if lease:
            with self._step():
                self._diagnose(lease)
        if needs_teardown:
            with self._step():
                self._enter(Phase.TEARDOWN)
                state.add(self._call_agent(slot, TearDown(state.job)))

    def _amend_job(self, **changes: object) -> None:
        with self._lock:
            self._state.job = replace(self._state.job, **changes)  # type: ignore[arg-type]

    def _open_namespace(self, lease: "Lease") -> None:
        self._enter(Phase.NAMESPACE)
        lease.open(self._cancelled)
        if lease.kernel and not self.ending:
            self._amend_job(
                pod_socket=(socket := self._context.workers.socket_path(f"pod-{self._state.job.key}"))
            )
            lease.kernel.start(socket, self._cancelled)
        if self.ending:
            raise EarlyEnd(self.ending)

    def _execute(self, slot: Slot, then_collect: bool) -> None:
        self._enter(Phase.START_UP)
        self._amend_job(
            notebook=with_secrets(self._notebook),
            secret_variables=secret_variables(self._notebook),
            masked_values=self._context.masker.values,
            kubeconfig=self._lease.kubeconfig if self._lease else None,
        )
        result = self._call_agent(slot, Execute(self._state.job, then_collect))
        if slot.is_remote and result.verdict.status is Status.SKIPPED:  # another node might have run it
            reason = f"on {slot.machine}, {result.verdict.reason}"
            result = replace(result, verdict=replace(result.verdict, status=Status.ERROR, reason=reason))
        if self._lease and self._lease.kernel:
            result = replace(result, verdict=self._lease.kernel.finish(result.verdict))
        self._state.add(result)

    def _call_agent(self, slot: Slot, request: AttemptRequest) -> StepResult:
        call: Call[StepResult] = slot.call(request, self.publish)
        is_execution = isinstance(request, Execute)
        with self._lock:  # what came while there was no call to tell
            self._call = call
            if is_execution and self.ending:
                call.tell(End(self.ending))
            if (size := self._state.job.threads) and size != request.job.threads:
                call.tell(ResizePools(size))
        try:
            with slot.lost.calling(call.kill) if is_execution else contextlib.nullcontext():
                return call.result()
        except WorkerLost:
            slot.raise_if_lost()
            raise
        finally:
            self._call = None

    def _await_workload(self, lease: "Lease") -> None:
        if self._notebook.workload and self._notebook.workload.must_complete != ():
            self._enter(Phase.MUST_COMPLETE)
        folder = self._context.output / self._state.job.folder
        self._state.verdicts.append(lease.await_completion(folder, self._cancelled))

    def _diagnose(self, lease: "Lease") -> None:
        self._enter(Phase.DIAGNOSTICS)
        state = self._state
        env = {**os.environ, **notebook_variables(state.job)}
        state.add(
            lease.diagnose(state.verdict, self._context.output / state.job.folder, env, self._cancelled)
        )
        if (pods := state.findings.pod_requests) and (warning := excess_warning(self._notebook, pods)):
            state.verdicts.append(Verdict(warnings=(warning,), explains=True))
