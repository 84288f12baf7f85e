"""One attempt from start to end, on a thread of its own: a place, a namespace, the cells, the clean-up."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from harness.errors import HarnessError, describe_error
from harness.execution.job import LOG_FILE, NOTEBOOK_FILE, TEARDOWN_SECONDS, Job
from harness.execution.kernel.environment import notebook_variables
from harness.execution.workers.pool import Slot, Workers
from harness.execution.workers.rpc import Stop, WorkerLost
from harness.masking.masker import Masker
from harness.model.events import Attempt, AttemptFinished, AttemptStarted, Event, NotebookWaiting, Status
from harness.runner.secrets import secret_variables, with_secrets
from harness.scheduling.messages import AttemptPlaced, PodsGone
from harness.scheduling.sizing import excess_warning

if TYPE_CHECKING:
    from harness.cluster.lease import Lease
    from harness.cluster.shared import SharedCluster

EXECUTE = "harness.execution.attempt.execute:execute"
TEAR_DOWN = "harness.execution.attempt.teardown:tear_down"
SPARE_SECONDS = 600  # past its own limits, after which a worker counts as hung


@dataclass(frozen=True)
class RunContext:
    """What all attempts of a run share."""

    workers: Workers
    cluster: "SharedCluster | None"
    masker: Masker
    output: Path
    keep_namespaces: bool
    shares_ray: bool
    post: Callable[[object], None]  # to the dispatcher


class AttemptRun(threading.Thread):
    """Posts one AttemptFinished, whatever happens."""

    def __init__(self, around: RunContext, job: Job) -> None:
        super().__init__(name=job.notebook.name, daemon=True)
        self.stop = Stop()
        self._around, self._job, self._notebook = around, job, job.notebook
        self._attempt = job.attempt
        self._lease: Lease | None = None

    def run(self) -> None:
        around, name, number = self._around, self._notebook.name, self._attempt.number
        with self._failure_noted():
            if around.cluster and self._notebook.workload:
                self._lease = around.cluster.lease(
                    self._notebook, number, lambda: around.post(PodsGone(name, number))
                )
            here_only = bool(self._lease and around.cluster and around.cluster.is_on_loopback)
            with around.workers.place(
                self._attempt.resources, here_only, self.stop, self._say_waiting
            ) as place:
                if place:
                    around.post(AttemptPlaced(name))
                    self._run_at(place)
        attempt = self._finished_attempt()
        if self._lease:
            self._lease.release(keep=around.keep_namespaces and attempt.status.is_failure)
        around.post(AttemptFinished(name, attempt))

    def _say_waiting(self) -> None:
        reason = "room in the Ray cluster" if self._around.shares_ray else "Ray to reserve its place"
        self._around.post(NotebookWaiting(self._notebook.name, reason))

    def _run_at(self, place: Slot) -> None:
        self._attempt.node, self._attempt.gpu_ids = place.machine, place.gpu_ids
        self._attempt.started = time.time()
        executed = collected = False
        with self._failure_noted():
            if self._open_namespace():
                executed = True
                collected = self._execute(place)
                self._await_workload()
        if self._lease:
            self._conclude_workload(self._lease)
        if executed and not collected:
            self._tear_down(place)

    def _open_namespace(self) -> bool:
        if self._lease:
            from harness.cluster.errors import WorkloadFailed

            try:
                self._lease.open(self.stop)
            except WorkloadFailed as refusal:
                self._attempt.status, self._attempt.reason = Status.FAILED, str(refusal)
                return False
            self._attempt.namespace = self._lease.namespace
        return not self.stop.is_set()

    def _execute(self, place: Slot) -> bool:
        """Return whether its files have been collected too."""
        attempt, around, folder = self._attempt, self._around, self._job.folder
        attempt.started = time.time()
        attempt.notebook, attempt.log = f"{folder}/{NOTEBOOK_FILE}", f"{folder}/{LOG_FILE}"
        self._job = replace(
            self._job,
            notebook=with_secrets(self._notebook),
            secret_variables=secret_variables(self._notebook),
            masked_values=around.masker.values,
            kubeconfig=self._lease.kubeconfig if self._lease else None,
        )
        around.post(AttemptStarted(self._notebook.name, replace(attempt, warnings=[])))
        then_collect = not (self._lease or self._notebook.teardown)
        call = place.call(EXECUTE, self._job, then_collect, on_progress=self._post_progress)
        with self.stop.calling(call.stop), place.lost.calling(call.kill):
            try:
                self._attempt = call.result(self._notebook.timeout + SPARE_SECONDS)
            except WorkerLost:
                place.raise_if_lost()
                raise
        if place.is_remote and self._attempt.status is Status.SKIPPED:  # another node might have run it
            self._attempt.status, self._attempt.reason = (
                Status.ERROR,
                f"on {place.machine}, {self._attempt.reason}",
            )
        return then_collect

    def _post_progress(self, event: Event) -> None:
        self._around.post(replace(event, time=time.time()))  # another machine's clock may differ

    def _await_workload(self) -> None:
        attempt = self._attempt
        if self._lease and attempt.status is Status.PASSED:
            verdict = self._lease.await_completion(attempt.started + self._notebook.timeout, self.stop)
            attempt.status, attempt.reason = verdict.status, verdict.reason
            attempt.warnings += verdict.warnings

    def _conclude_workload(self, lease: "Lease") -> None:
        attempt = self._attempt
        env = {**os.environ, **notebook_variables(replace(self._job, attempt=attempt))}
        lease.diagnose(attempt, self._around.output / self._job.folder, env, self.stop)
        if attempt.pod_requests and (warning := excess_warning(self._notebook, attempt.pod_requests)):
            attempt.warnings.append(warning)

    def _tear_down(self, place: Slot) -> None:
        attempt = self._attempt
        try:
            call = place.call(TEAR_DOWN, replace(self._job, attempt=attempt))
            self._attempt = call.result(TEARDOWN_SECONDS * len(self._notebook.teardown) + SPARE_SECONDS)
        except (HarnessError, OSError) as error:
            if attempt.status.is_pass:
                raise
            attempt.warnings.append(
                f"its teardown or the keeping of its files broke off: {describe_error(error)}"
            )

    @contextlib.contextmanager
    def _failure_noted(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            attempt = self._attempt
            if self.stop.is_set():
                attempt.status, attempt.reason = Status.CANCELLED, ""
            else:
                attempt.status, attempt.reason = Status.ERROR, describe_error(error)
                attempt.lost = isinstance(error, WorkerLost)

    def _finished_attempt(self) -> Attempt:
        attempt, output, mask = self._attempt, self._around.output, self._around.masker.mask
        attempt.duration = time.time() - attempt.started
        attempt.reason, attempt.warnings = mask(attempt.reason), [mask(text) for text in attempt.warnings]
        attempt.notebook = (
            attempt.notebook if attempt.notebook and (output / attempt.notebook).exists() else None
        )
        attempt.log = attempt.log if attempt.log and (output / attempt.log).exists() else None
        return attempt
