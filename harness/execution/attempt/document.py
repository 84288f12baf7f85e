"""The executed notebook: made from the source, with parameters injected, and saved masked."""

import json
import logging
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from harness.execution.kernel.choice import KernelChoice
from harness.files import write_whole
from harness.masking.masker import Masker
from harness.masking.notebook import masked_notebook
from harness.model.verdict import NotebookFailed

VALID_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")
STALE_CELL_METADATA = ("execution", "papermill", "ExecuteTime")


def blank_document(source: Mapping[str, Any]) -> NotebookNode:
    """A valid 4.5 notebook with no outputs, each cell numbered as in the source."""
    ids: set[str] = set()
    cells = [_blank_cell(cell, number, ids) for number, cell in enumerate(source["cells"], 1)]
    metadata = {
        key: value for key, value in source["metadata"].items() if key not in ("widgets", "papermill")
    }
    document: NotebookNode = nbformat.from_dict(
        {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
    )
    return document


def _blank_cell(cell: Mapping[str, Any], number: int, ids: set[str]) -> dict[str, Any]:
    cell_id = str(cell.get("id", ""))
    if cell_id in ids or not VALID_ID.fullmatch(cell_id):
        cell_id = secrets.token_hex(6)
    ids.add(cell_id)
    metadata = {key: value for key, value in cell["metadata"].items() if key not in STALE_CELL_METADATA}
    tags = metadata.pop("tags", None)
    if tags and isinstance(tags, list):
        metadata["tags"] = list(dict.fromkeys(map(str, tags)))
    kind = cell.get("cell_type") if cell.get("cell_type") in ("code", "markdown") else "raw"
    blank = {
        "cell_type": kind,
        "id": cell_id,
        "metadata": {**metadata, "nbharness": {"number": number}},
        "source": cell["source"],
    }
    if kind == "code":
        blank.update(execution_count=None, outputs=[])
    elif cell.get("attachments"):
        blank["attachments"] = cell["attachments"]
    return blank


def name_kernel(document: NotebookNode, kernel: KernelChoice) -> None:
    """Record the kernel that really runs it, in place of one that is absent, another or incomplete."""
    saved = document.metadata.get("kernelspec")
    if not (isinstance(saved, dict) and saved.get("name") == kernel.name and saved.get("display_name")):
        document.metadata["kernelspec"] = {
            "name": kernel.name,
            "display_name": kernel.name,
            "language": kernel.language,
        }


def import_papermill() -> Any:
    """Half a second that a run with no parameters is spared."""
    from papermill import parameterize

    logging.getLogger("papermill").setLevel(logging.ERROR)
    return parameterize


def inject_parameters(document: NotebookNode, parameters: Mapping[str, Any], kernel: KernelChoice) -> None:
    papermill = import_papermill()
    from papermill.exceptions import PapermillException

    document.metadata.papermill = {}  # papermill counts on these, from its own loader
    for cell in document.cells:
        cell.metadata.setdefault("tags", [])
    try:
        papermill.parameterize_notebook(
            document, dict(parameters), kernel_name=kernel.name, language=_papermill_language(kernel)
        )
    except PapermillException:
        reason = f"papermill cannot inject parameters into {kernel.language}. Pass them through env"
        raise NotebookFailed(reason) from None
    for cell in document.cells:
        cell.metadata.setdefault("nbharness", NotebookNode(number=0))


def _papermill_language(kernel: KernelChoice) -> str:
    return "R" if kernel.language == "r" else kernel.language


def save_document(document: NotebookNode, path: Path, masker: Masker) -> None:
    content = masked_notebook(document, masker) if masker.values else document
    try:
        text = json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False, default=str)
    except ValueError:  # JSON has no NaN or Infinity, so they are kept as text
        finite = json.loads(json.dumps(content, default=str), parse_constant=str)
        text = json.dumps(finite, indent=1, ensure_ascii=False)
    write_whole(path, text + "\n")
