"""One attempt's stay in the cluster: its namespace, from creation through verdict to deletion."""

import contextlib
import json
import logging
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness import threads
from harness.cluster import namespaces
from harness.cluster.client.api import Api
from harness.cluster.diagnostics.diagnose import Diagnosis
from harness.cluster.diagnostics.recorder import Recorder
from harness.cluster.errors import ApiError
from harness.cluster.manifests import Manifests
from harness.cluster.monitor import Monitor
from harness.cluster.owner import LeaseOwner
from harness.cluster.parallel import run_together
from harness.cluster.pods import has_ended
from harness.cluster.verdicts.completion import STOPPED, Completion
from harness.errors import HarnessError, InfrastructureError, describe_error
from harness.model.findings import StepResult
from harness.model.plan import ClusterSpec, Notebook, Workload
from harness.model.records import Status
from harness.model.verdict import Verdict, warned

log = logging.getLogger(__name__)

FORCE_AFTER_SECONDS = 10.0  # a pod whose node does not answer never goes by itself


@dataclass
class LeaseContext:
    """What the leases of one run share."""

    api: Api
    monitor: Monitor
    spec: ClusterSpec
    run_id: str
    root: Path
    scratch: Path
    output: Path
    warn: Callable[[str], None]
    hurried: threading.Event  # the run is ending, with no time to let pods stop in peace
    verbose: bool
    version: tuple[int, ...]  # of Kubernetes
    why_lost: str = ""
    ended: threading.Event = field(default_factory=threading.Event)  # closed, or lost for good


class Lease:
    """Used from one thread: open, await_completion, diagnose, release."""

    def __init__(
        self,
        context: LeaseContext,
        notebook: Notebook,
        attempt: int,
        on_pods_gone: Callable[[], None],
        owner: LeaseOwner,
    ) -> None:
        self.namespace = namespaces.namespace_name(context.run_id, notebook.name, attempt)
        self.kubeconfig = ""
        self.is_kept = False
        self.is_released = False
        self.may_be_left = False  # from asking for its namespace until its deletion is granted
        self.deletion_error = ""
        self.cleaned_up = threading.Event()  # nothing more will be done about its namespace
        self._context, self._api = context, context.api
        self._name, self._attempt, self._on_pods_gone = notebook.name, attempt, on_pods_gone
        self._owner = owner
        self._workload = notebook.workload or Workload()
        self._recorder = Recorder(self._api, self.namespace)
        self._completion = Completion(
            self._api, self.namespace, self._workload, owner, lambda _: True, log.info
        )
        self._opened = 0.0
        self._exists = False
        self._state = threading.Lock()
        self._creating = threading.Lock()  # so that a deletion cannot overtake the creation

    def open(self, stopped: threading.Event) -> None:
        """Raise InfrastructureError, or WorkloadFailed when its manifests are refused."""
        if not run_together([lambda: self._open(stopped)], stopped.is_set) or stopped.is_set():
            raise InfrastructureError("stopped before its namespace was ready")

    def await_completion(self, stopped: threading.Event) -> Verdict:
        verdicts = []

        def wait() -> None:
            verdicts.append(
                self._completion.wait(
                    stopped, lambda: self._context.why_lost, self._context.version >= (1, 31)
                )
            )

        if not self._workload.must_complete:
            return Verdict(Status.PASSED)
        run_together([wait], stopped.is_set)
        return verdicts[0] if verdicts else STOPPED

    def diagnose(
        self, verdict: Verdict, folder: Path, env: Mapping[str, str], stopped: threading.Event
    ) -> StepResult:
        """Return what the cluster adds to the verdict so far. Never raises."""
        context = self._context
        diagnosis = Diagnosis(self._api, self.namespace, self._recorder, verdict, self._opened, stopped)
        if not self._exists:
            return diagnosis.result
        try:
            diagnosis.examine(context.spec.logs, context.why_lost, folder)
            diagnosis.run_commands(
                context.spec.on_failure, context.root, env, self.kubeconfig, context.scratch
            )
            diagnosis.store(folder / "cluster.json", context.output)
        except Exception as error:  # the verdict stands without its diagnostics
            log.exception("the diagnosis of %s failed", self.namespace)
            warning = f"cluster diagnostics were not kept: {describe_error(error)}"
            return replace(diagnosis.result, verdict=warned(diagnosis.result.verdict, [warning]))
        return diagnosis.result

    def release(self, keep: bool) -> None:
        """Returns at once. `on_pods_gone` follows, after a snapshot without this attempt's pods."""
        with self._state:
            if self.is_released:
                return
            self.is_released, self.is_kept = True, keep and self._exists
        self._stop_watching()
        if self.is_kept:
            self._context.warn(
                f"Kept namespace {self.namespace} of {self._name}. Remove it with: nbharness cluster clean"
            )
        if self._opened and not self.is_kept:
            threads.start(f"delete {self.namespace}", self._clean_up)
        else:
            self._hand_back()

    def _open(self, stopped: threading.Event) -> None:
        context = self._context
        try:
            self._create(stopped)
            self._recorder.start(stopped)
            self._completion.watch(stopped)
            user = self._api.kubeconfig.user(self._api.masker)
            self.kubeconfig = json.dumps(self._api.kubeconfig.document(user, self.namespace), indent=1)
            namespaces.await_service_account(self._api, self.namespace, stopped)
        except HarnessError as error:
            raise InfrastructureError(f"no namespace could be made for it: {error}") from None
        else:
            manifests = Manifests(self._api, self.namespace, context.root, context.scratch, stopped)
            manifests.apply(self._workload.manifests)
            if self._workload.manifests:
                self._completion.watch(stopped)  # they may have brought its CRD
        finally:
            if self.is_released:
                self._stop_watching()

    def _create(self, stopped: threading.Event) -> None:
        context = self._context
        with self._creating:
            with self._state:
                if self.is_released or stopped.is_set() or context.ended.is_set():
                    raise InfrastructureError(context.why_lost or "the run is ending")
                self._opened, self.may_be_left = time.time(), True
            context.monitor.adopt(
                self.namespace, (self._name, self._attempt), self._recorder.on_pod, lambda _: True
            )
            namespaces.create(self._api, self.namespace, context.run_id, self._name, self._attempt, stopped)
            self._exists = True

    def _stop_watching(self) -> None:
        self._recorder.stop()
        self._completion.stop()

    def _clean_up(self) -> None:
        ended = self._context.ended
        try:
            with self._creating:
                # One second, not none: a forced pod leaves the API while its node still counts it.
                while not self._delete(grace_seconds=1) and not ended.wait(1):
                    pass
            if not self._await_no_pods():
                self._delete(grace_seconds=0)
                self.cleaned_up.set()
                self._await_no_pods()
        finally:
            self._hand_back()

    def _delete(self, grace_seconds: int) -> bool:
        """Return False when another try may help. What is left is reported when the run ends."""
        try:
            namespaces.delete(self._api, self.namespace, grace_seconds, stopped=self._context.ended)
        except ApiError as error:
            self.deletion_error = str(error)
            self.may_be_left &= self._exists or error.is_transient
            return not error.is_transient
        self.may_be_left = False
        return True

    def _await_no_pods(self) -> bool:
        context, deadline = self._context, time.monotonic() + FORCE_AFTER_SECONDS
        while context.monitor.pod_uids(self.namespace) or self._server_has_pods():
            if time.monotonic() > deadline or context.ended.is_set() or context.hurried.wait(0.05):
                return False
        return True

    def _server_has_pods(self) -> bool:
        """The watch may not yet have told of a pod that was made a moment ago."""
        with contextlib.suppress(ApiError):
            return not all(
                map(has_ended, self._api.items(f"{namespaces.PATH}/{self.namespace}/pods", retry_seconds=0))
            )
        return False

    def _hand_back(self) -> None:
        self._context.monitor.disown(self.namespace)
        self.cleaned_up.set()
        self._on_pods_gone()
