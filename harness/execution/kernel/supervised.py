"""A process below a supervisor (standalone/launcher.py), as the attempt that asked for it sees it."""

import asyncio
import contextlib
import json
import logging
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from harness.execution.kernel.launchers import LAUNCHER, pid_file
from harness.execution.kernel.standalone.process_tree import descendants
from harness.execution.process_output import ProcessOutput
from harness.execution.rpc.protocol import WorkerLost
from harness.limits import KIB
from harness.masking.masker import Masker

log = logging.getLogger(__name__)

WAKE_SECONDS = 0.5
END_SECONDS = 10.0  # more than a supervisor allows itself


class LauncherRefused(Exception):
    """Another launcher is needed, or a cold start."""


@dataclass(frozen=True)
class Ending:
    status: int | None  # negative for a signal; None if the supervisor itself was killed
    cpu_seconds: float = 0
    peak_memory: int = 0


class Watcher(Protocol):
    def settings(self, env: Mapping[str, str], is_ipykernel: bool) -> dict[str, Any] | None: ...

    def hear(self, news: Mapping[str, Any]) -> None: ...


class SupervisedProcess:
    pid: int
    ended: "asyncio.Task[Ending]"  # done when the whole tree has gone

    def __init__(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        masker: Masker,
        watch: Watcher | None = None,
        is_ipykernel: bool = False,
    ) -> None:
        self._argv, self._cwd, self._env = argv, cwd, env
        self._fork: object = None
        self.skipped: dict[str, str] = {}  # the modules that its launcher did not import, and why
        self._watch, self._watch_settings = watch, watch and watch.settings(env, is_ipykernel)
        self._output = ProcessOutput(masker)

    @property
    def output(self) -> str:
        """All that it wrote to its standard output and error, masked."""
        return self._output.text()

    async def start_warm(self, launcher: Path, launchers_env: Mapping[str, str], fork: object) -> None:
        """`fork` is for standalone/warming/kernel.py."""
        self._fork = fork
        names = {name for name, _ in launchers_env.items() ^ self._env.items()}
        supervisor = socket.socket(socket.AF_UNIX)
        try:
            supervisor.connect(str(launcher))
            changes = {name: self._env.get(name) for name in sorted(names)}
            await self._start(supervisor, changes, int(pid_file(launcher).read_text()))
        except (OSError, WorkerLost):
            supervisor.close()
            raise LauncherRefused from None

    async def start_cold(self, lifeline: int) -> None:
        supervisor, theirs = socket.socketpair()
        with theirs:
            self._supervisor = subprocess.Popen(
                [sys.executable, "-I", "-S", LAUNCHER, "keep", str(theirs.fileno()), str(lifeline)],
                pass_fds=(theirs.fileno(), lifeline),
                start_new_session=True,
            )
        try:
            await self._start(supervisor, self._env, self._supervisor.pid)
        except ConnectionError:
            raise WorkerLost("the kernel's supervisor was killed") from None

    def interrupt(self) -> None:
        if not self.ended.done():
            with contextlib.suppress(OSError):
                os.killpg(self.pid, signal.SIGINT)

    async def end(self) -> Ending:
        """Kill what is left of the tree."""
        with contextlib.suppress(OSError, RuntimeError):
            self._writer.write_eof()
        if not self.ended.done():
            _send(self._supervisor_pid, signal.SIGCONT)
            if not (await asyncio.wait([self.ended], timeout=END_SECONDS))[0]:
                log.error("the supervisor %d does not answer, and is killed", self._supervisor_pid)
                for pid in (*descendants(self._supervisor_pid), self._supervisor_pid):
                    _send(pid, signal.SIGKILL)
        return await asyncio.shield(self.ended)

    async def _start(self, supervisor: socket.socket, env: Mapping[str, str | None], starter: int) -> None:
        self._pipe, theirs = os.pipe()
        try:
            socket.send_fds(supervisor, [b"."], [theirs])
        finally:
            os.close(theirs)
        reader, self._writer = await asyncio.open_unix_connection(sock=supervisor)
        request = {
            "argv": list(self._argv),
            "cwd": str(self._cwd),
            "env": dict(env),
            "watch": self._watch_settings,
            "fork": self._fork,
        }
        self._writer.write(json.dumps(request).encode() + b"\n")
        answer = json.loads(await _line_from(reader, starter) or "{}")
        if "refused" in answer:
            raise LauncherRefused(answer["refused"])
        if not answer:
            raise WorkerLost("the kernel's supervisor was killed")
        self.pid, self._supervisor_pid = answer["pid"], answer["supervisor"]
        self.skipped = answer.get("skipped", {})
        os.set_blocking(self._pipe, False)
        asyncio.get_running_loop().add_reader(self._pipe, self._read)
        self.ended = asyncio.create_task(self._wait(reader))

    def _read(self) -> bool:
        try:
            data = os.read(self._pipe, 64 * KIB)
        except BlockingIOError:
            return False
        self._output.write(data)
        if not data:
            asyncio.get_running_loop().remove_reader(self._pipe)
        return bool(data)

    async def _wait(self, reader: asyncio.StreamReader) -> Ending:
        ending = Ending(None)
        with contextlib.suppress(OSError, ValueError):
            while "status" not in (news := json.loads(await _line_from(reader, self._supervisor_pid))):
                if self._watch:
                    self._watch.hear(news)
            ending = Ending(**news)
        for _ in range(32):  # more than a pipe holds, but an escaped process may write for ever
            if not self._read():
                break
        self._output.finish()
        return ending


async def _line_from(reader: asyncio.StreamReader, sender: int) -> bytes:
    """A process that was stopped would never send it, so it is told now and then to continue."""
    line = asyncio.ensure_future(reader.readline())
    try:
        while not (await asyncio.wait([line], timeout=WAKE_SECONDS))[0]:
            _send(sender, signal.SIGCONT)
        return line.result()
    finally:
        line.cancel()


def _send(pid: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(pid, number)
