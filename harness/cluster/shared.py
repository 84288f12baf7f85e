"""The one cluster that a run shares: getting it, keeping in touch with it, and leaving it clean."""

import contextlib
import json
import re
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import threads
from harness.cluster import namespaces
from harness.cluster.client.api import Api
from harness.cluster.client.kubeconfig import Json, read_kubeconfig
from harness.cluster.errors import ApiError, KindFailed, KindMissing
from harness.cluster.kind.cluster import KindCluster
from harness.cluster.lease import Lease, LeaseContext
from harness.cluster.monitor import Monitor
from harness.cluster.owner import LeaseOwner
from harness.cluster.parallel import run_together
from harness.cluster.pods import is_leaving
from harness.errors import HarnessError, InfrastructureError
from harness.masking.masker import Masker
from harness.model.capacity import ClusterCapacity
from harness.model.events import ClusterFailed, ClusterProgressed, ClusterReady, RunWarned
from harness.model.plan import ClusterSpec, Notebook
from harness.model.records import Status
from harness.units import format_duration

PULSE_SECONDS = 5.0
LOST_AFTER_SECONDS = 60.0  # an API server that is only restarting is back by then
KIND_DELETION_SECONDS = 150
INSIDE_A_POD = Path("/var/run/secrets/kubernetes.io")


@dataclass(frozen=True)
class ClusterUnavailable:
    """SKIPPED: this machine cannot have it. ERROR: it could not be had, or is lost for good."""

    status: Status
    reason: str


Notice = ClusterProgressed | ClusterReady | ClusterFailed | RunWarned | ClusterCapacity | ClusterUnavailable


def check_cluster_spec(spec: ClusterSpec) -> None:
    """Raise UsageError for a missing or damaged kubeconfig, or an unknown context. Contacts nothing."""
    if spec.is_named and not spec.kind:
        read_kubeconfig(spec.kubeconfig, spec.context)


class SharedCluster:
    """The run's connection to its cluster, from which each attempt takes a `lease`.

    `start` creates or reaches the cluster on a thread of its own, which then stays to check that the server
    answers and to renew the namespaces' heartbeats. All news goes to `notify`. `close` releases what is
    still leased, waits for the namespaces to go, and deletes a Kind cluster that this run created. Only
    its first call does that work; a later one, from any thread, can only shorten the wait.
    """

    def __init__(
        self,
        spec: ClusterSpec,
        *,
        root: Path,
        run_id: str,
        scratch: Path,
        output: Path,
        keep_cluster: bool,
        masker: Masker,
        notify: Callable[[Notice], None],
        verbose: bool = False,
        replaces_kept: Sequence[Notebook] = (),
    ) -> None:
        self.is_on_loopback = False
        self._spec, self._root, self._run_id, self._scratch, self._output = (
            spec,
            root,
            run_id,
            scratch,
            output,
        )
        self._keep_cluster, self._masker, self._notify = keep_cluster, masker, notify
        self._verbose, self._replaces_kept = verbose, replaces_kept
        self._why_unavailable = ""
        self._closing = threading.Event()
        self._hurried = threading.Event()
        self._close_by = float("inf")
        self._lacks_heartbeat = False
        self._lock = threading.Lock()
        self._leases: list[Lease] = []
        self._context: LeaseContext | None = None
        self._settled = threading.Event()  # nothing more will be created
        self._settled.set()
        self._kind = spec.kind and KindCluster(
            spec.kind,
            root=root,
            scratch=scratch,
            masker=masker,
            stopped=self._closing,
            say=self._say,
            warn=self._warn,
        )

    def start(self) -> None:
        """Returns at once. ClusterReady and a ClusterCapacity follow, or ClusterUnavailable."""
        if not self._closing.is_set():
            self._settled.clear()
            threads.start("cluster", self._serve)

    def kubeconfig(self, stopped: threading.Event) -> str:
        """Wait until the cluster is ready, and return a kubeconfig for it; or raise InfrastructureError."""
        while not (context := self._context):
            if self._why_unavailable or self._closing.is_set() or stopped.wait(0.05):
                raise InfrastructureError(self._why_unavailable or "stopped before the cluster was ready")
        source = context.api.kubeconfig
        return json.dumps(source.document(source.user(self._masker)), indent=1)

    def lease(
        self, notebook: Notebook, attempt: int, on_pods_gone: Callable[[], None], owner: LeaseOwner
    ) -> Lease:
        assert self._context, "a lease needs a cluster that has been ready"
        lease = Lease(self._context, notebook, attempt, on_pods_gone, owner)
        with self._lock:
            self._leases = [
                *(old for old in self._leases if old.may_be_left or not old.cleaned_up.is_set()),
                lease,
            ]
        return lease

    def close(self, seconds: float | None) -> None:
        """With `seconds`, the run was interrupted. A second call may shorten a first that still waits."""
        with self._lock:
            if seconds is not None:
                self._close_by = min(self._close_by, time.monotonic() + seconds)
                self._hurried.set()
            if self._closing.is_set():
                return
            self._closing.set()
        self._wait([self._settled], 2)
        if context := self._context:
            self._leave(context)
        if self._kind:
            self._kind.release(self._after(KIND_DELETION_SECONDS))

    def _serve(self) -> None:
        try:
            context = self._connect()
        except KindMissing as error:
            self._why_unavailable = str(error)
            if not self._closing.is_set():
                self._notify(ClusterUnavailable(Status.SKIPPED, str(error)))
            return
        except Exception as error:  # whatever it is, notebooks must not wait for ever
            self._fail_to_start(error)
            return
        finally:
            self._settled.set()
        if why := self._keep_in_touch(context):
            context.why_lost = why
            context.ended.set()
            self._give_up(ClusterFailed(why))

    def _connect(self) -> LeaseContext:
        spec = self._spec
        if self._kind:
            api = self._kind.up(self._keep_cluster)
        else:
            api = Api(read_kubeconfig(spec.kubeconfig, spec.context), self._scratch, self._masker)
        self.is_on_loopback = api.kubeconfig.is_on_loopback
        version = api.get("/version", retry_seconds=3, seconds=10, stopped=self._closing)["gitVersion"]
        monitor = Monitor(api, self._notify)
        context = LeaseContext(
            api,
            monitor,
            spec,
            self._run_id,
            self._root,
            self._scratch,
            self._output,
            self._warn,
            self._hurried,
            self._verbose,
            tuple(map(int, re.findall("[0-9]+", version)[:2])),
        )
        try:
            monitor.start()
            if self._closing.is_set():
                raise ApiError("the run has ended")
        except Exception:
            monitor.stop()
            raise
        self._context = context
        name = spec.kind.name if spec.kind else api.kubeconfig.context
        self._notify(ClusterReady(monitor.facts(name, version, spec.capacity)))
        monitor.start_publishing(self._run_id)
        if INSIDE_A_POD.is_dir():
            self._warn(
                "This runs inside a pod, where the Kubeflow SDK ignores a notebook's own kubeconfig. "
                "Give that pod automountServiceAccountToken: false."
            )
        return context

    def _fail_to_start(self, error: Exception) -> None:
        if self._closing.is_set():
            return
        reason = str(error) if isinstance(error, HarnessError) else f"{type(error).__name__}: {error}"
        logs = []
        if self._kind:
            with contextlib.suppress(OSError):
                stored = self._kind.store_logs(self._output / "cluster")
                logs = [path.relative_to(self._output).as_posix() for path in stored]
            self._kind.let_go()
        if isinstance(error, KindFailed):
            self._give_up(ClusterFailed(self._masker.mask(reason), error.output, logs))
        else:
            self._give_up(ClusterFailed(self._masker.mask(f"cannot use the cluster: {reason}"), "", logs))

    def _give_up(self, failure: ClusterFailed) -> None:
        self._why_unavailable = failure.reason
        self._notify(failure)
        self._notify(ClusterUnavailable(Status.ERROR, failure.reason))

    def _keep_in_touch(self, context: LeaseContext) -> str:
        """Return why the cluster is lost, or nothing once the run has ended."""
        api, last_heartbeat, failing_since = context.api, time.monotonic(), None
        while not context.ended.wait(PULSE_SECONDS):
            asked = time.monotonic()
            try:
                api.get(f"{namespaces.PATH}/default", retry_seconds=1, seconds=10)
            except ApiError as error:
                if error.is_transient or error.status == 401:
                    failing_since = failing_since or asked
                    if time.monotonic() - failing_since >= LOST_AFTER_SECONDS:
                        return f"the cluster went away: for {format_duration(LOST_AFTER_SECONDS)}, {error}"
                    continue
            failing_since = None
            if failure := context.monitor.failure:
                return f"cannot follow the cluster's capacity: {failure}"
            if asked - last_heartbeat >= namespaces.HEARTBEAT_SECONDS:
                last_heartbeat = asked
                self._renew_heartbeats(api)
        return ""

    def _renew_heartbeats(self, api: Api) -> None:
        for lease in self._leases:
            if (lease.is_kept or not lease.is_released) and not self._closing.is_set():
                try:
                    namespaces.mark_alive(api, lease.namespace)
                except ApiError as error:
                    if error.status == 403 and not self._lacks_heartbeat:
                        self._lacks_heartbeat = True
                        self._warn(f"`cluster clean` on another machine may take this run for dead: {error}.")

    def _leave(self, context: LeaseContext) -> None:
        leases = self._leases
        for lease in leases:
            lease.release(keep=False)
        kept = [lease.namespace for lease in leases if lease.is_kept]
        if self._kind and self._kind.will_delete:
            if kept:
                self._warn(
                    "The kept namespaces go with the Kind cluster. Add --keep-cluster to look into them."
                )
            self._hurried.set()  # still deleted, since the cluster stays if another run has joined it
            self._wait([lease.cleaned_up for lease in leases], 2)
        else:
            if leases and not context.why_lost:
                self._await_namespaces(context.api, leases, kept)
            if left := [lease for lease in leases if lease.may_be_left and not lease.is_kept]:
                names = ", ".join(lease.namespace for lease in left)
                why = left[0].deletion_error or context.why_lost or "the API server did not answer in time"
                self._warn(f"Could not delete namespace {names}: {why}. Run: nbharness cluster clean")
        context.ended.set()
        context.monitor.stop()
        context.api.close()

    def _await_namespaces(self, api: Api, leases: list[Lease], kept: list[str]) -> None:
        lingering: list[Json] = []
        is_over = self._after(namespaces.DELETION_SECONDS)

        def wait() -> None:
            for name in kept:
                namespaces.mark_ended(api, name)
            while not is_over():
                is_cleaned_up = all(lease.cleaned_up.is_set() for lease in leases)
                listed = namespaces.ours(
                    api, self._run_id, retry_seconds=namespaces.DELETION_SECONDS, seconds=10
                )
                lingering[:] = filter(is_leaving, listed)
                if is_cleaned_up and not lingering:
                    return
                time.sleep(0.2)

        with contextlib.suppress(ApiError):
            run_together([wait], is_over)
            if not self._hurried.is_set():  # else there was no time, and they go by themselves
                for namespace in lingering:
                    self._warn(namespaces.why_stuck(namespace))

    def _after(self, seconds: float) -> Callable[[], bool]:
        deadline = time.monotonic() + seconds
        return lambda: time.monotonic() > min(deadline, self._close_by)

    def _wait(self, events: list[threading.Event], seconds: float) -> None:
        is_over = self._after(seconds)
        while not all(event.is_set() for event in events) and not is_over():
            time.sleep(0.02)

    def _say(self, message: str) -> None:
        self._notify(ClusterProgressed(message))

    def _warn(self, message: str) -> None:
        self._notify(RunWarned(self._masker.mask(message)))
