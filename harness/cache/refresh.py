"""Brings a stored pass up to date with its source, whose Markdown may have changed since."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.cache.fingerprint import code_cells
from harness.files import write_whole
from harness.masking.masker import Masker
from harness.model.records import Attempt


def prose_of(source: Mapping[str, Any]) -> list[object]:
    """All that `refresh` takes from the source."""
    return [
        cell["metadata"].get("nbharness") if cell["cell_type"] == "code" else cell for cell in source["cells"]
    ]


def refresh(
    attempt: Attempt, output: Path, source: Mapping[str, Any], old_numbers: list[int], masker: Masker
) -> None:
    """`old_numbers` are those that its code cells had when it ran."""
    from harness.execution.attempt.document import blank_document

    assert attempt.notebook
    executed = json.loads((output / attempt.notebook).read_bytes())
    numbers = dict(zip(old_numbers, code_numbers(source), strict=True))
    cells = {cell.metadata.nbharness.number: cell for cell in blank_document(source).cells}
    fresh: dict[float, Any] = {
        n: masker.mask_data(cell) for n, cell in cells.items() if cell.cell_type != "code"
    }
    place = 0.0
    for cell in code_cells(executed):
        own = cell["metadata"]["nbharness"]
        if own["number"]:
            place = numbers[own["number"]]
            own |= cells[place].metadata.nbharness
            cell["id"] = cells[place].id
        else:  # the injected parameters stay behind the cell that they followed
            place += 0.01
        fresh[place] = cell
    executed["cells"] = [fresh[place] for place in sorted(fresh)]
    write_whole(output / attempt.notebook, json.dumps(executed, indent=1, ensure_ascii=False) + "\n")

    def renumbered(text: str) -> str:
        return re.sub(r"^cell (\d+)", lambda match: f"cell {numbers.get(int(match[1]), match[1])}", text)

    attempt.warnings = [*map(renumbered, attempt.warnings)]
    for slow in attempt.slow_cells:
        slow.cell = numbers.get(slow.cell, slow.cell)
    for warning in attempt.python_warnings:
        warning.location = renumbered(warning.location)


def code_numbers(source: Mapping[str, Any]) -> list[int]:
    return [number for number, cell in enumerate(source["cells"], 1) if cell["cell_type"] == "code"]
