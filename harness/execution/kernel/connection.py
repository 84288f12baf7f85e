"""One running kernel: its process, its channels, and our own code inside it."""

import contextlib
import importlib.util
import itertools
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

from harness.execution.job import Context, Job
from harness.execution.kernel.address import Address
from harness.execution.kernel.channel import Channel, SignedChannel
from harness.execution.kernel.choice import KernelChoice
from harness.execution.kernel.container import Container
from harness.execution.kernel.environment import COVERAGE_FOLDER, Workspace
from harness.execution.kernel.far_files import FarFiles, Places
from harness.execution.kernel.fork import Fork
from harness.execution.kernel.launchers import threads_for_imports
from harness.execution.kernel.share import share_variables, users_threads
from harness.execution.kernel.standalone import calls, gpu_memory, thread_pools
from harness.execution.kernel.supervised import Ending, SupervisedProcess, Watcher
from harness.masking.masker import Masker
from harness.model.verdict import KernelUnusable

log = logging.getLogger(__name__)

OLDEST_IPYKERNEL = 6
ELSEWHERE = "it has a file system of its own"
SERVE_CALLS = f"""
import sys, ipykernel, IPython
if ipykernel.version_info[0] < {OLDEST_IPYKERNEL}:
    raise RuntimeError(
        "%s has ipykernel %s, and nbharness needs {OLDEST_IPYKERNEL}.0 or later. Upgrade it there"
        % (sys.executable, ipykernel.__version__)
    )
import importlib.util, os
if not all(map(os.path.exists, [path, *needed])):
    raise FileNotFoundError({ELSEWHERE!r})
spec = importlib.util.spec_from_file_location("nbharness_calls", path)
calls = importlib.util.module_from_spec(spec)
spec.loader.exec_module(calls)
calls.serve(IPython.get_ipython().kernel, warnings_file)
calls.keep_history_in_memory(IPython.get_ipython())
"""
THREADPOOLCTL = getattr(importlib.util.find_spec("threadpoolctl"), "origin", None)
HELPERS = Path(calls.__file__).parent
_serial = itertools.count()


class CallFailed(Exception):
    """A function of standalone/ raised in the kernel. The message is its error's name and text."""


class Kernel:
    """One kernel process of an attempt.

    `launch` forks it from a launcher if one fits, and otherwise starts it cold. `greet` waits until it is
    ready. From then on `client` runs cells, and `call` runs our own code between them. `close_channels` and
    `end` finish it, and only then are `warnings` complete. To restart, finish it, and start its `successor`
    in the same way.
    """

    process: SupervisedProcess

    def __init__(
        self,
        context: Context,
        job: Job,
        choice: KernelChoice,
        env: Mapping[str, str],
        masker: Masker,
        watch: Watcher | None = None,
    ) -> None:
        self._context, self._job, self._choice, self._env = context, job, choice, env
        self._masker, self._watch = masker, watch
        self._stem = context.config.scratch.sockets / f"kernel-{job.key}-{next(_serial)}"
        self._warnings_file = self._stem.with_suffix(".warnings")
        self._share = job.threads
        self._follows_share = False
        self._fork: Fork | None = None
        self.is_ipython = False  # known after `greet`; only then does `call` work
        self.threads: list[int] = []  # the sizes that its pools have had
        self.warnings: list[str] = []
        self.places = Places(context.config.root, Workspace(context.config, job).folder, HELPERS)
        self.far_files: FarFiles | None = None  # after `greet`, if it has a file system of its own
        self.why_lost = ""  # what it means if its process ends with no status
        self._container: Container | None = None

    @property
    def is_in_container(self) -> bool:
        """Whether its kernelspec has put it among files of its own."""
        return self._container is not None

    async def launch(self) -> None:
        await self._start_process()
        self._open_channels()

    async def _start_process(self) -> None:
        config, notebook = self._context.config, self._job.notebook
        self._address = address = Address(self._stem, self._choice.speaks_ipc)
        self._first_share, self._ours = self._share, share_variables(notebook, self._share, self._env)
        self._note_share()
        command, env = self._choice.command(str(address.file)), {**self._env, **self._ours}
        self.process = SupervisedProcess(
            command, config.root / notebook.cwd, env, self._masker, self._watch, bool(self._choice.python)
        )
        self._fork = Fork(self._context, self._job, self._choice, self._env, self._ours, self._stem)
        if await self._fork.start(self.process):
            self.warnings += self._fork.warnings
        else:
            await self.process.start_cold(config.scratch.lifeline)

    def _open_channels(self) -> None:
        address, sockets = self._address, zmq.asyncio.Context()
        sockets.setsockopt(zmq.RECONNECT_IVL, 3)  # the kernel binds in a moment; the default waits 100 ms
        sockets.setsockopt(zmq.RCVHWM, 16 if self._choice.python else 100_000)  # see kernel_setup.py
        channel = SignedChannel if address.is_tcp else Channel
        self.client = AsyncKernelClient(
            context=sockets, shell_channel_class=channel, iopub_channel_class=channel
        )
        self.client.load_connection_info(address.info)  # type: ignore[arg-type]
        self.client.start_channels(stdin=bool(self._job.terminal), hb=False)
        self._channels = self.client.shell_channel, self.client.iopub_channel

    def needs_true_imports(self) -> str:
        """Why what it did is void, if so. That is sure only once its process has ended."""
        return self._fork.needs_true_imports(self.process) if self._fork else ""

    async def greet(self) -> dict[str, Any]:
        """Wait until output will reach us, and return the kernel's language_info."""
        while True:
            reply = await self._reply(self.client.kernel_info())
            with contextlib.suppress(Empty):
                await self.client.iopub_channel.get_msg(timeout=0.2)
                break
        self.is_ipython = reply.get("implementation") == "ipython"
        if self.is_ipython:
            await self._serve_calls()
            await self._set_up()
        elif self._job.cov and self._choice.language == "python":
            self.warnings.append("its coverage was not measured, since its kernel is not ipykernel")
        return dict(reply.get("language_info", {}))

    async def _serve_calls(self) -> None:
        names = {
            "path": str(self.places.helpers / "calls.py"),
            "warnings_file": str(self._warnings_file),
            "needed": [str(self.places.workspace)],
        }
        error = await self._execute(SERVE_CALLS, names)
        if error == ELSEWHERE and not self.far_files:
            await self._move_into_container()
        elif error:
            raise KernelUnusable(f"its kernel cannot be used: {error}")

    async def _move_into_container(self) -> None:
        self._container = container = Container(self._context.config, self._job, self.call, self._tell)
        self.places, self.far_files = await container.send_helpers(self._execute)
        self._warnings_file = self.places.workspace / self._warnings_file.name
        self._share = None  # the variables for its thread pools have not reached it
        await self._serve_calls()
        await container.move_in()

    async def _execute(self, code: str, names: Mapping[str, object]) -> str:
        """Run it outside the notebook's namespace, and return its error's text, if any."""
        request = self.client.execute(f"exec({code!r}, {dict(names)!r})", silent=True, stop_on_error=False)
        reply = await self._reply(request)
        return "" if reply.get("status") == "ok" else str(reply.get("evalue") or reply.get("ename") or reply)

    async def _set_up(self) -> None:
        if fraction := self._ours.get(gpu_memory.FRACTION):
            await self._try("JAX's memory was not limited", "gpu_memory", "watch_for_jax", fraction)
        if self._job.cov:
            folder = self._context.config.output / self._job.folder / COVERAGE_FOLDER
            folder.mkdir(parents=True, exist_ok=True)
            data, root = folder / secrets.token_hex(4), self.places.root.resolve()
            data.with_suffix(".root").write_bytes(bytes(root))
            if self.far_files:
                await self.far_files.send(folder, ["./"], far := self.places.workspace / COVERAGE_FOLDER)
                data = far / data.name
            arguments = (self._job.cov, str(root), str(data))
            await self._try("its coverage was not measured", "measure_coverage", "start", *arguments)
        if self._share or (self._fork and self._fork.modules):
            await self._follow_share()

    async def _follow_share(self) -> None:
        size = self._first_share or thread_pools.visible_cpus()
        ours = {name: value for name, value in self._ours.items() if name in thread_pools.VARIABLES}
        arguments = (size, ours, threads_for_imports(self._context.config), THREADPOOLCTL)
        self._follows_share = await self._try(
            "its threads were not limited", "thread_pools", "start", *arguments
        )
        if self._follows_share and (share := self._share) and share != size:
            self._note_share()
            await self.call("thread_pools", "resize", share)

    async def _try(self, trouble: str, module: str, function: str, *args: object) -> bool:
        try:
            await self.call(module, function, *args)
        except CallFailed as failure:
            self.warnings.append(f"{trouble}: {failure}")
            return False
        return True

    async def call(self, module: str, function: str, /, *args: object, **kwargs: object) -> Any:
        """Call a function of standalone/MODULE.py on the kernel's main thread, while no cell runs.

        Arguments and result travel as JSON. This waits for ever on a dead kernel, as a cell does.
        """
        request = self._call_request(module, function, args, kwargs)
        self.client.shell_channel.send(request)
        reply = await self._reply(request["header"]["msg_id"])
        if "error" in reply:
            log.error("%s.%s failed in the kernel:\n%s", module, function, reply["traceback"])
            raise CallFailed(reply["error"])
        return reply["value"]

    def _tell(self, module: str, function: str, *args: object) -> None:
        """A call that does not wait for a cell to end, and whose reply nobody waits for."""
        self.client.control_channel.send(self._call_request(module, function, args, {}))

    async def read(self, path: Path) -> bytes | None:
        """A file as the kernel sees it, or None if there is none. No cell may be running."""
        if self.far_files:
            return await self.far_files.read(path)
        return path.read_bytes() if path.exists() else None

    def _call_request(self, module: str, function: str, args: object, kwargs: object) -> dict[str, Any]:
        content = {"module": module, "function": function, "args": args, "kwargs": kwargs}
        return dict(self.client.session.msg(calls.REQUEST, content))

    async def _reply(self, request: str) -> dict[str, Any]:
        while True:
            message = await self.client.shell_channel.get_msg()
            if message["parent_header"].get("msg_id") == request:
                return dict(message["content"])

    def resize_pools(self, size: int) -> None:
        """Safe at any time: before `launch`, during a cell and after `end`."""
        is_new, self._share = size != self._share, size
        if is_new and self._follows_share and not self.process.ended.done():
            self._tell("thread_pools", "resize", size)
            self._note_share()

    def _note_share(self) -> None:
        size = users_threads(self._env) or self._share
        if size and self.threads[-1:] != [size]:
            self.threads.append(size)

    def successor(self) -> "Kernel":
        """A new kernel for the same attempt, not yet launched. It goes on with `threads`."""
        job = replace(self._job, threads=self._share)
        kernel = Kernel(self._context, job, self._choice, self._env, self._masker, self._watch)
        kernel.threads = list(self.threads)
        return kernel

    def interrupt(self) -> None:
        if self._choice.interrupt_by_message:
            self.client.control_channel.send(self.client.session.msg("interrupt_request", {}))
        else:
            self.process.interrupt()

    def close_channels(self) -> None:
        self._follows_share = False
        if self._container:
            self._container.let_go()
        for channel in self._channels:
            channel.close()
        self.client.context.destroy(linger=0)  # left to the garbage collector, with sockets open, it hangs

    async def before_exit(self) -> None:
        """Only a container's kernel can hand over its files, so they are fetched while it is idle."""
        assert self._container
        await self._take_warnings()
        self.warnings += await self._container.bring_back()

    async def end(self) -> Ending:
        if self._container:
            self.warnings += await self._container.end(self.process.ended)
        ending = await self.process.end()
        self._address.release()
        if not self._container:
            await self._take_warnings()
            self._warnings_file.unlink(missing_ok=True)
        return ending

    async def _take_warnings(self) -> None:
        self.warnings += dict.fromkeys((await self.read(self._warnings_file) or b"").decode().splitlines())
