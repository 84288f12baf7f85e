"""Calls to a helper process of ours, from any thread.

Orders go out as (call, CALL, (function, arguments)), (call, STOP, None) or (call, KILL, None).
Answers come back as (call, kind, value): any number of PROGRESS, then RESULT, RAISED or LOST.
"""

import contextlib
import itertools
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from concurrent.futures import TimeoutError as StillRunning
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from harness.errors import InfrastructureError
from harness.execution.workers.scratch import Scratch

CALL, STOP, KILL = "call", "stop", "kill"
PROGRESS, RESULT, RAISED, LOST = "progress", "result", "raised", "lost"
PACKAGE_HOME = Path(__file__).parents[3]


class WorkerLost(InfrastructureError):
    """A process of ours, or its machine, died during a call."""


class Stop(threading.Event):
    """An event that also calls back."""

    def __init__(self) -> None:
        super().__init__()
        self._callbacks: list[Callable[[], object]] = []

    def set(self) -> None:
        super().set()
        for callback in list(self._callbacks):
            callback()

    @contextlib.contextmanager
    def calling(self, callback: Callable[[], object]) -> Iterator[None]:
        """The callback may be called twice."""
        self._callbacks.append(callback)
        try:
            if self.is_set():
                callback()
            yield
        finally:
            self._callbacks.remove(callback)


class Call:
    def __init__(self, order: Callable[[str], None], on_progress: Callable[[Any], object]) -> None:
        self.future: Future[Any] = Future()
        self.on_progress = on_progress
        self._order = order

    def stop(self) -> None:
        """Ask for an orderly end."""
        self._order(STOP)

    def kill(self) -> None:
        self._order(KILL)

    def result(self, seconds: float | None = None) -> Any:
        try:
            self.future.exception(seconds)
        except StillRunning:
            self.kill()
            raise WorkerLost("its worker stopped answering") from None
        return self.future.result()


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exit status {status}"
    try:
        return signal.Signals(-status).name
    except ValueError:
        return f"signal {-status}"


def connect_to_driver() -> tuple[Connection, Any]:
    """The helper's side: return its connection and its settings, with signals as in a new shell."""
    # A Ray worker blocks SIGINT and a background job ignores it. Kernels would inherit both.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    driver = Connection(int(sys.argv[1]))
    try:
        return driver, driver.recv()
    except (EOFError, OSError):
        sys.exit()


class Peer:
    """The helper runs `module.main()`, and ends by itself when its connection closes."""

    def __init__(
        self,
        title: str,
        module: str,
        settings: object,
        scratch: Scratch,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._title = title
        self._calls: dict[int, Call] = {}
        self._numbers = itertools.count()
        self._sending = threading.Lock()
        self._log = scratch.files / f"{module}.log"
        self._death = ""
        self._socket, theirs = socket.socketpair()
        program = f"import sys; sys.path[1:] += [{str(PACKAGE_HOME)!r}]; import {module}; {module}.main()"
        with theirs, self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-c", program, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=scratch.files,
                env=env,
                pass_fds=(theirs.fileno(), scratch.lifeline),
                start_new_session=True,  # Ctrl-C is the driver's to handle
            )
        self._connection = Connection(self._socket.dup().detach())
        self._send(settings)
        self._reader = threading.Thread(target=self._read, name=title, daemon=True)
        self._reader.start()

    @property
    def is_alive(self) -> bool:
        return not self._death

    def call(self, function: str, *arguments: object, on_progress: Callable[[Any], object] = id) -> Call:
        """`on_progress` is called on the thread that reads all answers, so it must be quick."""
        number = next(self._numbers)
        call = self._calls[number] = Call(lambda order: self._send((number, order, None)), on_progress)
        self._send((number, CALL, (function, arguments)))
        if self._death:
            self._answer(number, LOST, self._death)
        return call

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def kill(self) -> None:
        self._process.kill()

    def lose_calls(self, reason: str) -> None:
        self._death = reason
        for number in list(self._calls):
            self._answer(number, LOST, reason)

    def close(self, seconds: float) -> None:
        self.hang_up()
        self._reader.join(seconds)
        self.kill()
        self._reader.join(2)

    def _send(self, message: object) -> None:
        with self._sending, contextlib.suppress(OSError):
            self._connection.send(message)

    def _answer(self, number: int, kind: str, value: Any) -> None:
        call = self._calls.get(number) if kind == PROGRESS else self._calls.pop(number, None)
        if call is None:
            return
        if kind == PROGRESS:
            call.on_progress(value)
        elif kind == RESULT:
            call.future.set_result(value)
        else:
            call.future.set_exception(value if kind == RAISED else WorkerLost(value))

    def _read(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                self._answer(*self._connection.recv())
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self.kill()
        status = self._process.wait()
        with self._sending:
            self._connection.close()
            self._socket.close()
        self.lose_calls(
            f"{self._title} ended ({describe_exit(status)}){self._last_words() if status > 0 else ''}"
        )

    def _last_words(self) -> str:
        try:
            return ": " + self._log.read_text(errors="replace").strip().splitlines()[-1][:500]
        except (OSError, IndexError):
            return ""
