"""The Ray actor that stands for one of the other machines: it runs an agent, and carries its files."""

import contextlib
import os
import queue
import threading
from concurrent.futures import wait
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.execution.job import Job, WorkerConfig
from harness.execution.ray import transfer
from harness.execution.workers import rpc
from harness.execution.workers.pool import Workers
from harness.execution.workers.scratch import ScratchOwner

FILES = "files"  # a kind of answer, beside those of peer.py
SYNC_SECONDS = 3.0
SET_BY_RAY = ("OMP_NUM_THREADS", "PYTHONBREAKPOINT", "SPT_NOENV")


class NodeAgent:
    def __init__(self, drivers_config: WorkerConfig, root: str) -> None:
        """`root` is the registry's folder, relative to the uploaded tree."""
        for key in [key for key in os.environ if key.startswith("RAY_") or key in SET_BY_RAY]:
            del os.environ[key]
        with contextlib.suppress(OSError):  # Ray lowers its workers' priority, and only root may undo that
            os.setpriority(os.PRIO_PROCESS, 0, 0)
        self._owner = ScratchOwner()
        files = self._owner.scratch.files
        self._folders = {"project": files / "project", "output": files / "output"}
        self._config = replace(
            drivers_config,
            root=files / "project" / root,
            output=files / "output",
            scratch=self._owner.scratch,
            layer_cache=files / "layers",
        )
        self._workers = Workers(self._config)
        self._calls: dict[int, rpc.Call] = {}
        self._answers: queue.SimpleQueue[tuple[int, str, Any]] = queue.SimpleQueue()
        self._batches_under_way = threading.Semaphore(4)

    def store(self, folder: str, batch: list[transfer.Piece]) -> None:
        transfer.store(self._folders[folder], batch)

    def start(self, number: int, function: str, arguments: tuple[Any, ...]) -> None:
        job: Job = arguments[0]
        call = self._calls[number] = self._workers.call_here(
            function, *arguments, on_progress=lambda value: self._answers.put((number, rpc.PROGRESS, value))
        )
        threading.Thread(target=self._follow, args=(number, call, job), daemon=True).start()

    def order(self, number: int, order: str) -> None:
        if call := self._calls.get(number):
            call.stop() if order == rpc.STOP else call.kill()

    def answers(self) -> list[tuple[int, str, Any]]:
        found = []
        with contextlib.suppress(queue.Empty):
            found.append(self._answers.get(timeout=5))
            while len(found) < 1000:
                found.append(self._answers.get_nowait())
        for _, kind, _ in found:
            if kind == FILES:
                self._batches_under_way.release()
        return found

    def close(self) -> None:
        self._workers.close(4)
        self._owner.close()

    def _follow(self, number: int, call: rpc.Call, job: Job) -> None:
        """Send the attempt's files as they change, so that this machine's death loses little."""
        output, sent = self._config.output, set[tuple[str, int]]()
        while True:
            is_done = bool(wait([call.future], SYNC_SECONDS).done)
            stamps = {
                (path, _stamp(output / path)) for path in transfer.files_below(output, output / job.folder)
            }
            for batch in transfer.in_batches(output, sorted(path for path, _ in stamps - sent)):
                self._batches_under_way.acquire()
                self._answers.put((number, FILES, batch))
            sent = stamps
            if is_done:
                break
        del self._calls[number]
        error = call.future.exception()
        self._answers.put(
            (number, rpc.RAISED, error) if error else (number, rpc.RESULT, call.future.result())
        )


def _stamp(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return 0
