"""Looks at an attempt's pods while it runs: shows them live, and ends it when they are stuck."""

import contextlib
import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass

from harness import threads
from harness.cluster import pods
from harness.cluster.client.discovery import Resource, discover, namespaced_kinds
from harness.cluster.context import ClusterContext, LeaseOwner
from harness.cluster.errors import ApiError
from harness.cluster.lineage import Identity, identity_of
from harness.cluster.objects import Json, is_being_deleted, is_suspended, owners_of, status_of
from harness.cluster.queues import Queued
from harness.cluster.verdicts.obstacles import (
    Obstacle,
    ObstacleType,
    find_obstacles,
    never_admitted,
    same_crashes,
)
from harness.cluster.verdicts.rules import outcome
from harness.model.diagnostics import EventRecord
from harness.model.events import PodsChanged, PodTroubled
from harness.model.plan import Notebook
from harness.model.records import Status
from harness.model.verdict import Verdict
from harness.text import one_line
from harness.units import format_duration

log = logging.getLogger(__name__)

DEFAULT_STUCK_SECONDS = 180.0
TICK_SECONDS = 0.5
SAY_AFTER_SECONDS = 2.0  # most pods that find no node or volume at first have one by then
ASK_AGAIN_SECONDS = 5.0  # whose pod it is
QUEUE_SECONDS = 3.0  # a queue that is applied along with its job may come a moment after it
NEW_KINDS_SECONDS = 3.0
MOST_TROUBLES = 20
MOST_OWNERS = 20
_INTERMITTENT = (ObstacleType.CONTAINER, ObstacleType.CRASH_LOOP)  # between tries, the pod looks well
_NOT_FROM_CROWDING = (ObstacleType.CONTAINER, ObstacleType.NEVER_ADMITTED)


def pods_summary(own: Iterable[Json]) -> str:
    """Return "2/3 running, 1 ImagePullBackOff", or nothing without pods."""
    states = Counter(map(pods.summary, own))
    running = f"{states['Running']}/{states.total()} running"
    others = [f"{count} {state}" for state, count in sorted(states.items()) if state != "Running"]
    return ", ".join([running, *others]) if states else ""


def _pods_of(obstacle: Obstacle, own: list[Json]) -> list[Identity]:
    """The pod that is stuck, or the pods of the object that is."""

    def is_meant(pod: Json) -> bool:
        makers = [(maker["kind"], maker["name"]) for maker in owners_of(pod)]
        return (obstacle.kind, obstacle.name) in [("Pod", pod["metadata"]["name"]), *makers]

    return [identity_of("Pod", pod) for pod in own if is_meant(pod)]


@dataclass
class _Clock:
    since: float
    last_seen: float
    ask_at: float = 0


class Watchdog:
    """From `start` to `stop`, a thread of its own looks twice a second at what `on_pod` has been told.

    Each obstacle has a clock. A crash loop comes and goes, so its clock is forgotten only when the pod
    has been free of it for a whole `stuck_timeout`. When a clock runs out, the watchdog asks the server
    whose pod it is, and ends the attempt if `stuck_timeout` covers it.
    """

    def __init__(
        self,
        context: ClusterContext,
        notebook: Notebook,
        namespace: str,
        owner: LeaseOwner,
        is_new: Callable[[Json], bool],
    ) -> None:
        self.warnings: list[str] = []
        self.culprits: list[Identity] = []  # what it first ended the attempt for
        self._context, self._follows_queues = context, False
        self._api, self._monitor = context.api, context.monitor
        self._name, self._namespace = notebook.name, namespace
        self._owner, self._is_new = owner, is_new
        stated = notebook.workload.stuck_timeout if notebook.workload else None
        self._covers_all, self.timeout = stated is not None, stated or DEFAULT_STUCK_SECONDS
        self._stopped = threading.Event()
        self._lock = threading.Lock()
        self._pods: dict[str, Json] = {}
        self._changed: dict[str, float] = {}  # when its containers did; by name, on the server's clock
        self._said: set[Hashable] = set()
        self._clocks: dict[tuple[ObstacleType, str, str], _Clock] = {}
        self._resources: list[Resource] = []

    def start(
        self,
        events: Callable[[], list[EventRecord]],
        awaited: Callable[[], set[str]],
        repeated: Callable[[Json], str],
    ) -> None:
        """`awaited` gives the uids of the `must_complete` objects that have yet to end.

        `repeated` gives the exception with which a pod keeps crashing, if there is one.
        """
        self._repeated = repeated
        threads.start(f"pods of {self._name}", lambda: self._watch(events, awaited))

    def stop(self) -> None:
        self._stopped.set()

    def end(self, verdict: Verdict, culprits: list[Identity]) -> None:
        """Once it is stopped, the attempt has its verdict, and its teardown must not be cut short."""
        if not self._stopped.is_set():
            log.info("%s ends early: %s", self._name, verdict.reason)
            self.culprits = self.culprits or culprits
            self._owner.end(verdict)

    def on_pod(self, pod: Json, is_deleted: bool) -> None:
        uid, name = pod["metadata"]["uid"], pod["metadata"]["name"]
        with self._lock:
            if is_deleted:
                self._pods.pop(uid, None)
                self._changed.pop(name, None)
                return
            before, self._pods[uid] = self._pods.get(uid), pod
            if not before or [*pods.containers(before)] != [*pods.containers(pod)]:
                self._changed[name] = self._api.server_time()
        problem = None if is_being_deleted(pod) else pods.problem(pod)
        if problem and problem.trouble is not pods.Trouble.UNSCHEDULABLE:
            self.say(f"pod {name} {problem.text}", (uid, problem.trouble))

    def say(self, message: str, topic: Hashable = None) -> None:
        """Tell of trouble, once for each topic."""
        with self._lock:
            if (topic or message) in self._said or len(self._said) > MOST_TROUBLES or self._stopped.is_set():
                return
            self._said.add(topic or message)
            if len(self._said) > MOST_TROUBLES:
                message = "more pods are in trouble. Its page will list them"
        self._owner.publish(PodTroubled(self._name, self._shown(message)))

    def _shown(self, text: str) -> str:
        return one_line(self._api.masker.mask(text), 500)

    def _watch(self, events: Callable[[], list[EventRecord]], awaited: Callable[[], set[str]]) -> None:
        shown = ""
        while not self._stopped.wait(TICK_SECONDS):
            with self._lock:
                own = list(self._pods.values())
            if (summary := pods_summary(own)) != shown:
                shown = summary
                self._owner.publish(PodsChanged(self._name, self._shown(summary)))
            obstacles = [
                *find_obstacles(own, events(), self._monitor.latest, self._changed),
                *same_crashes(own, self._repeated),
                *never_admitted(self._queued()),
            ]
            for obstacle in self._overdue(obstacles):
                if not self._owner.ending and self._is_covered(obstacle, own, awaited()):
                    how_long = "good" if obstacle.is_permanent else format_duration(self.timeout)
                    reason = self._shown(f"stuck for {how_long} ({obstacle.state}): {obstacle}")
                    self.end(Verdict(Status.FAILED, reason), _pods_of(obstacle, own))
                    break

    def _queued(self) -> list[Queued]:
        """Its Workloads. The notebook may be the one to install Kueue."""
        queues = self._monitor.queues
        if not self._follows_queues:
            with contextlib.suppress(ApiError):  # it is tried again
                served = self._context.kinds(NEW_KINDS_SECONDS, self._stopped)
                self._follows_queues = queues.follow(served, self._namespace, self._stopped)
            if queues.is_denied(self._namespace):
                self._context.warn_once(
                    "Time in Kueue's queues counts towards `timeout`, since its workloads may not be watched."
                )
        return [
            one for one in queues.workloads() if one.namespace == self._namespace and self._is_new(one.item)
        ]

    def _overdue(self, obstacles: Iterable[Obstacle]) -> Iterator[Obstacle]:
        now, is_crowded_out = time.monotonic(), self._owner.is_crowded_out
        present = {obstacle.key: obstacle for obstacle in sorted(obstacles, key=lambda o: o.is_permanent)}
        if is_crowded_out:  # also its placed pods may crash for want of their peers
            present = {key: one for key, one in present.items() if one.type in _NOT_FROM_CROWDING}
        self._clocks = {
            key: clock
            for key, clock in self._clocks.items()
            if key in present
            or (key[0] in _INTERMITTENT and not is_crowded_out and now - clock.last_seen < self.timeout)
        }
        for key, obstacle in sorted(present.items(), key=lambda pair: pair[1].type.value):
            clock = self._clocks.setdefault(key, _Clock(now, now))
            clock.last_seen, age = now, now - clock.since
            if obstacle.type not in _INTERMITTENT and age >= min(SAY_AFTER_SECONDS, self.timeout):
                self.say(str(obstacle), key)
            is_sure = obstacle.is_permanent and (
                obstacle.type is not ObstacleType.NEVER_ADMITTED or age >= QUEUE_SECONDS
            )
            is_overdue = age >= self.timeout or (is_sure and self.timeout != math.inf)
            if is_overdue and now >= clock.ask_at:
                clock.ask_at = now + ASK_AGAIN_SECONDS
                yield obstacle

    def _is_covered(self, obstacle: Obstacle, own: list[Json], awaited: set[str]) -> bool:
        if not (awaited or self._covers_all):
            return False
        is_awaited = False
        try:
            found: list[tuple[Resource | None, Json]] = [
                (None, pod) for pod in own if ("Pod", pod["metadata"]["name"]) == obstacle.key[1:]
            ]
            line = found or self._fetch(obstacle.kind, obstacle.name)
            for resource, item in line:  # it grows, from the pod up to what the notebook made
                has_ended = resource and outcome(status_of(item), resource.group, resource.kind)[0]
                is_paused = is_suspended(item) and obstacle.type is not ObstacleType.NEVER_ADMITTED
                if has_ended or is_paused or is_being_deleted(item) or not self._is_new(item):
                    return False
                makers = owners_of(item)
                is_awaited |= bool(awaited & {item["metadata"]["uid"], *(maker["uid"] for maker in makers)})
                for maker in makers[: max(MOST_OWNERS - len(line), 0)]:
                    line += self._fetch(maker["kind"], maker["name"], maker["uid"])
            return bool(line) and (is_awaited or self._covers_all)
        except ApiError as error:
            log.warning("cannot tell what %s %s belongs to: %s", obstacle.kind, obstacle.name, error)
            if error.is_transient:
                return False
            if not (is_awaited or self._covers_all or self.warnings):
                self.warnings.append(f"stuck_timeout could not tell which pods are of must_complete: {error}")
            return is_awaited or self._covers_all

    def _fetch(self, kind: str, name: str, uid: str = "") -> list[tuple[Resource | None, Json]]:
        """By listing, which is the permission that diagnostics need anyway."""
        options = {"retry_seconds": 1, "seconds": 10, "stopped": self._stopped}
        if not any(resource.kind == kind for resource in self._resources):
            self._resources = namespaced_kinds(discover(self._api, **options))
        query = {"fieldSelector": f"metadata.name={name}"}
        for resource in (one for one in self._resources if one.kind == kind):
            for item in self._api.items(resource.path(self._namespace), query=query, **options):
                if uid in ("", item["metadata"]["uid"]):
                    return [(resource, item)]
        return []
