"""Notebooks by label, so that "fails only on 1.35" shows at a glance."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from harness.model.records import Status
from harness.model.results import NotebookResult

WORST_FIRST = (
    Status.FAILED,
    Status.TIMEOUT,
    Status.ERROR,
    Status.CANCELLED,
    Status.FLAKY,
    Status.XFAILED,
    Status.PASSED,
    Status.SKIPPED,
)


@dataclass(frozen=True)
class GridRow:
    name: str
    by_label: dict[str, NotebookResult]

    @property
    def remark(self) -> str:
        ran = {label: n.status for label, n in self.by_label.items() if n.status is not Status.SKIPPED}
        failing = [label or "no label" for label, status in ran.items() if status.is_failure]
        if failing and any(status.is_pass for status in ran.values()):
            return f"fails only on {', '.join(sorted(failing, key=natural_order))}"
        return "fails everywhere it ran" if 1 < len(failing) == len(ran) else ""


@dataclass(frozen=True)
class Grid:
    labels: list[str]
    rows: list[GridRow]


def natural_order(text: str) -> list[tuple[str, int]]:
    """1.9 comes before 1.10."""
    return [(word, int(digits or -1)) for word, digits in re.findall(r"([^0-9]*)([0-9]{0,18})", text)]


def grid(notebooks: Iterable[NotebookResult]) -> Grid | None:
    """None when there is only one label."""
    rows: dict[str, GridRow] = {}
    for notebook in notebooks:
        rows.setdefault(notebook.name, GridRow(notebook.name, {})).by_label[notebook.label] = notebook
    labels = sorted({label for row in rows.values() for label in row.by_label}, key=natural_order)

    def worst(row: GridRow) -> int:
        return min(WORST_FIRST.index(notebook.status) for notebook in row.by_label.values())

    return Grid(labels, sorted(rows.values(), key=worst)) if len(labels) > 1 else None
