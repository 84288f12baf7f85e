"""The agent of one machine: a warm, single-threaded process that forks for each call.

Notebook code never runs here, or in its forks; they drive kernels that the launchers start.
"""

import contextlib
import gc
import os
import pkgutil
import selectors
import signal
import socket
import time
import traceback
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from harness.errors import HarnessError, InfrastructureError
from harness.execution.job import Context, WorkerConfig
from harness.execution.kernel.environment import prepare_machine
from harness.execution.kernel.launchers import Launchers
from harness.execution.kernel.standalone import process_tree
from harness.execution.workers import rpc

ORPHANED_GRACE = 4.0  # seconds for attempts to end in order once the driver has gone


@dataclass
class Fork:
    pid: int
    connection: Connection


class Agent:
    def __init__(self, driver: Connection, config: WorkerConfig) -> None:
        self._driver = driver
        self._config = config
        self._launchers = Launchers(config)
        self._forks: dict[int, Fork] = {}
        self._selector = selectors.PollSelector()
        self._selector.register(driver, selectors.EVENT_READ)
        self._deadline: float | None = None

    def serve(self) -> None:
        warm_ups = list(self._config.warm_ups)
        warm_up(warm_ups.pop(0))
        while self._deadline is None or (self._forks and time.monotonic() < self._deadline):
            ready = self._selector.select(0 if warm_ups else self._deadline and 0.1)
            if warm_ups and not ready:  # the later ones can wait until the first attempts are under way
                warm_up(warm_ups.pop(0))
            for key, _ in ready:
                if key.fileobj is self._driver:
                    self._take_order()
                else:
                    self._relay(key.data)

    def _take_order(self) -> None:
        try:
            number, order, body = self._driver.recv()
        except (EOFError, OSError):
            self._selector.unregister(self._driver)
            self._deadline = time.monotonic() + ORPHANED_GRACE
            for fork in self._forks.values():
                ask_to_stop(fork)
            return
        if order == rpc.CALL:
            self._fork(number, *body)
        elif number in self._forks and order == rpc.STOP:
            ask_to_stop(self._forks[number])
        elif number in self._forks:
            os.kill(self._forks[number].pid, signal.SIGKILL)

    def _fork(self, number: int, function: str, arguments: tuple[Any, ...]) -> None:
        agent_pid = os.getpid()
        try:
            ours, theirs = (Connection(end.detach()) for end in socket.socketpair())
            pid = os.fork()
        except OSError as error:
            with contextlib.suppress(OSError):
                self._driver.send((number, rpc.LOST, f"no process could be started: {error.strerror}"))
            return
        if not pid:
            process_tree.die_with_parent(agent_pid)
            for connection in (self._driver, ours, *(fork.connection for fork in self._forks.values())):
                connection.close()
            self._answer(theirs, number, function, arguments)
        theirs.close()
        self._forks[number] = Fork(pid, ours)
        self._selector.register(ours, selectors.EVENT_READ, number)

    def _answer(self, agent: Connection, number: int, function: str, arguments: tuple[Any, ...]) -> NoReturn:
        try:
            process_tree.adopt_orphans()
            os.setsid()
            context = Context(
                self._config,
                self._launchers.sockets,
                lambda progress: agent.send((number, rpc.PROGRESS, progress)),
                agent.fileno(),
            )
            try:
                answer = rpc.RESULT, pkgutil.resolve_name(function)(context, *arguments)
            except (OSError, HarnessError) as error:
                answer = rpc.RAISED, error
            except Exception as error:
                where = traceback.extract_tb(error.__traceback__)[-1]
                place = f"{os.path.basename(where.filename)}:{where.lineno}"
                answer = rpc.RAISED, InfrastructureError(f"a bug in nbharness, at {place}: {error!r}")
            process_tree.end_descendants()
            agent.send((number, *answer))
        finally:
            os._exit(0)

    def _relay(self, number: int) -> None:
        fork = self._forks[number]
        try:
            message = fork.connection.recv_bytes()
        except (EOFError, OSError):
            self._bury(number)
            return
        with contextlib.suppress(OSError):
            self._driver.send_bytes(message)

    def _bury(self, number: int) -> None:
        fork = self._forks.pop(number)
        self._selector.unregister(fork.connection)
        fork.connection.close()
        with contextlib.suppress(OSError):
            os.killpg(fork.pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(fork.pid, 0)[1])
        with contextlib.suppress(OSError):  # the driver ignores this after an answer
            self._driver.send((number, rpc.LOST, f"its worker ended ({rpc.describe_exit(status)})"))


def ask_to_stop(fork: Fork) -> None:
    with contextlib.suppress(OSError), socket.socket(fileno=os.dup(fork.connection.fileno())) as end:
        end.shutdown(socket.SHUT_WR)


def warm_up(function: str) -> None:
    gc.disable()
    with contextlib.suppress(Exception):  # the call that needs it will say what is wrong
        pkgutil.resolve_name(function)()
    gc.freeze()  # the collector would write to every shared page
    gc.enable()


def main() -> None:
    driver, config = rpc.connect_to_driver()
    process_tree.adopt_orphans()
    try:
        prepare_machine(config)
        Agent(driver, config).serve()
    finally:
        process_tree.end_descendants()
    os._exit(0)
