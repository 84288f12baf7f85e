"""Holds CPUs, memory and GPUs in Ray for a kernel, with no Ray worker unless GPU ids are needed."""

import contextlib
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ray
from ray.util import placement_group, placement_group_table, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from harness.capacity import Resources
from harness.errors import InfrastructureError
from harness.execution.peer import Stop, WorkerLost
from harness.units import format_duration

SMALLEST_SHARE = 0.0001  # Ray's unit; a placement group cannot be empty
SPARE_SECONDS = 0.5
PATIENCE = 30 * 60.0  # while Ray has room for none of our notebooks


@dataclass
class Reservation:
    node: str
    gpu_ids: list[str]
    ended: Any = None  # an ObjectRef that becomes ready if Ray's hold on the GPUs dies


class GpuHolder:
    """Ray gives GPU ids only to a task or an actor."""

    def locate(self) -> tuple[str, list[str]]:
        return ray.get_runtime_context().get_node_id(), [str(gpu) for gpu in ray.get_gpu_ids()]

    def hold(self) -> None:
        threading.Event().wait()


class Reservations:
    """Ray takes up to a second to offer capacity again, so a group is handed on to an equal need."""

    def __init__(self, is_shared: bool) -> None:
        self._is_shared = is_shared
        self._lock = threading.Lock()
        self._spare: dict[Any, tuple[Resources, str, float]] = {}  # by group: its size, node and expiry
        self._held = 0
        self._last_held = time.monotonic()

    @contextlib.contextmanager
    def reserve(self, need: Resources, node: str | None, stop: Stop) -> Iterator[Reservation | None]:
        """None if `stop` came first."""
        with (self._actor if need.gpus else self._group)(need, node, stop) as reservation:
            with self._lock:
                self._held += 1
            try:
                yield reservation
            finally:
                with self._lock:
                    self._held -= 1
                    self._last_held = time.monotonic()

    def drop_spares(self, alive: set[str] | None = None) -> None:
        """All of them; or, given the living nodes, those that are stale."""
        with self._lock:
            for group, (_, node, expiry) in list(self._spare.items()):
                if alive is None or node not in alive or expiry < time.monotonic():
                    del self._spare[group]
                    remove_placement_group(group)

    def _check_patience(self, since: float) -> None:
        if not self._held and time.monotonic() - max(since, self._last_held) > PATIENCE:
            raise InfrastructureError(
                f"Ray had no room for it for {format_duration(PATIENCE)}. See what `ray status` says is in use"
            )

    @contextlib.contextmanager
    def _actor(self, need: Resources, node: str | None, stop: Stop) -> Iterator[Reservation | None]:
        holder: Any = (
            ray.remote(GpuHolder)
            .options(
                num_cpus=max(need.cpus, SMALLEST_SHARE),
                num_gpus=need.gpus,
                memory=int(need.memory) or None,
                scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False) if node else None,
            )
            .remote()
        )
        try:
            located, since = holder.locate.remote(), time.monotonic()
            while not stop.is_set() and not ray.wait([located], timeout=0.1)[0]:
                self.drop_spares()
                self._check_patience(since)
            try:
                reservation = None if stop.is_set() else Reservation(*ray.get(located), holder.hold.remote())
            except ray.exceptions.RayError:
                raise WorkerLost("the Ray worker that held its GPUs died") from None
            yield reservation
        finally:
            ray.kill(holder)

    @contextlib.contextmanager
    def _group(self, need: Resources, node: str | None, stop: Stop) -> Iterator[Reservation | None]:
        found = self._obtain(need, node, stop)
        if not found:
            yield None
            return
        group, holder = found
        try:
            yield Reservation(holder, [])
        except BaseException:
            remove_placement_group(group)
            raise
        with self._lock:
            self._spare[group] = (need, holder, time.monotonic() + SPARE_SECONDS)

    def _take_spare(self, need: Resources, node: str | None) -> tuple[Any, str] | None:
        with self._lock:
            for group, (size, holder, _) in self._spare.items():
                if size == need and node in (None, holder):
                    del self._spare[group]
                    return group, holder
        return None

    def _obtain(self, need: Resources, node: str | None, stop: Stop) -> tuple[Any, str] | None:
        bundle = {
            "CPU": max(need.cpus, SMALLEST_SHARE),
            **({"memory": int(need.memory)} if need.memory else {}),
        }
        selector = [{"ray.io/node-id": node}] if node else None
        group, since, pause = None, time.monotonic(), 0.02
        try:
            while not stop.is_set():
                if spare := self._take_spare(need, node):
                    return spare
                if group is None:
                    group = placement_group([bundle], bundle_label_selector=selector)  # type: ignore[arg-type]
                    ready = group.ready()
                if ray.wait([ready], timeout=pause)[0]:
                    if holder := placement_group_table(group)["bundles_to_node_id"][0]:
                        found, group = (group, holder), None
                        return found
                    stop.wait(pause)  # its node has just died, and Ray is moving it
                if spare := self._take_spare(need, node):
                    return spare
                if not self._is_shared:
                    # Ray tries a refused request again only once a second, but a new one at once.
                    self.drop_spares()
                    remove_placement_group(group)
                    group = None
                pause = min(pause * 1.5, 0.2 if self._is_shared else 2.0)
                self._check_patience(since)
            return None
        finally:
            if group is not None:
                remove_placement_group(group)
