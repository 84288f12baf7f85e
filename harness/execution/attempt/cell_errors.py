"""The check that every notebook gets: a cell that raises or shows an error fails."""

import re

from harness.execution.attempt.cell import Cell
from harness.execution.attempt.check import Check
from harness.execution.packages.layers import installs_packages
from harness.model.records import Status
from harness.model.verdict import Verdict
from harness.text import first_line, strip_ansi
from harness.units import describe_exit

_QUOTED_WORDS = r"""(['"])[^'"]*\binstall\b[^'"]*\1"""  # as in: grep "pip install"
ADVICE = {
    "StdinNotImplementedError": "nobody can answer input() in CI. Use a parameter instead",
}


class CellErrors(Check):
    async def judge(self, cell: Cell) -> Verdict:
        if not cell.error or cell.expects_error or cell.has_exited:
            return Verdict()
        if cell.allow_errors:
            self.run.findings.allowed_errors += 1
            cell.node.metadata.nbharness.allowed_error = True
            return Verdict()
        failure = cell.failure(self.run.masker, cell.error)
        name = failure.error_name or "the kernel reported an error"
        detail = ADVICE.get(name) or first_line(failure.error_value)
        if name == "ModuleNotFoundError" and (python := self.run.session.python):
            detail += f" (in {python}: install it there, or use --python or requirements)"
        return Verdict(Status.FAILED, f"{cell.name}: {name}{': ' + detail if detail else ''}", failure)


class Commands(Check):
    async def judge(self, cell: Cell) -> Verdict:
        for command, status in self.run.session.client.failed_commands:
            if installs_packages([re.sub(_QUOTED_WORDS, "", command)]) and not (
                cell.expects_error or cell.allow_errors
            ):
                printed = "".join(
                    output.text for output in cell.node.outputs if output.output_type == "stream"
                )
                lines = [line for line in strip_ansi(printed).splitlines() if line.strip()]
                errors = [line for line in lines if line.lower().startswith("error")]
                message = first_line((errors or lines or [describe_exit(status)])[-1])
                failure = cell.failure(
                    self.run.masker, {"ename": "InstallError", "evalue": message, "traceback": lines}
                )
                return Verdict(Status.FAILED, f"{cell.name}: the install failed: {message}", failure)
            shown = first_line(self.run.masker.mask(command), 80)
            self.run.warn(f"{cell.name}: `{shown}` ended with {describe_exit(status)}")
        return Verdict()
