"""Watches the cluster's nodes and pods, and turns them into ClusterCapacity snapshots."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from harness import threads
from harness.cluster import pods
from harness.cluster.client.api import Api
from harness.cluster.client.kubeconfig import Json
from harness.cluster.client.watch import Watch
from harness.cluster.errors import AccessDenied
from harness.model.capacity import AttemptKey, ClusterCapacity, ClusterNode, PodRequest, Resources
from harness.model.records import ClusterFacts

COALESCE_SECONDS = 0.1
_SYSTEM_NAMESPACES = ("kube-system", "local-path-storage")  # the latter is Kind's


@dataclass(frozen=True)
class _Pod:
    namespace: str
    request: PodRequest
    is_system: bool
    is_unschedulable: bool


@dataclass(frozen=True)
class _Owner:
    key: AttemptKey
    on_pod: Callable[[Json, bool], None]


def is_ready(node: Json) -> bool:
    conditions = node.get("status", {}).get("conditions") or []
    return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)


def usable_node(node: Json) -> ClusterNode | None:
    """Return None for a node that an ordinary pod, or one that asks for a GPU, could not use."""
    spec = node.get("spec", {})
    taints = {taint["key"] for taint in spec.get("taints") or [] if taint["effect"] != "PreferNoSchedule"}
    if not is_ready(node) or spec.get("unschedulable") or taints - {pods.GPU}:
        return None
    allocatable = pods.amounts(node["status"].get("allocatable"))
    return ClusterNode(node["metadata"]["name"], allocatable, gpu_pods_only=bool(taints))


class Monitor:
    def __init__(self, api: Api, publish: Callable[[ClusterCapacity], None]) -> None:
        self._api, self._publish = api, publish
        self._lock = threading.Lock()
        self._publishing = threading.Lock()  # so that an older snapshot never follows a newer one
        self._changed = threading.Event()
        self._stopped = threading.Event()
        self._nodes: dict[str, ClusterNode | None] = {}
        self._is_kind = False
        self._pods: dict[str, _Pod] = {}
        self._owners: dict[str, _Owner] = {}
        self._published: ClusterCapacity | None = None
        self._watches = [Watch(api, "/api/v1/nodes", self._on_node), Watch(api, "/api/v1/pods", self._on_pod)]

    def start(self) -> None:
        for watch in self._watches:
            watch.start(self._stopped)

    def start_publishing(self) -> None:
        self.publish_now()
        threads.start("cluster capacity", self._publish_changes)

    def stop(self) -> None:
        self._stopped.set()
        self._changed.set()
        for watch in self._watches:
            watch.stop()

    @property
    def denial(self) -> AccessDenied | None:
        """A missing permission that keeps the snapshots from being true."""
        errors = [watch.error for watch in self._watches]
        return next((e for e in errors if isinstance(e, AccessDenied) and e.status == 403), None)

    def adopt(self, namespace: str, key: AttemptKey, on_pod: Callable[[Json, bool], None]) -> None:
        """Count the namespace's pods as that attempt's, and pass on their every change."""
        with self._lock:
            self._owners[namespace] = _Owner(key, on_pod)

    def disown(self, namespace: str) -> None:
        """Pods that are left become other people's. Returns once a snapshot has said so."""
        with self._lock:
            self._owners.pop(namespace, None)
        self.publish_now()

    def has_pods(self, namespace: str) -> bool:
        with self._lock:
            return any(pod.namespace == namespace for pod in self._pods.values())

    def snapshot(self) -> ClusterCapacity:
        system, others = [], []
        ours: dict[AttemptKey, list[PodRequest]] = {}
        unschedulable = False
        with self._lock:
            nodes = tuple(node for _, node in sorted(self._nodes.items()) if node)
            for pod in self._pods.values():
                if owner := self._owners.get(pod.namespace):
                    ours.setdefault(owner.key, []).append(pod.request)
                    unschedulable |= pod.is_unschedulable
                elif pod.is_system:
                    system.append(pod.request)
                else:
                    others.append(pod.request)
        our_pods = {key: tuple(requests) for key, requests in ours.items()}
        shares_host = self._is_kind and self._api.kubeconfig.is_on_loopback
        return ClusterCapacity(nodes, tuple(system), tuple(others), our_pods, unschedulable, shares_host)

    def facts(self, name: str, version: str, cap: Mapping[str, float]) -> ClusterFacts:
        capacity = self.snapshot()
        offered = {}
        for key in ("cpus", "memory", "gpus"):
            each = [node.allocatable.get(key, 0) for node in capacity.nodes]
            amount = max(each, default=0) if capacity.shares_host and key != "gpus" else sum(each)
            offered[key] = min(amount, cap.get(key, amount))
        with self._lock:
            return ClusterFacts(name, version, sorted(self._nodes), Resources(**offered))

    def publish_now(self) -> None:
        with self._publishing:
            capacity = self.snapshot()
            if capacity != self._published and not self._stopped.is_set():
                self._published = capacity
                self._publish(capacity)

    def _publish_changes(self) -> None:
        while self._changed.wait() and not self._stopped.wait(COALESCE_SECONDS):
            self._changed.clear()
            self.publish_now()
            if self._stopped.is_set():
                return

    def _on_node(self, node: Json, is_deleted: bool) -> None:
        with self._lock:
            if is_deleted:
                self._nodes.pop(node["metadata"]["name"], None)
            else:
                self._nodes[node["metadata"]["name"]] = usable_node(node)
                self._is_kind |= node.get("spec", {}).get("providerID", "").startswith("kind://")
        self._changed.set()

    def _on_pod(self, pod: Json, is_deleted: bool) -> None:
        metadata = pod["metadata"]
        with self._lock:
            owner = self._owners.get(metadata["namespace"])
            if is_deleted or pods.has_ended(pod):
                self._pods.pop(metadata["uid"], None)
            else:
                self._pods[metadata["uid"]] = _slim(pod)
        self._changed.set()
        if owner:
            owner.on_pod(pod, is_deleted)


def _slim(pod: Json) -> _Pod:
    metadata = pod["metadata"]
    namespace = metadata["namespace"]
    owners = {owner["kind"] for owner in metadata.get("ownerReferences") or []}
    return _Pod(
        namespace,
        PodRequest(f"{namespace}/{metadata['name']}", pods.requests(pod), pod["spec"].get("nodeName")),
        is_system=namespace in _SYSTEM_NAMESPACES or bool(owners & {"DaemonSet", "Node"}),
        is_unschedulable=bool(pods.why_unschedulable(pod)) and not pods.is_leaving(pod),
    )
