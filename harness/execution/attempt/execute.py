"""One attempt of one notebook, in a fork of the agent."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

import nbformat
from nbformat import NotebookNode
from typing_extensions import assert_never

from harness.execution.attempt import cell_verdict, preparation
from harness.execution.attempt.document import blank_document, inject_parameters, name_kernel
from harness.execution.attempt.recording import Recording
from harness.execution.attempt.teardown import collect_files
from harness.execution.job import Context, Job
from harness.execution.kernel.choice import choose_kernel
from harness.execution.kernel.connection import Kernel
from harness.execution.kernel.environment import attempt_environment
from harness.execution.workers.protocol import End, ResizePools, WorkerLost
from harness.masking.masker import Masker
from harness.model import clock
from harness.model.events import CellStarted, OutputWritten, PhaseStarted
from harness.model.findings import Findings, StepResult
from harness.model.records import Phase, Status
from harness.model.verdict import (
    CannotRunHere,
    EarlyEnd,
    KernelUnusable,
    NotebookFailed,
    Verdict,
    combine,
    warned,
)
from harness.notebook_file import UnreadableNotebook, read_notebook
from harness.text import first_line, strip_ansi
from harness.units import describe_exit, format_duration

T = TypeVar("T")

# Seconds for an interrupted cell to run its `finally`, and then for the kernel to exit.
GRACE = {Status.TIMEOUT: (5.0, 2.0), Status.CANCELLED: (2.0, 0.7)}
EXIT_GRACE = 10.0
MOST_WARNINGS = 20


def warm_up() -> None:
    nbformat.v4.new_output("stream", text="")  # compiles the schema that each output is checked by
    nbformat.v4.new_output("display_data")


def execute(context: Context, job: Job, then_collect: bool) -> StepResult:
    masker = Masker(job.masked_values)
    preparation.prepare_workspace(context.config, job)
    try:
        source = read_notebook(context.config.root / job.notebook.path)
    except UnreadableNotebook as problem:
        result = StepResult(Verdict(Status.FAILED, str(problem)))
    else:
        # Not asyncio.run, which would wait for an installer's thread after a timeout.
        result = asyncio.new_event_loop().run_until_complete(Execution(context, job, source, masker).run())
    if not then_collect:
        return result
    context.report(PhaseStarted(job.notebook.name, Phase.TEARDOWN))
    files = collect_files(context.config, job, masker)
    return StepResult(combine([result.verdict, files.verdict]), result.findings.including(files.findings))


class Execution:
    def __init__(self, context: Context, job: Job, source: dict[str, Any], masker: Masker) -> None:
        self._context, self._job, self._masker = context, job, masker
        self._notebook, self._findings = job.notebook, Findings()
        self._warnings: list[str] = []
        self._cells = len(source["cells"])
        self._recording = Recording(
            blank_document(source),
            context.config.output / job.folder,
            masker,
            (lambda text: context.report(OutputWritten(job.notebook.name, text)))
            if job.stream_output
            else None,
        )
        self._kernel: Kernel | None = None
        self._cell: NotebookNode | None = None
        self._step: asyncio.Task[Any] | None = None
        self._oom_kills = cell_verdict.count_oom_kills()

    async def run(self) -> StepResult:
        loop = asyncio.get_running_loop()
        self._stopped: asyncio.Future[Verdict] = loop.create_future()
        loop.add_reader(self._context.instructions, self._take_instruction)
        self._housekeeping = asyncio.create_task(self._keep_house())
        try:
            outcome = await self._run_notebook()
            await self._end_kernel(outcome)
        finally:
            self._housekeeping.cancel()
            self._recording.client.detach()
            if self._kernel:
                self._kernel.close_channels()
        self._record(outcome)
        return StepResult(warned(outcome, self._warnings), self._findings)

    async def _run_notebook(self) -> Verdict:
        try:
            await self._start_kernel()
            self._enter(Phase.CELLS)
            await self._run_cells()
        except EarlyEnd as early:
            return early.verdict
        return Verdict()

    def _take_instruction(self) -> None:
        match instruction := self._context.next_instruction():
            case End(verdict):
                asyncio.get_running_loop().remove_reader(self._context.instructions)
                self._stopped.set_result(verdict)
            case ResizePools():
                pass
            case _:
                assert_never(instruction)

    def _enter(self, phase: Phase) -> None:
        self._context.report(PhaseStarted(self._notebook.name, phase))

    async def _keep_house(self) -> None:
        while True:
            await asyncio.sleep(1)
            self._sample()
            self._recording.save_if_due()

    def _sample(self) -> None:
        if self._kernel and not self._kernel.process.ended.done():
            self._recording.usage.sample(self._kernel.process.pid)

    async def _start_kernel(self) -> None:
        config, document = self._context.config, self._recording.document
        choice = choose_kernel(self._notebook, document.metadata)
        self._warn(choice.warning)
        name_kernel(document, choice)
        self._python = choice.python
        if not (config.root / self._notebook.cwd).is_dir():
            raise NotebookFailed(f"its working folder {self._notebook.cwd} does not exist")
        if self._notebook.parameters:
            inject_parameters(document, self._notebook.parameters, choice)
        preparation.copy_inputs(config, self._job)
        choice = await self._within_limits(preparation.with_layer(config, self._job, choice, document))
        env = attempt_environment(config, self._job, choice.python, choice.env)
        kernel = Kernel(self._context, self._job, choice, env, self._masker)
        self._enter(Phase.KERNEL_START)
        await self._within_limits(kernel.launch())
        self._kernel = kernel
        self._warnings += kernel.warnings
        if language_info := await self._within_limits(kernel.greet()):
            document.metadata["language_info"] = language_info
        self._recording.client.attach(kernel.client)

    async def _run_cells(self) -> None:
        runnable = [
            (index, cell)
            for index, cell in enumerate(self._recording.document.cells)
            if cell.cell_type == "code"
            and cell.source.strip()
            and "skip-execution" not in cell.metadata.get("tags", ())
        ]
        for index, cell in runnable:
            reply = await self._run_cell(index, cell)
            expects_error = "raises-exception" in cell.metadata.get("tags", ())
            if cell_verdict.is_clean_exit(cell, reply) and not (expects_error and reply.get("ename")):
                if index != runnable[-1][0]:
                    self._warn(
                        f"{cell_verdict.cell_name(cell)} exited with status 0, so later cells did not run"
                    )
                return
            failed_commands = self._recording.client.failed_commands
            if not (expects_error or self._notebook.allow_errors):
                cell_verdict.check_reply(cell, reply, self._masker, self._python)
                cell_verdict.check_installs(cell, failed_commands, self._masker)
            for command, status in failed_commands:
                shown = first_line(self._masker.mask(command), 80)
                self._warn(f"{cell_verdict.cell_name(cell)}: `{shown}` ended with {describe_exit(status)}")

    async def _run_cell(self, index: int, cell: NotebookNode) -> dict[str, Any]:
        self._cell, timing = cell, cell.metadata.nbharness
        timing.started = clock.now()
        self._context.report(CellStarted(self._notebook.name, timing.number, self._cells))
        self._recording.note(f"--- {cell_verdict.cell_name(cell)}")
        try:
            return await self._within_limits(
                self._recording.client.run_cell(index), self._notebook.cell_timeout
            )
        finally:
            timing.duration = round(clock.now() - timing.started, 4)

    async def _within_limits(self, step: Coroutine[Any, Any, T], cell_timeout: float | None = None) -> T:
        """Await the step, unless the time runs out, the kernel dies or the run is stopped."""
        if self._stopped.done():
            step.close()
        else:
            self._step = task = asyncio.create_task(step)
            deaths: list[asyncio.Future[Any]] = [self._kernel.process.ended] if self._kernel else []
            await asyncio.wait(
                [task, self._stopped, self._housekeeping, *deaths],
                timeout=cell_timeout,
                return_when=asyncio.FIRST_COMPLETED,
            )
            if self._housekeeping.done():
                self._housekeeping.result()  # it could not save
            if task.done():
                return task.result()
            if deaths and deaths[0].done():
                raise self._death()
        if self._stopped.done():
            raise self._stopped_here(self._stopped.result().status, self._stopped.result().reason)
        assert cell_timeout
        raise self._stopped_here(Status.TIMEOUT, f"over its cell_timeout of {format_duration(cell_timeout)}")

    def _stopped_here(self, status: Status, what: str) -> EarlyEnd:
        if self._cell is None:
            return EarlyEnd(Verdict(status, what and f"{what}, before its kernel was ready"))
        failure = cell_verdict.failure_at(self._cell, self._masker)
        return EarlyEnd(Verdict(status, what and f"{cell_verdict.cell_name(self._cell)}: {what}", failure))

    def _death(self) -> EarlyEnd:
        assert self._kernel
        status, output = self._kernel.process.ended.result().status, self._kernel.process.output.strip()
        if status is None:
            raise WorkerLost("the kernel's supervisor was killed")
        death = cell_verdict.describe_death(status, self._oom_kills)
        if output:
            self._recording.note(f"--- the kernel's own output\n{output}")
        if self._cell is not None:
            return self._stopped_here(Status.FAILED, death)
        last_line = first_line(output.rpartition("\n")[2])
        if "No module named ipykernel" in last_line:
            return CannotRunHere(f"{last_line.partition(':')[0]} has no ipykernel. Install it there")
        # Not the notebook's doing, unless its own settings or packages broke the kernel.
        is_own_doing = self._notebook.env or self._notebook.requirements or self._notebook.requirements_file
        if status < 0 and not is_own_doing:
            raise WorkerLost(f"{death} before the first cell")
        reason = f"{death} before the first cell{': ' + last_line if last_line else ''}"
        return NotebookFailed(reason) if is_own_doing else KernelUnusable(reason)

    async def _end_kernel(self, outcome: Verdict) -> None:
        kernel, step = self._kernel, self._step
        if not kernel or not step:
            return
        self._enter(Phase.KERNEL_EXIT)
        cell_grace, exit_grace = GRACE.get(outcome.status, (0.2, EXIT_GRACE))
        self._sample()
        if self._cell is not None and not step.done():
            # Between cells a kernel ignores interrupts.
            self._recording.client.cell_began.add_done_callback(lambda _: kernel.interrupt())
            waits = [step] if kernel.process.ended.done() else [step, kernel.process.ended]
            await self._wait_unless_stopped(waits, cell_grace, GRACE[Status.CANCELLED][0])
            if outcome.failure and (errors := [o for o in self._cell.outputs if o.output_type == "error"]):
                interrupted = cell_verdict.failure_at(self._cell, self._masker, errors[-1])
                outcome.failure.traceback, outcome.failure.line = interrupted.traceback, interrupted.line
        if step.done() and self._cell is not None and not kernel.process.ended.done():
            kernel.client.shutdown()
            await self._wait_unless_stopped([kernel.process.ended], exit_grace, GRACE[Status.CANCELLED][1])
            if (
                not kernel.process.ended.done()
                and outcome.status is Status.PASSED
                and not self._stopped.done()
            ):
                self._warn(f"the kernel had not exited {exit_grace:g}s after the last cell, and was killed")
        ending, usage = await kernel.end(), self._recording.usage
        self._findings.cpu_seconds = round(max(usage.cpu_seconds, ending.cpu_seconds), 3)
        self._findings.cpu_wait_seconds = usage.cpu_wait_seconds
        self._findings.peak_memory = max(usage.peak_memory, ending.peak_memory)

    async def _wait_unless_stopped(self, tasks: list[Any], seconds: float, seconds_if_stopped: float) -> None:
        """Wait for the first of the tasks; for less, if the order to end comes meanwhile."""
        first = asyncio.FIRST_COMPLETED
        awaited = tasks if self._stopped.done() else [*tasks, self._stopped]
        done, _ = await asyncio.wait(awaited, timeout=seconds, return_when=first)
        if done == {self._stopped}:
            await asyncio.wait(tasks, timeout=seconds_if_stopped, return_when=first)

    def _warn(self, warning: str) -> None:
        warnings = self._warnings
        if warning and warning not in warnings and len(warnings) < MOST_WARNINGS:
            warnings.append(warning)

    def _record(self, outcome: Verdict) -> None:
        recording = self._recording
        for index, outputs in recording.client.cell_outputs.items():
            if outputs.was_cut:
                self._warn(f"{cell_verdict.cell_name(recording.document.cells[index])}: its output was cut")
        if outcome.failure and outcome.failure.traceback:
            recording.note(strip_ansi(outcome.failure.traceback))
        recording.note(f"--- {outcome.status}{': ' + outcome.reason if outcome.reason else ''}")
        recording.save(final=True)
