"""One running kernel: its process, and its channels over IPC. TCP kernels race each other for ports."""

import contextlib
import itertools
import json
import logging
import secrets
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from queue import Empty
from typing import Any

import zmq
import zmq.asyncio
from jupyter_client.asynchronous.client import AsyncKernelClient

from harness.execution.job import Context, Job, LauncherSpec
from harness.execution.kernel.channel import Channel
from harness.execution.kernel.choice import KernelChoice
from harness.execution.kernel.environment import write_private
from harness.execution.kernel.launchers import needs_cold_start, preload_applies
from harness.execution.kernel.standalone import calls
from harness.execution.kernel.supervised import Ending, LauncherRefused, SupervisedProcess
from harness.masking.masker import Masker
from harness.model.verdict import KernelUnusable

CHANNELS = ("shell", "iopub", "stdin", "control", "hb")
STANDALONE = Path(__file__).with_name("standalone")
SETUP = f"exec({(STANDALONE / 'kernel_setup.py').read_text()!r}, {{'__name__': 'nbharness_setup'}})"
SERVE_CALLS = f"""
import importlib.util, IPython
spec = importlib.util.spec_from_file_location("nbharness_calls", {calls.__file__!r})
calls = importlib.util.module_from_spec(spec)
spec.loader.exec_module(calls)
calls.serve(IPython.get_ipython().kernel)
"""
_serial = itertools.count()

log = logging.getLogger(__name__)


class CallFailed(Exception):
    """A function of standalone/ raised in the kernel. The message is its error's name and text."""


class Kernel:
    """One kernel process of an attempt.

    `launch` starts it and `greet` waits until it is ready. From then on `client` runs cells, and `call` runs
    our own code between them. `close_channels` and `end` finish it. To restart, finish it, and start its
    `successor` in the same way.
    """

    def __init__(
        self, context: Context, job: Job, choice: KernelChoice, env: Mapping[str, str], masker: Masker
    ) -> None:
        self._context, self._job, self._choice, self._env = context, job, choice, env
        self._masker = masker
        self._address = context.config.scratch.sockets / f"kernel-{job.key}-{next(_serial)}"
        self.is_ipython = False  # known after `greet`; only then does `call` work
        self.threads = [job.threads] if job.threads else []  # the sizes that its pools have had
        self._connection: dict[str, Any] = {
            "transport": "ipc",
            "ip": str(self._address),
            "key": secrets.token_hex(16),
            "signature_scheme": "hmac-sha256",
            **{f"{channel}_port": port for port, channel in enumerate(CHANNELS, 1)},
        }
        self._file = self._address.with_suffix(".json")
        cwd = context.config.root / job.notebook.cwd
        self.process = SupervisedProcess(choice.command(str(self._file)), cwd, env, masker)
        self.warnings: list[str] = []

    async def launch(self) -> None:
        write_private(self._file, json.dumps(self._connection))
        for launcher in self._launchers():
            try:
                await self.process.start_warm(launcher)
                break
            except LauncherRefused as refusal:
                if str(refusal) and preload_applies(self._job.notebook):
                    self.warnings.append(f"preload was not applied: {refusal}")
        else:
            await self.process.start_cold(self._context.config.scratch.lifeline)
        sockets = zmq.asyncio.Context()
        sockets.setsockopt(zmq.RECONNECT_IVL, 10)  # the kernel binds in a moment; the default waits 100 ms
        sockets.setsockopt(zmq.RCVHWM, 16 if self._choice.python else 100_000)  # see kernel_setup.py
        self.client = AsyncKernelClient(
            context=sockets, shell_channel_class=Channel, iopub_channel_class=Channel
        )
        self.client.load_connection_info(self._connection)  # type: ignore[arg-type]
        self.client.start_channels(stdin=bool(self._job.terminal), hb=False)

    def _launchers(self) -> list[Path]:
        notebook, python = self._job.notebook, self._choice.python
        if not (python and self._choice.is_notebooks_python):
            return []
        # Forks share one hash seed, and a retry deserves another.
        if self._job.attempt > 1 or needs_cold_start(python, self._context.config, self._env):
            return []
        wanted = [LauncherSpec(notebook.python, notebook.preload)] if preload_applies(notebook) else []
        wanted.append(LauncherSpec(notebook.python))
        return [self._context.launchers[spec] for spec in wanted if spec in self._context.launchers]

    async def greet(self) -> dict[str, Any]:
        """Wait until output will reach us, and return the kernel's language_info."""
        while True:
            reply = await self._reply(self.client.kernel_info())
            with contextlib.suppress(Empty):
                await self.client.iopub_channel.get_msg(timeout=0.2)
                break
        self.is_ipython = reply.get("implementation") == "ipython"
        if self.is_ipython:
            await self._execute_silently(f"exec({SERVE_CALLS!r}, {{}})")
            if "nbharness_setup" in SETUP[:-25]:
                await self._execute_silently(SETUP)
        return dict(reply.get("language_info", {}))

    async def _execute_silently(self, code: str) -> None:
        reply = await self._reply(self.client.execute(code, silent=True, stop_on_error=False))
        if reply.get("status") != "ok":
            raise KernelUnusable(
                f"its kernel could not be set up: {reply.get('ename')}: {reply.get('evalue')}"
            )

    async def call(self, module: str, function: str, /, *args: object, **kwargs: object) -> Any:
        """Call a function of standalone/MODULE.py on the kernel's main thread, while no cell runs.

        Arguments and result travel as JSON. This waits for ever on a dead kernel, as a cell does.
        """
        content = {"module": module, "function": function, "args": args, "kwargs": kwargs}
        request = self.client.session.msg(calls.REQUEST, content)
        self.client.shell_channel.send(request)
        reply = await self._reply(request["header"]["msg_id"])
        if "error" in reply:
            log.error("%s.%s failed in the kernel:\n%s", module, function, reply["traceback"])
            raise CallFailed(reply["error"])
        return reply["value"]

    def resize_pools(self, size: int) -> None:
        """Safe at any time: before `launch`, during a cell and after `end`."""
        if self.threads[-1:] != [size]:
            self.threads.append(size)

    def successor(self) -> "Kernel":
        """A new kernel for the same attempt, not yet launched. It goes on with `threads`."""
        job = replace(self._job, threads=self.threads[-1] if self.threads else None)
        kernel = Kernel(self._context, job, self._choice, self._env, self._masker)
        kernel.threads = list(self.threads)
        return kernel

    async def _reply(self, request: str) -> dict[str, Any]:
        while True:
            message = await self.client.shell_channel.get_msg()
            if message["parent_header"].get("msg_id") == request:
                return dict(message["content"])

    def interrupt(self) -> None:
        if self._choice.interrupt_by_message:
            self.client.control_channel.send(self.client.session.msg("interrupt_request", {}))
        else:
            self.process.interrupt()

    def close_channels(self) -> None:
        self.client.context.destroy(linger=0)  # left to the garbage collector, with sockets open, it hangs

    async def end(self) -> Ending:
        ending = await self.process.end()
        for path in (self._file, *(Path(f"{self._address}-{port + 1}") for port in range(len(CHANNELS)))):
            path.unlink(missing_ok=True)
        return ending
