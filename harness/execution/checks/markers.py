"""What a notebook's own tags, comments and metadata ask of nbclient, nbval and nbmake."""

from collections.abc import Mapping
from typing import Any

from harness.execution.attempt.cell import Cell
from harness.execution.attempt.check import Check
from harness.model.records import Status
from harness.model.verdict import Verdict

SKIP = ("skip-execution", "nbval-skip")
RAISES = ("raises-exception", "nbval-raises-exception")
CHECK_OUTPUT = "nbval-check-output"
IGNORE_OUTPUT = ("nbval-ignore-output", "pytest-validate-ignore-output")
# nbval takes each of its tags as a comment too, on a line of its own.
COMMENTS = {
    tag.upper().replace("-", "_"): tag
    for tag in ("nbval-skip", "nbval-raises-exception", CHECK_OUTPUT, *IGNORE_OUTPUT)
}


def markers_of(cell: Cell) -> list[str]:
    """Its tags, and then its comments as tags. Of two that conflict, nbval takes the later."""
    source = cell.node.source
    lines = map(str.strip, source.splitlines()) if "NBVAL_" in source or "PYTEST_" in source else ()
    comments = (line.lstrip("#").strip() for line in lines if line.startswith("#"))
    return [*cell.tags, *(COMMENTS[comment] for comment in comments if comment in COMMENTS)]


def wants_output_checked(cell: Cell, default: bool) -> bool:
    stated = [marker for marker in markers_of(cell) if marker in (CHECK_OUTPUT, *IGNORE_OUTPUT)]
    return stated[-1] == CHECK_OUTPUT if stated else default


class Markers(Check):
    """Comes before the registry's rules, which win."""

    def prepare(self) -> None:
        self._overruled_timeout: float | None = None
        for cell in self.run.cells:
            for marker in markers_of(cell):
                if marker in SKIP:
                    cell.skip = True
                    cell.node.metadata.nbharness.skipped = f"it is marked {marker}"
                elif marker in RAISES:
                    cell.expects_error = True
                    cell.node.metadata.nbharness.expected_error = "any"
        settings = self.run.source["metadata"].get("execution")
        if isinstance(settings, Mapping):
            self._apply_timeout(settings.get("timeout"))
            self._apply_allow_errors(settings.get("allow_errors"))

    def conclude(self, outcome: Verdict) -> Verdict:
        if outcome.status is Status.TIMEOUT and self._overruled_timeout is not None:
            self.run.warn(
                f"its metadata's execution.timeout of {self._overruled_timeout:g} is for each cell, and "
                "does not raise the limit for the whole notebook. Set `timeout` in the registry"
            )
        return Verdict()

    def _apply_timeout(self, seconds: Any) -> None:
        """As in nbclient, it is for each cell, and zero or less means no limit."""
        if seconds is None or self.run.job.notebook.cell_timeout is not None:
            return
        if isinstance(seconds, bool) or not isinstance(seconds, int | float):
            self.run.warn("its metadata's execution.timeout is not a number of seconds, and was not applied")
        elif 0 < seconds < self.run.job.notebook.timeout:
            for cell in self.run.cells:
                cell.timeout = seconds
        else:
            self._overruled_timeout = seconds

    def _apply_allow_errors(self, allowed: Any) -> None:
        if allowed is None or self.run.job.notebook.allow_errors is not None:
            return
        if not isinstance(allowed, bool):
            self.run.warn("its metadata's execution.allow_errors is not true or false, and was not applied")
            return
        for cell in self.run.cells:
            cell.allow_errors = allowed
