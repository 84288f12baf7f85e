"""A process below a supervisor (standalone/launcher.py), as the attempt that asked for it sees it."""

import asyncio
import codecs
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.execution.kernel.launchers import LAUNCHER
from harness.execution.streams import BoundedText
from harness.execution.workers.protocol import WorkerLost
from harness.limits import KIB
from harness.masking.masker import Masker


class LauncherRefused(Exception):
    """A cold start is needed. The message, if any, is worth a warning."""


@dataclass(frozen=True)
class Ending:
    status: int | None  # negative for a signal; None if the supervisor itself was killed
    cpu_seconds: float = 0
    peak_memory: int = 0


class SupervisedProcess:
    pid: int
    ended: "asyncio.Task[Ending]"  # done when the whole tree has gone

    def __init__(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], masker: Masker) -> None:
        self._request = json.dumps({"argv": list(argv), "cwd": str(cwd), "env": dict(env)}).encode() + b"\n"
        self._text = BoundedText(256 * KIB)
        self._masked = masker.stream()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    @property
    def output(self) -> str:
        """All that it wrote to its standard output and error, masked."""
        return self._text.text()

    async def start_warm(self, launcher: Path) -> None:
        supervisor = socket.socket(socket.AF_UNIX)
        try:
            supervisor.connect(str(launcher))
            await self._start(supervisor)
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
            await self._start(supervisor)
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
        return await asyncio.shield(self.ended)

    async def _start(self, supervisor: socket.socket) -> None:
        self._pipe, theirs = os.pipe()
        try:
            socket.send_fds(supervisor, [b"."], [theirs])
        finally:
            os.close(theirs)
        reader, self._writer = await asyncio.open_unix_connection(sock=supervisor)
        self._writer.write(self._request)
        answer = json.loads(await reader.readline() or "{}")
        if "refused" in answer:
            raise LauncherRefused(answer["refused"])
        if not answer:
            raise WorkerLost("the kernel's supervisor was killed")
        self.pid = answer["pid"]
        os.set_blocking(self._pipe, False)
        asyncio.get_running_loop().add_reader(self._pipe, self._read)
        self.ended = asyncio.create_task(self._wait(reader))

    def _read(self) -> bool:
        try:
            data = os.read(self._pipe, 64 * KIB)
        except BlockingIOError:
            return False
        self._text.write(self._masked.feed(self._decoder.decode(data)))
        if not data:
            asyncio.get_running_loop().remove_reader(self._pipe)
        return bool(data)

    async def _wait(self, reader: asyncio.StreamReader) -> Ending:
        ending = Ending(None)
        with contextlib.suppress(OSError, ValueError):
            ending = Ending(**json.loads(await reader.readline()))
        for _ in range(32):  # more than a pipe holds, but an escaped process may write for ever
            if not self._read():
                break
        self._text.write(self._masked.flush())
        return ending
