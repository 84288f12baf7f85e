"""Where attempts run: on this machine's agent, or on another that Ray chose."""

import contextlib
import os
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from harness.execution.job import WorkerConfig
from harness.execution.ray.messages import Placement, RayMachines, RaySettings, ray_environment
from harness.execution.workers.rpc import Call, Peer, Stop, WorkerLost
from harness.model.capacity import Resources

MOST_RAY_STARTS = 4
NOTABLE_DELAY = 3.0


@dataclass(frozen=True)
class Slot:
    machine: str
    gpu_ids: list[str]
    call: Callable[..., Call]  # as Peer.call, on that machine's agent
    lost: Stop  # set when Ray no longer holds the place for us
    holding: Call | None = None
    is_remote: bool = False

    def raise_if_lost(self) -> None:
        if self.holding and self.lost.is_set():
            self.holding.result()


class Workers:
    def __init__(self, config: WorkerConfig) -> None:
        self._config = config
        self._lock = threading.Lock()
        self._closed = False
        self._agent = self._start_agent()
        self._ray: Peer | None = None
        self._ray_starts = 0

    def use_ray(
        self,
        settings: RaySettings,
        on_machines: Callable[[RayMachines], None],
        on_failure: Callable[[str], None],
    ) -> None:
        self._settings, self._on_machines, self._on_failure = settings, on_machines, on_failure
        self._live_ray()

    def call_here(self, function: str, *arguments: object, on_progress: Callable[[Any], object] = id) -> Call:
        with self._lock:
            if not (self._agent.is_alive or self._closed):
                self._agent = self._start_agent()
        return self._agent.call(function, *arguments, on_progress=on_progress)

    @contextlib.contextmanager
    def place(
        self, need: Resources, here_only: bool, stop: Stop, on_delay: Callable[[], None]
    ) -> Iterator[Slot | None]:
        """Wait for Ray to reserve what a kernel needs. None if `stop` came first."""
        lost = Stop()
        if not self._ray:
            yield Slot(socket.gethostname(), [], self.call_here, lost)
            return
        ray = self._live_ray()
        placed: Future[Placement] = Future()
        answered = threading.Event()
        holding = ray.call("hold", need, here_only, on_progress=placed.set_result)
        holding.future.add_done_callback(lambda _: lost.set())
        placed.add_done_callback(lambda _: answered.set())
        try:
            with stop.calling(answered.set), lost.calling(answered.set):
                if not answered.wait(NOTABLE_DELAY):
                    on_delay()
                    answered.wait()
            if stop.is_set():
                yield None
                return
            if not placed.done():
                holding.result()
                raise WorkerLost("Ray gave it no place")
            placement = placed.result()

            def call_there(function: str, *arguments: object, **callbacks: Any) -> Call:
                return ray.call("relay", placement.remote_node, function, arguments, **callbacks)

            call = call_there if placement.remote_node else self.call_here
            yield Slot(placement.machine, placement.gpu_ids, call, lost, holding, bool(placement.remote_node))
        finally:
            holding.stop()

    def abandon(self) -> None:
        """End every call now, and accept no more."""
        self._closed = True
        self._agent.kill()
        if self._ray:
            self._ray.hang_up()
            self._ray.lose_calls("there was no time left")

    def hang_up(self) -> None:
        with self._lock:
            self._closed = True
        for helper in filter(None, (self._agent, self._ray)):
            helper.hang_up()

    def close(self, seconds: float) -> None:
        self.hang_up()
        for helper in filter(None, (self._agent, self._ray)):
            helper.close(seconds)

    def _start_agent(self) -> Peer:
        return Peer("its agent", "harness.execution.workers.agent", self._config, self._config.scratch)

    def _live_ray(self) -> Peer:
        with self._lock:
            if self._ray and (self._ray.is_alive or self._closed or self._ray_starts >= MOST_RAY_STARTS):
                return self._ray
            self._ray_starts += 1
            env = ray_environment(os.environ, self._settings)
            settings = (self._settings, self._config)
            self._ray = Peer("Ray", "harness.execution.ray.host", settings, self._config.scratch, env)
            watching = self._ray.call("watch_machines", on_progress=self._on_machines)
        watching.future.add_done_callback(self._ray_ended)
        return self._ray

    def _ray_ended(self, watching: "Future[None]") -> None:
        error = watching.exception()
        if self._closed:
            return
        if isinstance(error, WorkerLost) and self._ray_starts < MOST_RAY_STARTS:
            self._live_ray()
        else:
            self._on_failure(str(error))
