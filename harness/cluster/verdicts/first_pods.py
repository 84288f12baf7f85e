"""A server is judged by its pods. Its controller may make those only after the last cell, or never."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from harness.cluster.client.api import Api
from harness.cluster.context import LeaseOwner
from harness.cluster.errors import ApiError
from harness.cluster.objects import Json, conditions, is_being_deleted, status_of
from harness.cluster.verdicts.tracking import is_judged_by_owner
from harness.model.records import Status
from harness.model.verdict import Verdict
from harness.text import one_line
from harness.units import format_duration

_SERVERS = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")  # an owner before what it makes
LONGEST_PAUSE_SECONDS = 2.0


class FirstPods:
    """A server that Kueue holds back needs no exception: it has its pods, behind a scheduling gate."""

    def __init__(
        self, api: Api, namespace: str, is_new: Callable[[Json], bool], stopped: threading.Event
    ) -> None:
        self._api, self._namespace, self._is_new, self._stopped = api, namespace, is_new, stopped

    def wait(self, owner: LeaseOwner, limit: float, has_unfinished: Callable[[], object]) -> Verdict | None:
        """Return None once each server has a pod, or when stopped.

        The limit does not run while other work of ours is unfinished, since that may hold the quota.
        """
        since, pause = time.monotonic(), 0.1
        while found := next(self._without_pods(), None):
            if owner.ending:
                is_timeout = owner.ending.status is Status.TIMEOUT
                return self._failure(*found, "within the timeout") if is_timeout else owner.ending
            if owner.is_crowded_out or has_unfinished():
                since = time.monotonic()
            elif time.monotonic() - since >= limit:
                return self._failure(*found, f"in {format_duration(limit)}")
            if self._stopped.wait(pause):
                break
            pause = min(pause * 1.5, LONGEST_PAUSE_SECONDS)
        return None

    def _without_pods(self) -> Iterator[tuple[str, Json]]:
        judged: set[tuple[str, str]] = set()
        for kind in _SERVERS:
            path = f"/apis/apps/v1/namespaces/{self._namespace}/{kind.lower()}s"
            try:
                items = self._api.items(path, stopped=self._stopped)
            except ApiError as error:
                if error.status != 403:  # else what it owns is judged in its place
                    raise
                continue
            for item in items:
                if self._is_new(item) and _lacks_pods(kind, item) and not is_judged_by_owner(item, judged):
                    yield kind, item
            judged.add(("apps", kind))

    def _failure(self, kind: str, item: Json, when: str) -> Verdict:
        said = self._refusal(item).removeprefix("(combined from similar events): ")
        cause = one_line(self._api.masker.mask(said), 500) or "the cluster gives no cause"
        return Verdict(Status.FAILED, f"{kind} {item['metadata']['name']} got no pod {when}: {cause}")

    def _refusal(self, item: Json) -> str:
        """A Deployment or ReplicaSet has it in a condition, and the others only in an event."""
        status = status_of(item)
        said = conditions(status, "True").get("ReplicaFailure") or conditions(status, "False").get(
            "Progressing"
        )
        if not said:
            query = {"fieldSelector": f"involvedObject.uid={item['metadata']['uid']},reason=FailedCreate"}
            with contextlib.suppress(ApiError):  # it fails all the same
                path = f"/api/v1/namespaces/{self._namespace}/events"
                events = self._api.items(path, query=query, stopped=self._stopped)
                said = max(events, key=lambda event: event.get("lastTimestamp") or "", default=None)
        return str((said or {}).get("message", ""))


def _lacks_pods(kind: str, item: Json) -> bool:
    spec, status = item["spec"], status_of(item)
    if is_being_deleted(item) or spec.get("paused"):
        return False
    if kind == "DaemonSet":  # it may be meant for nodes that this cluster lacks
        is_wanted = status.get("desiredNumberScheduled") or not status.get("observedGeneration")
        return bool(is_wanted) and not status.get("currentNumberScheduled")
    return bool(spec.get("replicas", 1)) and not status.get("replicas")
