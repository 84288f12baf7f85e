"""What a source of verdicts is. Each is one subclass of `Check`, listed in `execution/execute.py`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from nbformat import NotebookNode

from harness.execution.attempt.cell import Cell
from harness.execution.attempt.session import KernelSession
from harness.execution.job import Context, Job
from harness.masking.guessing import guess
from harness.masking.masker import Masker
from harness.model.events import PhaseStarted, SecretFound
from harness.model.findings import Findings
from harness.model.records import CellFailure, Phase
from harness.model.verdict import Verdict

MOST_WARNINGS = 20


@dataclass
class NotebookRun:
    """What the checks of one attempt share."""

    context: Context
    job: Job
    masker: Masker
    source: Mapping[str, Any]  # the notebook as it was read, with its saved outputs
    document: NotebookNode  # the copy that runs
    cells: list[Cell]  # its code cells, with the injected parameters
    session: KernelSession
    findings: Findings = field(default_factory=Findings)
    warnings: list[str] = field(default_factory=list)

    def warn(self, warning: str, cell: Cell | None = None) -> None:
        """A warning about a cell begins with the cell's name."""
        if warning and warning not in self.warnings and len(self.warnings) < MOST_WARNINGS:
            self.warnings.append(warning)
            if cell and cell.number:
                self.findings.warning_cells[warning] = cell.number

    def allow_error(self, cell: Cell) -> None:
        """Count a cell whose error `allow_errors` lets pass."""
        if not cell.node.metadata.nbharness.get("allowed_error"):
            cell.node.metadata.nbharness.allowed_error = True
            self.findings.allowed_errors += 1

    def take_secrets(self, variables: Mapping[str, str]) -> bool:
        """Mask those among variables that the driver never saw, and tell it. Return whether one is new."""
        if is_new := self.masker.add_variables(variables):
            for name in guess(variables.items()):
                self.context.report(SecretFound(name, variables[name]))
        return is_new

    def enter(self, phase: Phase) -> None:
        self.context.report(PhaseStarted(self.job.notebook.name, phase))

    def listen(self, message_type: str, receive: Callable[[dict[str, Any]], None]) -> None:
        """Get the content of each message of this type, unless it is a cell's output. Never wait in there."""
        self.session.client.listeners[message_type].append(receive)


class Check:
    """One is made for each attempt to which it applies, and its methods are called in the order below.

    A method may raise an `EarlyEnd`, which ends the cells with that verdict. Whatever waits for the kernel
    goes through `run.session`, so that the timeout holds.
    """

    def __init__(self, run: NotebookRun) -> None:
        self.run = run

    @classmethod
    def applies(cls, run: NotebookRun) -> bool:
        return True

    def prepare(self) -> None:
        """Before the kernel starts."""

    async def kernel_started(self) -> None:
        """Called again for the new kernel, if the notebook restarts its own."""

    async def before_cell(self, cell: Cell) -> None:
        pass

    async def judge(self, cell: Cell) -> Verdict:
        """The cell has finished. Every check is asked, and `combine` decides whether the next cell runs."""
        return Verdict()

    async def examine(self, cell: Cell, failure: CellFailure) -> None:
        """Add to a failure, while the kernel is alive and idle. Use `session.try_for`."""

    async def before_kernel_exit(self) -> None:
        """The kernel is alive and idle, and is about to exit or restart. Use `session.try_for`."""

    def conclude(self, outcome: Verdict) -> Verdict:
        """The kernel has gone, or never started. Add to `run.findings`, and give a last verdict."""
        return Verdict()
