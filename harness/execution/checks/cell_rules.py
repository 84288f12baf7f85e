"""The registry's `cells` rules: skip a cell, expect an error of it, or swap text in it."""

from harness.execution.attempt.cell import Cell
from harness.execution.attempt.check import Check, NotebookRun
from harness.model.plan import CellRule
from harness.model.records import Status
from harness.model.verdict import Verdict
from harness.text import first_line


class CellRules(Check):
    """Rules choose cells by the source as it is saved. Of two that choose one cell, the later wins."""

    def __init__(self, run: NotebookRun) -> None:
        super().__init__(run)
        self._must_raise: dict[Cell, str] = {}

    @classmethod
    def applies(cls, run: NotebookRun) -> bool:
        return bool(run.job.notebook.cells)

    def prepare(self) -> None:
        rules = self.run.job.notebook.cells
        for cell in self.run.cells:
            chosen = [rule for rule in rules if (rule.skip or rule.raises) and _chooses(rule, cell)]
            if chosen:
                self._apply(chosen[-1], cell)
            for rule in rules:
                if rule.replace and rule.replace in cell.node.source and not cell.skip:
                    cell.node.source = cell.node.source.replace(rule.replace, rule.replacement)
                    swap = {"old": rule.replace, "new": rule.replacement}
                    cell.node.metadata.nbharness.setdefault("replaced", []).append(
                        self.run.masker.mask_data(swap)
                    )

    def _apply(self, rule: CellRule, cell: Cell) -> None:
        marks, cell.skip = cell.node.metadata.nbharness, rule.skip
        marks.pop("skipped", None)
        if rule.skip:
            which = f'tagged "{rule.tag}"' if rule.tag else f'that contain "{rule.contains}"'
            marks.skipped = self.run.masker.mask(f"the registry skips cells {which}")
        elif rule.raises:
            cell.expects_error = True
            self._must_raise[cell] = marks.expected_error = rule.raises

    async def judge(self, cell: Cell) -> Verdict:
        expected, error = self._must_raise.get(cell), cell.error
        # The kernel gives an error's name without its module.
        if expected is None or (error and error.get("ename") in (expected, expected.rpartition(".")[2])):
            return Verdict()
        del cell.node.metadata.nbharness["expected_error"]
        failure = cell.failure(self.run.masker, error)
        raised = ": ".join(filter(None, [failure.error_name, first_line(failure.error_value)])) or "nothing"
        return Verdict(Status.FAILED, f"{cell.name}: expected {expected}, but it raised {raised}", failure)


def _chooses(rule: CellRule, cell: Cell) -> bool:
    has_tag = rule.tag is None or rule.tag in cell.tags
    return has_tag and (rule.contains is None or rule.contains in cell.node.source)
