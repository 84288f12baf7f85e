"""An attempt's kernel from its start to its end, and the limits on every wait."""

import asyncio
import logging
import os
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from typing_extensions import assert_never

from harness.execution.attempt.cell import Cell
from harness.execution.attempt.recording import Recording
from harness.execution.footprint.watch import Watch
from harness.execution.job import Context, Job
from harness.execution.kernel.choice import KernelChoice
from harness.execution.kernel.connection import Kernel
from harness.execution.kernel.usage import Usage
from harness.execution.rpc.protocol import End, ResizePools, WorkerLost
from harness.masking.masker import Masker
from harness.model.findings import Findings
from harness.model.records import Status
from harness.model.verdict import CannotRunHere, EarlyEnd, KernelUnusable, NotebookFailed, Verdict
from harness.text import first_line
from harness.units import describe_exit, format_duration

log = logging.getLogger(__name__)
T = TypeVar("T")

# Seconds for an interrupted cell to run its `finally`, and then for the kernel to exit.
GRACE = {Status.TIMEOUT: (5.0, 2.0), Status.CANCELLED: (2.0, 0.7)}
USUAL_GRACE = (0.2, 10.0)
GIVE_WAY_SECONDS = 2.0  # for a request of our own that was interrupted


class KernelSession:
    """Starts the kernel, waits for it within the limits, and ends it.

    It is open for the whole attempt. Meanwhile it takes the driver's instructions, and once a second it
    measures the kernel and saves the notebook. A kernel that the notebook restarts is ended and started anew.
    """

    kernel: Kernel  # from `start` on, as is its `env`
    env: Mapping[str, str] = {}

    def __init__(self, context: Context, job: Job, masker: Masker, recording: Recording) -> None:
        self._context, self._job, self._masker, self._recording = context, job, masker, recording
        self.client, self.usage, self.note = recording.client, recording.usage, recording.note
        self.watch = Watch(context, job)
        self.cell: Cell | None = None  # the one that runs, or ran last
        self.stage = "before its kernel was ready"  # where it is, while there is no cell
        self.python: str | None = None  # the kernel's interpreter, without its layer
        self.findings = Findings()
        self.true_imports = ""  # why the attempt is void, and the next is to import everything itself
        self.explain_death: Callable[[int], str] = lambda status: ""  # words to follow the status
        self.make_kernel: Callable[..., Kernel] = Kernel
        self.count_oom_kills: Callable[[], int] | None = None  # for a kernel that is not on this machine
        self.each_second: list[Callable[[], None]] = [self._sample, recording.save_if_due]
        self._has_kernel = False
        self._is_stuck = False  # in a request of ours that was given up
        self._pool_size: int | None = None
        self._preparation = Usage()
        self._step: asyncio.Task[Any] | None = None

    def open(self) -> None:
        loop = asyncio.get_running_loop()
        self._stopped: asyncio.Future[Verdict] = loop.create_future()
        loop.add_reader(self._context.instructions, self._take_instruction)
        self._housekeeping = asyncio.create_task(self._keep_house())

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._context.instructions)
        self._housekeeping.cancel()
        self._disconnect()

    @property
    def is_ipython(self) -> bool:
        return self._has_kernel and self.kernel.is_ipython

    @property
    def is_stopped(self) -> bool:
        return self._stopped.done()

    @property
    def stop_verdict(self) -> Verdict:
        return self._stopped.result()

    @property
    def is_alive(self) -> bool:
        return self._has_kernel and not self.kernel.process.ended.done()

    @property
    def is_idle(self) -> bool:
        """Whether the kernel would take up a request at once."""
        is_busy = self._is_stuck or not (self._step and self._step.done())
        return self.is_alive and self.cell is not None and not is_busy

    async def start(self, choice: KernelChoice, env: Mapping[str, str]) -> dict[str, Any]:
        """Return the kernel's language_info."""
        is_restart, self.env = self._has_kernel, env
        self._disconnect()
        self.kernel = (
            self.kernel.successor()
            if is_restart
            else self.make_kernel(self._context, self._job, choice, env, self._masker, self.watch)
        )
        self._resize_pools()
        await self.within_limits(self.kernel.launch())
        self._resize_pools()
        self._has_kernel, self._is_stuck = True, False
        language_info = await self.within_limits(self.kernel.greet())
        if self.kernel.is_in_container:
            self.watch.note_unknown("its kernel has a file system of its own, which cannot be watched")
        self.client.attach(self.kernel.client)
        if self.kernel.is_ipython:
            await self._patch()
        return language_info

    async def _patch(self) -> None:
        judges_commands = self._job.notebook.shell_errors == "fail"
        misfits = await self.within_limits(self.kernel.call("kernel_setup", "install", judges_commands))
        self.kernel.warnings += misfits["warnings"]
        if misfits["errors"]:
            advice = "Upgrade nbharness, or install other versions of these"
            raise KernelUnusable(f"{misfits['errors'][0]}. {advice}")

    async def within_limits(self, step: Coroutine[Any, Any, T], cell_timeout: float | None = None) -> T:
        """Await the step. Raise EarlyEnd if the time runs out, the kernel dies or the run is stopped."""
        if self._stopped.done():
            step.close()
        else:
            self._step = task = asyncio.create_task(step)
            seconds, made_up = cell_timeout, self.watch.waited
            while not await self._first_of([task, self._stopped, self._housekeeping], seconds):
                # The time for which the scheduler held it back is not the cell's.
                if (seconds := self.watch.waited - made_up) <= 0:
                    break
                made_up += seconds
            if self._housekeeping.done():
                self._housekeeping.result()  # it could not save
            if task.done():
                return task.result()
            if self._has_kernel and not self.is_alive:
                raise self._death()
        if self._stopped.done():
            raise self._stopped_here(self._stopped.result().status, self._stopped.result().reason)
        assert cell_timeout
        raise self._stopped_here(Status.TIMEOUT, f"over its cell_timeout of {format_duration(cell_timeout)}")

    async def prepare(self, step: Coroutine[Any, Any, T]) -> T:
        """Await an install or a setup command, and measure its processes: they can be crowded too."""
        usage, findings = self._preparation, self.findings

        def sample() -> None:
            usage.sample(os.getpid())

        self.each_second.append(sample)
        try:
            return await self.within_limits(step)
        finally:
            self.each_second.remove(sample)
            findings.peak_memory = usage.peak_memory
            sample()
            findings.cpu_seconds, findings.cpu_wait_seconds = (
                round(usage.cpu_seconds, 3),
                usage.cpu_wait_seconds,
            )

    async def finish(self, step: Coroutine[Any, Any, T], if_stopped: float) -> T:
        """Await a step that needs no kernel. After the order to end, it has only so many seconds more."""
        task = asyncio.create_task(step)
        either: list[asyncio.Future[Any]] = [task, self._stopped]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([task], timeout=if_stopped)
        if task.cancel():
            raise EarlyEnd(self.stop_verdict)
        return task.result()

    async def try_for(self, step: Coroutine[Any, Any, T], seconds: float | None) -> T | None:
        """Await a request that must not change the verdict. Return None if it is late or goes wrong."""
        if not self.is_alive:
            step.close()
            return None
        task = asyncio.create_task(step)
        # After the order to end, the driver waits only a little longer.
        patience = min(seconds or GIVE_WAY_SECONDS, GIVE_WAY_SECONDS) if self._stopped.done() else seconds
        await self._wait_unless_stopped([task], patience, 0.5)
        if not task.done():
            self.kernel.interrupt()
            await self._first_of([task], GIVE_WAY_SECONDS)
            self._is_stuck = task.cancel()
            return None
        if error := task.exception():
            log.error("a request to the kernel of %s failed", self._job.notebook.name, exc_info=error)
            return None
        return task.result()

    async def interrupt_cell(self, status: Status) -> None:
        """Give a cell that is still running a moment to end, or a dead kernel's last output time to come."""
        if self._has_kernel and self.cell and self._step and not self._step.done():
            self._sample()
            # Between cells a kernel ignores interrupts.
            self.client.cell_began.add_done_callback(lambda _: self.kernel.interrupt())
            seconds = GRACE.get(status, USUAL_GRACE)[0]
            if self.is_alive:
                await self._wait_unless_stopped([self._step], seconds, GRACE[Status.CANCELLED][0])
            else:
                await asyncio.wait([self._step], timeout=seconds)

    async def end(self, status: Status) -> list[str]:
        """Let an idle kernel exit in order, and kill what is left. Return its warnings."""
        if self._step and not self._step.done() and not self._has_kernel:
            self._step.cancel()
            await asyncio.wait([self._step], timeout=GIVE_WAY_SECONDS)
        if not self._has_kernel:
            return []
        warnings, seconds = [], GRACE.get(status, USUAL_GRACE)[1]
        self._sample()
        if self.is_idle and self.kernel.far_files:
            await self.try_for(self.kernel.before_exit(), None)
        if self.is_idle:
            await self._ask_to_exit()
            await self._wait_unless_stopped([], seconds, GRACE[Status.CANCELLED][1])
            if self.is_alive and status is Status.PASSED and not self._stopped.done():
                warnings.append(f"the kernel had not exited {seconds:g}s after the last cell, and was killed")
            self._sample()
        elif self._is_stuck and self.is_alive and status is Status.PASSED and not self._stopped.done():
            warnings.append("the kernel was still busy after the last cell, and was killed")
        ending, usage, findings = await self.kernel.end(), self.usage, self.findings
        findings.cpu_seconds = round(max(usage.cpu_seconds, findings.cpu_seconds + ending.cpu_seconds), 3)
        if usage.cpu_wait_seconds is not None:
            findings.cpu_wait_seconds = usage.cpu_wait_seconds + (self._preparation.cpu_wait_seconds or 0)
        findings.peak_memory = max(findings.peak_memory, usage.peak_memory, ending.peak_memory)
        findings.last_cell = usage.last_cell
        findings.threads = self.kernel.threads
        if status not in GRACE:  # JAX may crash when it is interrupted, whoever has imported it
            self.true_imports = self.true_imports or self._masker.mask(self.kernel.needs_true_imports())
        return [*self.kernel.warnings, *warnings]

    async def _ask_to_exit(self) -> None:
        """A kernel that is built on ipykernel, as Bash's is, may hang if it is asked on its control channel.

        kernel_setup.py mends that, but only IPython runs it. The protocol also allows the shell channel.
        """
        client = self.kernel.client
        if not self.is_ipython:
            client.shell_channel.send(client.session.msg("shutdown_request", {"restart": False}))
            await self._first_of([], 0.5)
        if self.is_alive:
            client.shutdown()

    def _resize_pools(self) -> None:
        if self._pool_size:
            self.kernel.resize_pools(self._pool_size)

    def _disconnect(self) -> None:
        self.client.detach()
        if self._has_kernel:
            self.kernel.close_channels()
        self._has_kernel = False

    def _take_instruction(self) -> None:
        match instruction := self._context.next_instruction():
            case End(verdict):
                asyncio.get_running_loop().remove_reader(self._context.instructions)
                self._stopped.set_result(verdict)
            case ResizePools(size):
                self._pool_size = size
                if self._has_kernel:
                    self._resize_pools()
            case _:
                assert_never(instruction)

    async def _keep_house(self) -> None:
        while True:
            await asyncio.sleep(1)
            for chore in self.each_second:
                chore()

    def _sample(self) -> None:
        if self.is_alive:
            self.usage.sample(self.kernel.process.pid)

    async def _first_of(self, tasks: list[Any], seconds: float | None) -> set[Any]:
        """The kernel's death ends every wait."""
        deaths = [self.kernel.process.ended] if self._has_kernel else []
        done, _ = await asyncio.wait([*tasks, *deaths], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        return set(done)

    async def _wait_unless_stopped(self, tasks: list[Any], seconds: float | None, if_stopped: float) -> None:
        """Wait for the first of the tasks; for less, if the order to end comes meanwhile."""
        awaited = tasks if self._stopped.done() else [*tasks, self._stopped]
        if await self._first_of(awaited, seconds) == {self._stopped}:
            await self._first_of(tasks, if_stopped)

    def _stopped_here(self, status: Status, what: str) -> EarlyEnd:
        if self.cell is None:
            return EarlyEnd(Verdict(status, what and f"{what}, {self.stage}"))
        return EarlyEnd(
            Verdict(status, what and f"{self.cell.name}: {what}", self.cell.failure(self._masker))
        )

    def _death(self) -> EarlyEnd:
        status, output = self.kernel.process.ended.result().status, self.kernel.process.output.strip()
        if status is None and self.kernel.why_lost:
            return EarlyEnd(
                replace(self._stopped_here(Status.ERROR, self.kernel.why_lost).verdict, lost=True)
            )
        if status is None:
            raise WorkerLost("the kernel's supervisor was killed")
        death = f"kernel died ({describe_exit(status)}{self.explain_death(status)})"
        if output:
            self._recording.note(f"--- the kernel's own output\n{output}")
        if self.cell is not None:
            return self._stopped_here(Status.FAILED, death)
        last_line, notebook = first_line(output.rpartition("\n")[2]), self._job.notebook
        if "No module named ipykernel" in last_line:
            return CannotRunHere(f"{last_line.partition(':')[0]} has no ipykernel. Install it there")
        # Not the notebook's doing, unless its own settings or packages broke the kernel.
        is_own_doing = notebook.env or notebook.requirements or notebook.requirements_file
        if status < 0 and not is_own_doing:
            raise WorkerLost(f"{death} before the first cell")
        reason = f"{death} before the first cell{': ' + last_line if last_line else ''}"
        return NotebookFailed(reason) if is_own_doing else KernelUnusable(reason)
