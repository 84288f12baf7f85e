"""The process that holds Ray for the driver, and answers its calls (see peer.py), each on a thread."""

import contextlib
import os
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

from harness.errors import HarnessError, InfrastructureError
from harness.execution.job import WorkerConfig
from harness.execution.kernel.standalone import process_tree
from harness.execution.ray.messages import RaySettings
from harness.execution.workers import rpc
from harness.text import first_line

if TYPE_CHECKING:
    from harness.execution.ray.service import Service

CONNECT_SECONDS = 60.0


class Host:
    def __init__(self, driver: Connection, settings: RaySettings, config: WorkerConfig) -> None:
        self._driver, self._settings, self._config = driver, settings, config
        self._sending = threading.Lock()
        self._orders: dict[int, dict[str, rpc.Stop]] = {}
        self._started = threading.Event()
        self._service: Service | None = None
        self._failure = f"Ray did not answer in {CONNECT_SECONDS:g}s. Check the address, and `ray status`"

    def start_ray(self) -> None:
        try:
            from harness.execution.ray.service import Service  # imports Ray, while orders are already taken

            self._service = Service(self._settings, self._config)
        except HarnessError as error:
            self._failure = str(error)
        except Exception as error:
            self._failure = f"Ray could not be started: {first_line(str(error) or repr(error), 600)}"
        self._started.set()

    def take_orders(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                number, order, body = self._driver.recv()
                if order == rpc.CALL:
                    self._orders[number] = {rpc.STOP: rpc.Stop(), rpc.KILL: rpc.Stop()}
                    threading.Thread(target=self._answer, args=(number, *body), daemon=True).start()
                elif orders := self._orders.get(number):
                    orders[order].set()
        if self._service and self._settings.address:
            leaving = threading.Thread(target=self._service.leave, daemon=True)
            leaving.start()
            leaving.join(5)
        process_tree.end_descendants()  # an embedded Ray has nothing to save
        os._exit(0)

    def _answer(self, number: int, function: str, arguments: tuple[Any, ...]) -> None:
        orders = self._orders[number]
        answer: tuple[str, object]
        try:
            self._started.wait(CONNECT_SECONDS)
            if not self._service:
                raise InfrastructureError(self._failure)
            method: Callable[..., object] = getattr(self._service, function)
            report = lambda progress: self._send((number, rpc.PROGRESS, progress))  # noqa: E731
            answer = rpc.RESULT, method(report, orders[rpc.STOP], orders[rpc.KILL], *arguments)
        except (OSError, HarnessError) as error:
            answer = rpc.RAISED, error
        except Exception as error:
            answer = rpc.LOST, f"Ray failed: {first_line(str(error) or repr(error))}"
        del self._orders[number]
        self._send((number, *answer))

    def _send(self, message: object) -> None:
        with self._sending, contextlib.suppress(OSError):
            self._driver.send(message)


def main() -> None:
    driver, (settings, config) = rpc.connect_to_driver()
    process_tree.adopt_orphans()
    host = Host(driver, settings, config)
    threading.Thread(target=host.take_orders, daemon=True).start()
    host.start_ray()
    while True:
        time.sleep(3600)
