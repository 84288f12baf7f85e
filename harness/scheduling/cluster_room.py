"""What the cluster has room for, given what runs there and what was promised."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from harness.model.capacity import Amounts, AttemptKey, ClusterCapacity, PodRequest
from harness.scheduling.amounts import TOLERANCE, add, lacking, phrase, phrases, total
from harness.scheduling.placement import (
    Node,
    as_pod,
    can_be_packed,
    copies,
    fit_however_placed,
    largest_first,
    place,
)

HOST_RESOURCES = ("cpus", "memory")
Pods = Sequence[Amounts]


@dataclass(frozen=True)
class Shortfall:
    resource: str | None  # None where only the arrangement is at fault
    reason: str


class Space:
    """The nodes less some pods that are not ours, and so the most that ours can take."""

    def __init__(self, capacity: ClusterCapacity, cap: Amounts, taken: Iterable[PodRequest]) -> None:
        self.nodes = [
            Node(node.name, {"pods": math.inf, **node.allocatable}, node.gpu_pods_only)
            for node in capacity.nodes
        ]
        self.host: dict[str, float] = {}
        if capacity.shares_host and self.nodes:
            self.host = {name: max(node.free.get(name, 0) for node in self.nodes) for name in HOST_RESOURCES}
        self.host_cpus = self.host.get("cpus", 0)  # before any pod
        self.taken = self._take(taken)
        self._cap = cap
        self.ceiling = total({name: max(free, 0) for name, free in node.free.items()} for node in self.nodes)
        for limits in (cap, self.host):
            self.ceiling |= {name: min(limits[name], self.ceiling.get(name, 0)) for name in limits}

    def _take(self, pods: Iterable[PodRequest]) -> list[PodRequest]:
        """Return those that take room. One that is pending and fits nowhere takes none."""
        by_name = {node.name: node for node in self.nodes}
        taken = []
        for pod in sorted(pods, key=lambda pod: pod.node is None):
            requests = as_pod(pod.requests)
            if pod.node in by_name:
                add(by_name[pod.node].free, requests, -1)
            elif not (self.host if pod.node else place(requests, self.nodes)):
                continue
            self.host = {name: max(free - requests.get(name, 0), 0) for name, free in self.host.items()}
            taken.append(pod)
        return taken

    def shortfall(self, pods: Pods) -> Shortfall | None:
        """Say why the pods don't fit even with no other pod of ours, with need and capacity."""
        if pods and not self.nodes:
            return Shortfall(None, "its pods need a node, but the cluster has no usable one")
        need = total(pods)
        if name := lacking(need, self.ceiling):
            room = self.ceiling.get(name, 0)
            owner = "the host of the cluster has" if room == self.host.get(name) else "the cluster has"
            owner = "the cluster is capped at" if room == self._cap.get(name) else owner
            return Shortfall(
                name, f"its pods need {phrase(name, need[name])}, but {owner} {phrase(name, room)}"
            )
        if can_be_packed(pods, self.nodes):
            return None
        for pod in pods:
            usable = [node.free for node in self.nodes if node.tolerates(pod)]
            largest = {name: max([0, *(free.get(name, 0) for free in usable)]) for name in pod}
            if name := lacking(pod, largest):
                asked, room = phrase(name, pod[name]), largest[name]
                return Shortfall(name, f"a pod needs {asked}, but the largest node has {phrase(name, room)}")
        nodes = copies(self.nodes)
        placed = sum(place(pod, nodes) for pod in largest_first(pods))
        return Shortfall(
            None, f"it needs {len(pods)} pods of {phrases(pods[0])}, but the nodes hold {placed}"
        )

    def shrunk(self, pods: Pods) -> Pods:
        """Return as much of these measured pods as fits."""
        nodes, left = copies(self.nodes), dict(self.ceiling)
        kept: list[Amounts] = []
        for pod in largest_first(pods):
            parts = [
                as_pod({name: min(pod[name], node.free.get(name, 0), left.get(name, 0)) for name in pod})
                for node in nodes
                if node.tolerates(pod)
            ]
            for part in largest_first(parts)[:1]:
                if not self.shortfall([*kept, part]):
                    place(part, nodes)
                    add(left, part, -1)
                    kept.append(part)
        return kept


@dataclass(frozen=True)
class _Holding:
    """The greater of an attempt's promise and its real pods."""

    promise: Pods
    placed: Sequence[tuple[str, Amounts]]
    unplaced: Pods
    total: Amounts


class ClusterRoom:
    def __init__(self, cap: Amounts) -> None:
        self._cap = cap
        self._capacity = ClusterCapacity(())
        self._not_ours: object = None
        self._holdings: dict[AttemptKey, _Holding] = {}
        self.observed = False
        self.held: dict[str, float] = {}  # by all our attempts; always this same dict
        self.empty = Space(self._capacity, cap, ())  # less the pods that never leave
        self.idle = self.empty  # less other people's too

    def overload(self) -> str | None:
        """Return what pods of unknown size have to wait for, if ours already ask for too much."""
        if self._capacity.ours_unschedulable and self._holdings:
            return "an unschedulable pod of this run to find a node"
        # Kubernetes knows nothing of these limits, so passing them makes no pod unschedulable.
        limits = {name: self.idle.ceiling[name] for name in (*self._cap, *self.idle.host)}
        name = lacking({name: self.held.get(name, 0) for name in limits}, limits)
        return name and f"this run's pods to take no more than {phrase(name, limits[name])}"

    def observe(self, capacity: ClusterCapacity) -> bool:
        """Return whether anything but our running attempts' pods has changed."""
        self._capacity, self.observed = capacity, True
        left_over = [
            pod for key, pods in capacity.our_pods.items() if key not in self._holdings for pod in pods
        ]
        others = [*capacity.other_pods, *left_over]
        not_ours = (capacity.nodes, capacity.shares_host, capacity.system_pods, others)
        changed, self._not_ours = not_ours != self._not_ours, not_ours
        if changed:
            self.empty = Space(capacity, self._cap, capacity.system_pods)
            self.idle = Space(capacity, self._cap, [*capacity.system_pods, *others])
        self._holdings = {key: self._holding(key, held.promise) for key, held in self._holdings.items()}
        self.held.clear()
        self.held |= total(holding.total for holding in self._holdings.values())
        return changed

    def promise(self, key: AttemptKey, pods: Pods) -> None:
        self._holdings[key] = self._holding(key, pods)
        add(self.held, self._holdings[key].total)

    def release(self, key: AttemptKey) -> None:
        if holding := self._holdings.pop(key, None):
            add(self.held, holding.total, -1)

    def held_by(self, key: AttemptKey) -> Amounts:
        return self._holdings[key].total if key in self._holdings else {}

    def others_holding(self, resource: str | None) -> list[str]:
        """Name other people's pods, those with the most of the resource first."""
        system = {pod.name for pod in self._capacity.system_pods}
        sizes = {pod.name: as_pod(pod.requests) for pod in self.idle.taken if pod.name not in system}
        names = [name for name, size in sizes.items() if resource is None or resource in size]
        return sorted(names, key=lambda name: (-sizes[name].get(resource or "cpus", 0), name))

    def can_arrange(self, pods: Pods, without: Collection[AttemptKey] = ()) -> bool:
        """Whether pods that fit `idle`, and fit in sum, are also sure to find nodes."""
        if not pods or len(self.idle.nodes) == 1:
            return True
        holdings = [
            holding for key, holding in self._holdings.items() if holding.total and key not in without
        ]
        if not holdings:
            return True
        nodes = {node.name: node for node in copies(self.idle.nodes)}
        for name, pod in (placed for holding in holdings for placed in holding.placed):
            if name in nodes:
                add(nodes[name].free, pod, -1)
        # A pod that has no node to go to as it is can't lose one.
        unplaced = [
            pod
            for holding in holdings
            for pod in holding.unplaced
            if any(node.accepts(pod) for node in nodes.values())
        ]
        return fit_however_placed([*unplaced, *pods], list(nodes.values()))

    def _holding(self, key: AttemptKey, promise: Pods) -> _Holding:
        real = [(pod.node, as_pod(pod.requests)) for pod in self._capacity.our_pods.get(key, ())]
        placed = [(node, pod) for node, pod in real if node]
        # A pod that no node could ever hold takes nothing from anyone.
        pending = [pod for node, pod in real if not node and any(n.accepts(pod) for n in self.empty.nodes)]
        present = [*(pod for _, pod in placed), *pending]
        to_come = _still_to_come(promise, present)
        return _Holding(promise, placed, [*pending, *to_come], total([*present, *to_come]))


def _still_to_come(promise: Pods, present: Pods) -> Pods:
    """Return the promised pods less those present; what matches none exactly is taken off the rest."""
    waiting = list(promise)
    unmatched: dict[str, float] = {}
    for pod in present:
        if pod in waiting:
            waiting.remove(pod)
        else:
            add(unmatched, pod)
    if not unmatched:
        return waiting
    to_come = []
    for pod in waiting:
        covered = {name: min(amount, unmatched.get(name, 0)) for name, amount in pod.items()}
        add(unmatched, covered, -1)
        if rest := {name: pod[name] - part for name, part in covered.items() if pod[name] - part > TOLERANCE}:
            to_come.append(rest)
    return to_come
