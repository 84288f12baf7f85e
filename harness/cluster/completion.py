"""`workload.must_complete`: whether the notebook's Jobs, Pods and custom resources ended well."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from harness.cluster.client.api import Api
from harness.cluster.client.discovery import Resource, discover, find_resource
from harness.cluster.client.kubeconfig import Json
from harness.cluster.client.watch import Watch
from harness.cluster.errors import AccessDenied, ApiError
from harness.cluster.parallel import run_together
from harness.cluster.pods import is_leaving
from harness.errors import did_you_mean
from harness.model.records import Status
from harness.model.verdict import Verdict
from harness.text import one_line, some_of

_GOOD = ("Complete", "Completed", "Succeeded")


STOPPED = Verdict(Status.CANCELLED, "stopped while waiting for must_complete")


def outcome(status: Json) -> tuple[Status | None, str]:
    """Return PASSED, FAILED with why, or None while it has not ended."""
    conditions = status.get("conditions")
    holding = {
        str(condition.get("type")): condition
        for condition in (conditions if isinstance(conditions, list) else [])
        if isinstance(condition, dict) and str(condition.get("status")) == "True"
    }
    state = status["state"] if isinstance(status.get("state"), dict) else status  # as Volcano has it
    if "Failed" in holding or state.get("phase") == "Failed":
        failure = holding.get("Failed", state)
        return Status.FAILED, ": ".join(
            str(failure[key]) for key in ("reason", "message") if failure.get(key)
        )
    return (Status.PASSED if holding.keys() & _GOOD or state.get("phase") in _GOOD else None), ""


def status_of(item: Json) -> Json:
    status = item.get("status")
    return status if isinstance(status, dict) else {}


@dataclass(frozen=True)
class _Tracked:
    name: str  # Kind name
    status: Status | None
    why: str
    is_deleted: bool


class Completion:
    """Watches from the start, so that a Job which fails and is then cleaned up still counts."""

    def __init__(self, api: Api, namespace: str, entries: Sequence[str]) -> None:
        self._api, self._namespace, self._entries = api, namespace, entries
        self._changed = threading.Condition()
        self._watches: dict[str, Watch] = {}
        self._tracked: dict[str, _Tracked] = {}
        self._seen: set[str] = set()

    def watch(self, stopped: threading.Event) -> list[str]:
        """Start on each entry that the cluster serves by now; return what is wrong with the others."""
        pending = [entry for entry in self._entries if entry not in self._watches]
        served = discover(self._api, stopped=stopped) if pending else []
        resources = [resource for resource in served if resource.is_namespaced and resource.can_watch]
        mistakes = []
        for entry in dict.fromkeys(pending):
            name = entry.partition("/")[0]
            if resource := find_resource(resources, name):
                watch = Watch(
                    self._api, resource.path(self._namespace), partial(self._on_change, entry, resource)
                )
                self._watches[entry] = watch
                watch.start(stopped)
            else:
                advice = did_you_mean(name, [r.plural for r in resources]) or " Is its CRD installed?"
                mistakes.append(f'must_complete: the cluster has no namespaced resource "{name}".{advice}')
        return mistakes

    def stop(self) -> None:
        for watch in list(self._watches.values()):
            watch.stop()

    def wait(
        self, ending: Callable[[], Verdict | None], stopped: threading.Event, why_lost: Callable[[], str]
    ) -> Verdict:
        try:
            if mistakes := self.watch(stopped):
                return Verdict(Status.FAILED, mistakes[0])
            if not run_together([watch.catch_up for watch in self._watches.values()], stopped.is_set):
                return STOPPED  # what was tracked so far may lack a failure
        except ApiError as error:
            return Verdict(Status.CANCELLED if stopped.is_set() else Status.ERROR, f"must_complete: {error}")
        with self._changed:
            dropped = {
                uid: each for uid, each in self._tracked.items() if each.is_deleted and not each.status
            }
            warnings = [
                *(f"must_complete: the notebook made no {e}" for e in self._entries if e not in self._seen),
                *(f"must_complete: {each.name} was deleted before it completed" for each in dropped.values()),
            ]
            while True:
                awaited = [each for uid, each in self._tracked.items() if uid not in dropped]
                if verdict := self._judge(awaited, ending(), stopped, why_lost()):
                    return replace(verdict, warnings=tuple(warnings))
                self._changed.wait(0.2)

    def _judge(
        self, awaited: list[_Tracked], ending: Verdict | None, stopped: threading.Event, lost: str
    ) -> Verdict | None:
        for each in awaited:
            if each.status is Status.FAILED:
                return Verdict(Status.FAILED, f"{each.name} failed: {each.why}".rstrip(": "))
            if each.is_deleted and not each.status:
                return Verdict(Status.FAILED, f"{each.name} was deleted before it completed")
        unfinished = [each.name for each in awaited if not each.status]
        if not unfinished:
            return Verdict(Status.PASSED)
        names = some_of(unfinished)
        if stopped.is_set():
            return Verdict(Status.CANCELLED, f"stopped while waiting for {names}")
        errors = [watch.error for watch in self._watches.values()]
        denial = next((str(e) for e in errors if isinstance(e, AccessDenied) and e.status == 403), "")
        if lost or denial:
            return Verdict(Status.ERROR, lost or f"must_complete: {denial}")
        if ending and ending.status is Status.TIMEOUT:
            return Verdict(Status.TIMEOUT, f"{names} did not complete within the timeout")
        return ending

    def _on_change(self, entry: str, resource: Resource, item: Json, is_deleted: bool) -> None:
        uid, name = item["metadata"]["uid"], item["metadata"]["name"]
        if entry.partition("/")[2] not in ("", name):
            return
        status, why = outcome(status_of(item))
        is_going = is_deleted or is_leaving(item)
        with self._changed:
            before = self._tracked.get(uid)
            if before and is_going and (not status or resource.kind == "Pod"):
                status, why = before.status, before.why  # how a pod ends once it is deleted says nothing
            why = one_line(self._api.masker.mask(why))
            self._tracked[uid] = _Tracked(f"{resource.kind} {name}", status, why, is_going)
            self._seen.add(entry)
            self._changed.notify_all()
