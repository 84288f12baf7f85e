"""Placement groups, which reserve CPUs and memory with no Ray worker.

Ray takes up to a second to offer released capacity again, so a group is handed on to an equal need.
Removing a group while Ray is placing it leaks its resources, so an unwanted order is handed on too.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.util import placement_group, placement_group_table, remove_placement_group

from harness.model.capacity import Resources
from harness.threads import Stop

SMALLEST_SHARE = 0.0001  # Ray's unit; a group cannot be empty
KEEP_PLACED_SECONDS = 0.5
KEEP_ORDERED_SECONDS = 3.0


@dataclass(eq=False)
class Group:
    need: Resources
    pinned_to: str | None
    handle: Any
    ready: Any
    node: str | None = None  # once it is placed
    idle_since: float = field(default_factory=time.monotonic)

    def locate(self, seconds: float) -> str | None:
        if not self.node and ray.wait([self.ready], timeout=seconds)[0]:
            self.node = placement_group_table(self.handle)["bundles_to_node_id"][0] or None
            if not self.node:  # its node has just died, and Ray is moving it
                time.sleep(seconds)
        return self.node


def bundle_of(need: Resources) -> dict[str, float]:
    bundle = {"CPU": max(need.cpus, SMALLEST_SHARE), "memory": int(need.memory), "GPU": need.gpus}
    return {resource: amount for resource, amount in bundle.items() if amount}


class Groups:
    def __init__(self, is_shared: bool) -> None:
        self._is_shared = is_shared
        self._lock = threading.Lock()
        self._idle: list[Group] = []

    def obtain(
        self, need: Resources, node: str | None, stop: Stop, on_delay: Callable[[], None]
    ) -> Group | None:
        """Return a placed group, or None if `stop` came first."""
        ordered = self._take(need, node, placed=True) or self._order(need, node)
        try:
            while not stop.is_set():
                if ordered.locate(0.2 if self._is_shared else 0.05):
                    return ordered
                if spare := self._take(need, node, placed=True):
                    self.hand_on(ordered)
                    return spare
                on_delay()
        except BaseException:
            self.hand_on(ordered)
            raise
        self.hand_on(ordered)
        return None

    def hand_on(self, group: Group) -> None:
        group.idle_since = time.monotonic()
        with self._lock:
            self._idle.append(group)

    def discard(self, group: Group) -> None:
        remove_placement_group(group.handle)

    def tidy(self, placed_seconds: float = KEEP_PLACED_SECONDS) -> None:
        """Give Ray back what has been idle for too long."""
        with self._lock:
            for group in list(self._idle):
                idle_limit = placed_seconds if group.locate(0) else KEEP_ORDERED_SECONDS
                if time.monotonic() - group.idle_since >= idle_limit:
                    self._idle.remove(group)
                    self.discard(group)

    def _take(self, need: Resources, node: str | None, placed: bool) -> Group | None:
        with self._lock:
            for group in self._idle:
                suits = group.need == need and node in (None, group.node or group.pinned_to)
                if suits and (group.node or not placed):
                    self._idle.remove(group)
                    return group
        return None

    def _order(self, need: Resources, node: str | None) -> Group:
        # Ray tries a refused order again only once a second. Our own Ray is about to have room.
        began = time.monotonic()
        while not self._is_shared and time.monotonic() < began + 1 and not _has_room(need):
            time.sleep(0.005)
            if spare := self._take(need, node, placed=True):
                return spare
            self.tidy(placed_seconds=0.02)
        if earlier := self._take(need, node, placed=False):
            return earlier
        selector: Any = [{"ray.io/node-id": node}] if node else None
        handle = placement_group([bundle_of(need)], bundle_label_selector=selector)
        return Group(need, node, handle, handle.ready())


def _has_room(need: Resources) -> bool:
    free = ray.available_resources()
    return all(free.get(resource, 0) + 1e-6 >= amount for resource, amount in bundle_of(need).items())
