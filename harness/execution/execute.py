"""One attempt of one notebook, in a fork of the agent."""

import asyncio
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import nbformat

from harness.execution.attempt import preparation
from harness.execution.attempt.cell import Cell, cells_of
from harness.execution.attempt.commands import Command
from harness.execution.attempt.document import blank_document, inject_parameters, name_kernel
from harness.execution.attempt.recording import Recording
from harness.execution.attempt.session import KernelSession
from harness.execution.attempt.teardown import collect_files
from harness.execution.checks.cell_errors import CellErrors
from harness.execution.checks.check import Check, NotebookRun
from harness.execution.checks.debugger import Debugger
from harness.execution.checks.execution_metadata import ExecutionMetadata
from harness.execution.checks.expected_errors import ExpectedErrors
from harness.execution.checks.failed_work import BackgroundErrors, ShellCommands, TestRunners
from harness.execution.checks.failure_state import FailureState
from harness.execution.checks.installs import Installs, NeedsLayer
from harness.execution.checks.missing_workload import MissingWorkload
from harness.execution.checks.nbmake import NbmakeCode
from harness.execution.checks.out_of_memory import OutOfMemory, narrowest_counter
from harness.execution.checks.own_secrets import OwnSecrets
from harness.execution.checks.package_list import PackageList
from harness.execution.checks.plotly_script import PlotlyScript
from harness.execution.checks.python_warnings import PythonWarnings
from harness.execution.checks.saved_outputs import SavedOutputs
from harness.execution.checks.script_arguments import ScriptArguments
from harness.execution.footprint.errands import carry_in
from harness.execution.job import Context, Job
from harness.execution.kernel.choice import KernelChoice, choose_kernel
from harness.execution.kernel.environment import attempt_environment
from harness.execution.kernel.standalone.kernel_setup import EXIT_CALLED, SHUTDOWN_ASKED
from harness.execution.kernel.usage import Usage
from harness.masking.masker import Masker
from harness.model import clock
from harness.model.events import CellStarted, OutputWritten, PhaseStarted
from harness.model.findings import StepResult
from harness.model.records import CellTime, Phase, Status
from harness.model.verdict import NO_VERDICT, EarlyEnd, NotebookFailed, Verdict, combine, warned
from harness.notebook_file import UnreadableNotebook, read_notebook
from harness.text import first_line, last_words, strip_ansi

# In the order in which they are called. The first failure gives the reason, and a failed install is the
# cause of the errors that follow it. Variables are recorded before the debugger can change them.
CHECKS: tuple[type[Check], ...] = (
    Installs,
    ShellCommands,
    TestRunners,
    BackgroundErrors,
    CellErrors,
    OutOfMemory,
    MissingWorkload,
    OwnSecrets,
    PlotlyScript,
    ScriptArguments,
    ExecutionMetadata,
    ExpectedErrors,
    NbmakeCode,
    SavedOutputs,
    PythonWarnings,
    FailureState,
    Debugger,
    PackageList,
)
SLOW_CELLS = 5


def warm_up() -> None:
    """Do once, before forking, what each attempt would otherwise do again."""
    nbformat.v4.new_output("stream", text="")  # compiles the schema that each output is checked by
    nbformat.v4.new_output("display_data")
    narrowest_counter()
    Usage().sample(os.getpid())


def execute(
    context: Context, job: Job, then_collect: bool, kind: Callable[..., "Execution"] | None = None
) -> StepResult:
    kind = kind or Execution
    masker = Masker(job.masked_values)
    preparation.prepare_workspace(context.config, job)
    try:
        source = read_notebook(context.config.root / job.notebook.path)
    except UnreadableNotebook as problem:
        result = StepResult(Verdict(Status.FAILED, str(problem)))
    else:
        # Not asyncio.run, which would wait for an installer's thread after a timeout.
        loop = asyncio.new_event_loop()
        try:
            result = loop.run_until_complete(kind(context, job, source, masker).run())
        except NeedsLayer:
            preparation.prepare_workspace(context.config, job, anew=True)
            result = loop.run_until_complete(kind(context, job, source, masker, with_layer=True).run())
    if not then_collect:
        return result
    context.report(PhaseStarted(job.notebook.name, Phase.TEARDOWN))
    files = collect_files(context.config, job, masker)
    findings = result.findings.including(files.findings)
    verdict = combine([result.verdict, files.verdict])
    return replace(result, verdict=verdict, findings=findings, footprint=files.footprint)


class Execution:
    """Takes one notebook through its phases: install, setup, kernel start, cells and kernel exit.

    It judges nothing itself. At each point it calls the checks (see `Check`), and `combine` makes one
    verdict of theirs. However the cells end, the kernel is ended and the notebook and log are saved.
    """

    def __init__(
        self, context: Context, job: Job, source: dict[str, Any], masker: Masker, with_layer: bool = False
    ) -> None:
        self._with_layer = with_layer
        self._config, self._notebook = context.config, job.notebook
        document = blank_document(source)

        def show(text: str) -> None:
            context.report(OutputWritten(job.notebook.name, text))

        self._recording = Recording(
            document, context.config.output / job.folder, masker, show if job.stream_output else None
        )
        self._session = session = KernelSession(context, job, masker, self._recording)
        self._run = NotebookRun(context, job, masker, source, document, [], session, session.findings)
        self._checks: list[Check] = []
        self._shutdown_asked: dict[str, Any] = {}  # by a cell, with "restart"
        self._run.listen(SHUTDOWN_ASKED, self._shutdown_asked.update)
        self._run.listen(EXIT_CALLED, lambda _: self._shutdown_asked.update(by_exit=True))

    async def run(self) -> StepResult:
        self._session.open()
        try:
            outcome = await self._run_notebook()
            await self._end_kernel(outcome)
            outcome = await self._after_kernel(outcome)
        except NeedsLayer:
            await self._session.end(Status.CANCELLED)
            if not self._session.is_stopped:
                raise
            outcome = self._session.stop_verdict
        finally:
            self._session.close()
        if why := self._session.true_imports:
            self._recording.note(f"--- it starts again with true imports, since {why}")
            self._record(NO_VERDICT)
            return StepResult(NO_VERDICT, self._run.findings, true_imports=why)
        outcome = combine([outcome, *(check.conclude(outcome) for check in self._checks)])
        self._record(outcome)
        return StepResult(warned(outcome, self._run.warnings), self._run.findings)

    async def _run_notebook(self) -> Verdict:
        try:
            if self._run.job.carried:
                await self._session.within_limits(carry_in(self._run.context, self._run.job))
            self._chosen = choice = await self._choose_kernel()
            self._prepare_document(choice)
            self._choice = await self._install(choice)
            self._run.masker.add_variables(self._choice.env)
            self._env = attempt_environment(
                self._config, self._run.job, self._choice.python, self._choice.env
            )
            await self._set_up()
            self._run.enter(Phase.KERNEL_START)
            await self._start_kernel()
            self._run.enter(Phase.CELLS)
            return await self._run_cells()
        except EarlyEnd as early:
            return early.verdict

    async def _choose_kernel(self) -> KernelChoice:
        return choose_kernel(self._notebook, self._run.document.metadata, self._config.root)

    def _attempt_variables(self) -> Mapping[str, str]:
        return attempt_environment(self._config, self._run.job, None, {})

    def _prepare_document(self, choice: KernelChoice) -> None:
        run, notebook = self._run, self._notebook
        run.warn(choice.warning)
        name_kernel(run.document, choice)
        self._session.python = choice.python
        if not (self._config.root / notebook.cwd).is_dir():
            raise NotebookFailed(f"its working folder {notebook.cwd} does not exist")
        if notebook.parameters:
            inject_parameters(
                run.document, preparation.own_parameters(run.job, self._attempt_variables()), choice
            )
        run.cells += cells_of(run.document, run.source, notebook)
        self._checks = [kind(run) for kind in CHECKS if kind.applies(run)]
        for check in self._checks:
            check.prepare()

    def _needs_layer(self, choice: KernelChoice) -> bool:
        sources = [cell.node.source for cell in self._run.cells if cell.number and not cell.skip]
        return self._with_layer or preparation.needs_layer(self._notebook, choice, sources)

    async def _install(self, choice: KernelChoice) -> KernelChoice:
        run = self._run
        preparation.copy_inputs(self._config, run.job)
        if self._needs_layer(choice):
            run.enter(Phase.INSTALL)
            choice = await self._session.prepare(preparation.with_layer(self._config, run.job, choice))
        preparation.save_variables(self._config, run.job, choice)
        return choice

    async def _set_up(self) -> None:
        session, stage = self._session, self._session.stage
        for line in self._notebook.setup:
            self._run.enter(Phase.SETUP)
            command = Command(
                self._config, self._run.job, line, self._env, self._run.masker, session.watch, is_strict=True
            )
            session.stage = f"in setup {command.name}"
            try:
                failure = await session.prepare(command.run())
            finally:
                self._recording.note(f"--- setup: {command.line}\n{command.output}".rstrip("\n"))
            if failure:
                said = last_words(command.output)
                raise NotebookFailed(f"setup {command.name} {failure}{': ' + said if said else ''}")
        session.stage = stage

    async def _start_kernel(self) -> None:
        if language_info := await self._session.start(self._choice, self._env):
            self._run.document.metadata["language_info"] = language_info
            if language_info.get("name") == "python":
                self._run.findings.python = str(language_info.get("version", ""))
        for check in self._checks:
            await check.kernel_started()

    async def _run_cells(self) -> Verdict:
        runnable = [cell for cell in self._run.cells if not cell.skip and cell.node.source.strip()]
        verdicts = [Verdict()]
        for cell in runnable:
            self._session.cell = cell
            for check in self._checks:
                await check.before_cell(cell)
            await self._run_cell(cell)
            judged = [await check.judge(cell) for check in self._checks]
            verdicts += judged
            if any(not verdict.status.is_pass for verdict in judged):
                break
            if cell is runnable[-1]:
                break
            if not cell.has_exited:  # the cell may have caught what exit() raised
                self._shutdown_asked.pop("by_exit", None)
            if self._shutdown_asked.get("restart") or (
                self._shutdown_asked and _follows_install(cell, runnable)
            ):
                await self._restart_after(cell)
            elif cell.has_exited or self._shutdown_asked:
                how = "exited with status 0" if cell.has_exited else "shut the kernel down"
                self._run.warn(f"{cell.name} {how}, so later cells did not run", cell)
                break
        return combine(verdicts)

    async def _restart_after(self, cell: Cell) -> None:
        """Jupyter would start an empty kernel. This one gets the parameters again, and their defaults."""
        session = self._session
        cell.node.metadata.nbharness.restarted_kernel = True
        self._recording.note("--- the kernel restarts")
        await self._let_kernel_exit(Status.PASSED)
        await self._start_kernel()
        earlier = self._run.cells[: self._run.cells.index(cell)] if self._notebook.parameters else []
        for one in earlier:
            if not one.skip and (not one.number or "parameters" in one.markers):
                await session.within_limits(session.client.run_silently(one.node.source), one.timeout)
        self._shutdown_asked.clear()

    async def _run_cell(self, cell: Cell) -> None:
        timing = cell.node.metadata.nbharness
        timing.started = clock.now()
        self._session.usage.begin_cell(self._session.kernel.process.pid)
        self._run.context.report(
            CellStarted(self._notebook.name, cell.number, len(self._run.source["cells"]))
        )
        self._recording.note(f"--- {cell.name}")
        try:
            await self._session.within_limits(self._session.client.run_cell(cell), cell.timeout)
        finally:
            self._session.usage.end_cell(self._session.kernel.process.pid)
            timing.duration = round(clock.now() - timing.started, 4)

    async def _end_kernel(self, outcome: Verdict) -> None:
        session, cell, failure = self._session, self._session.cell, outcome.failure
        if cell and not session.is_idle:
            self._run.enter(Phase.KERNEL_EXIT)
            await session.interrupt_cell(outcome.status)
            if failure and cell.shown_errors:
                interrupted = cell.failure(self._run.masker, cell.shown_errors[-1])
                failure.traceback, failure.line = interrupted.traceback, interrupted.line
                failure.file_line = interrupted.file_line
        for check in self._checks:
            if cell and failure and outcome.status.is_failure and session.is_idle:
                await check.examine(cell, failure)
        if session.is_alive:
            self._run.enter(Phase.KERNEL_EXIT)
        await self._let_kernel_exit(outcome.status)

    async def _let_kernel_exit(self, status: Status) -> None:
        for check in self._checks:
            if self._session.is_idle:
                await check.before_kernel_exit()
        for warning in await self._session.end(status):
            self._run.warn(warning)

    async def _after_kernel(self, outcome: Verdict) -> Verdict:
        return outcome

    def _record(self, outcome: Verdict) -> None:
        run, recording = self._run, self._recording
        for cell in recording.client.displays.cut_cells():
            run.warn(f"{cell.name}: its output was cut", cell)
        timed = [(cell.node.metadata.nbharness.get("duration"), cell) for cell in run.cells if cell.number]
        slowest = sorted((pair for pair in timed if pair[0]), key=lambda pair: -pair[0])[:SLOW_CELLS]
        run.findings.slow_cells = [
            CellTime(cell.number, seconds, first_line(run.masker.mask(cell.node.source), 80))
            for seconds, cell in slowest
        ]
        if outcome.failure and outcome.failure.traceback:
            recording.note(strip_ansi(outcome.failure.traceback))
        recording.note(f"--- {outcome.status}{': ' + outcome.reason if outcome.reason else ''}")
        recording.save(final=True)


def _follows_install(cell: Cell, cells: list[Cell]) -> bool:
    """Then an exit is meant to restart the kernel, unless it comes later and under a condition."""
    is_unconditional = re.search(r"(?m)^(exit|quit|\S+do_shutdown)\b", cell.node.source)
    so_far = cells[: cells.index(cell) + 1]
    return any(
        re.search(r"\binstall\b", one.node.source) for one in (so_far if is_unconditional else so_far[-2:])
    )
