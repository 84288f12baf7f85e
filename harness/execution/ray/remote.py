"""Somebody's Ray cluster: joining it, and calling the agents on its other machines."""

import contextlib
import itertools
import os
import queue
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from harness.errors import InfrastructureError
from harness.execution.job import Job, WorkerConfig
from harness.execution.ray import transfer
from harness.execution.ray.messages import RaySettings
from harness.execution.ray.node import FILES, NodeAgent
from harness.execution.workers import rpc
from harness.text import one_line
from harness.version import __version__

DEFAULT_PORTS = {"ray": 10001, "": 6379}


def connect(address: str) -> str | None:
    """Return the id of the node on this machine, if there is one."""
    if address != "auto":
        _check_reachable(address)
    try:
        ray.init(address=address, log_to_driver=False)
    except Exception as error:
        raise InfrastructureError(
            f"--ray-address {address}: {one_line(str(error), 600)} "
            f"The cluster needs this Python and Ray {ray.__version__}."
        ) from None
    return None if address.startswith("ray://") else str(ray.get_runtime_context().get_node_id())


def _check_reachable(address: str) -> None:
    """Ray itself would go on trying for minutes."""
    try:
        url = urlsplit(address if "://" in address else f"//{address}")
        socket.create_connection(
            (url.hostname or "", url.port or DEFAULT_PORTS[url.scheme]), timeout=5
        ).close()
    except (OSError, ValueError, KeyError) as error:
        cause = getattr(error, "strerror", None) or (
            "timed out" if isinstance(error, OSError) else "not an address"
        )
        raise InfrastructureError(
            f"--ray-address {address}: {cause}. Give the head's HOST:PORT or ray://HOST:PORT, or auto."
        ) from None


class RemoteNode:
    def __init__(self, node: str, name: str, settings: RaySettings, config: WorkerConfig) -> None:
        self.is_lost = False
        self._name, self._config = name, config
        self._here = NodeAffinitySchedulingStrategy(node, soft=False)
        self._actor: Any = None
        self._numbers = itertools.count()
        self._inboxes: dict[int, queue.Queue[tuple[str, Any]]] = {}
        self._uploading = threading.Lock()
        self._inputs_sent: set[str] = set()
        self._ready: Future[None] = Future()
        threading.Thread(target=self._serve, args=(settings,), daemon=True).start()

    def wait_until_ready(self) -> None:
        self._ready.result()

    def call(
        self, function: str, arguments: tuple[Any, ...], report: Callable[[object], None], *orders: rpc.Stop
    ) -> object:
        job: Job = arguments[0]
        number = next(self._numbers)
        inbox = self._inboxes[number] = queue.Queue()
        try:
            self._send_inputs(job)
            ray.get(self._actor.start.remote(number, function, arguments))
            with (
                orders[0].calling(lambda: self._actor.order.remote(number, rpc.STOP)),
                orders[1].calling(lambda: self._actor.order.remote(number, rpc.KILL)),
            ):
                while (answer := inbox.get())[0] == rpc.PROGRESS:
                    report(answer[1])
        except ray.exceptions.RayError:
            raise self._lost() from None
        finally:
            del self._inboxes[number]
        if answer[0] == rpc.RAISED:
            raise answer[1]
        return answer[1]

    def close(self) -> None:
        if self._actor and not self.is_lost:
            with contextlib.suppress(ray.exceptions.RayError):
                ray.wait([self._actor.close.remote()], timeout=2)

    def _lost(self) -> rpc.WorkerLost:
        return rpc.WorkerLost(f"its machine {self._name}, or the Ray worker there, died")

    def _send_inputs(self, job: Job) -> None:
        output = self._config.output
        with self._uploading:
            for folder in set(job.inputs.values()) - self._inputs_sent:
                for batch in transfer.in_batches(output, transfer.files_below(output, output / folder)):
                    ray.get(self._actor.store.remote("output", batch))
                self._inputs_sent.add(folder)

    def _serve(self, settings: RaySettings) -> None:
        error: Exception
        try:
            self._set_up(settings)
            self._ready.set_result(None)
            while True:
                for number, kind, value in ray.get(self._actor.answers.remote()):
                    if kind == FILES:
                        transfer.store(self._config.output, value)
                    elif inbox := self._inboxes.get(number):
                        inbox.put((kind, value))
        except ray.exceptions.RayError:
            error = self._lost()
        except Exception as other:
            error = other
        self.is_lost = True
        if not self._ready.done():
            self._ready.set_exception(error)
        for inbox in list(self._inboxes.values()):
            inbox.put((rpc.RAISED, error))
        if self._actor:
            ray.kill(self._actor)

    def _set_up(self, settings: RaySettings) -> None:
        def installed_version() -> str:  # nested, so that it travels as code and needs no harness there
            try:
                from harness.version import __version__
            except ImportError:
                return "none"
            return __version__

        probe: Any = ray.remote(num_cpus=0, max_retries=0)(installed_version)
        if (found := ray.get(probe.options(scheduling_strategy=self._here).remote())) != __version__:
            raise InfrastructureError(
                f"{self._name} needs nbharness {__version__} beside Ray, and has {found}. "
                "Install it on every node"
            )
        folders = [Path(os.path.normpath(self._config.root / folder)) for folder in (".", *settings.folders)]
        base = Path(os.path.commonpath(folders))
        outermost = {folder for folder in folders if not any(other in folder.parents for other in folders)}
        hidden = {
            folder for folder in folders if any(p.startswith(".") for p in folder.relative_to(base).parts)
        }
        files = transfer.project_files(base, outermost | hidden, settings.masked_values)
        actor: Any = ray.remote(NodeAgent).options(
            num_cpus=0, max_concurrency=8, scheduling_strategy=self._here
        )
        self._actor = actor.remote(self._config, os.path.relpath(self._config.root, base))
        for batch in transfer.in_batches(base, files):
            ray.get(self._actor.store.remote("project", batch))
