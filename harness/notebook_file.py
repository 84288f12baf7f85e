"""Reads notebooks and text files as people save them."""

import codecs
import json
import re
from pathlib import Path
from typing import Any

from harness import limits
from harness.text import one_line
from harness.units import format_bytes

_BYTE_ORDER_MARKS = (  # UTF-32's little-endian mark starts with UTF-16's
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_MERGE_MARKER = re.compile(r"^<{7}( |$)", re.MULTILINE)
_LATEST_MINOR = 5  # a later one may add types of cell
_REPAIR = "Restore it from version control, or save it again from Jupyter"


class UnreadableNotebook(Exception):
    """The message gives the cause and the next step."""


class UndecodableText(ValueError):
    def __init__(self, line: int) -> None:
        super().__init__(line)
        self.line = line

    def __str__(self) -> str:
        return f"line {self.line} is not UTF-8 or UTF-16 text. Save the file as UTF-8"


def decode_text(data: bytes) -> str:
    """Return UTF-8, -16 or -32 as text with plain line ends. Legacy encodings can't be told apart: raise."""
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and data[:2].count(0) == 1:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        return _plain_line_ends(data.decode(encoding).lstrip("\ufeff"))
    except UnicodeDecodeError as error:
        raise UndecodableText(data.count(b"\n", 0, error.start) + 1) from None


def merge_marker_line(text: str) -> int | None:
    marker = _MERGE_MARKER.search(text)
    return text.count("\n", 0, marker.start()) + 1 if marker else None


def read_notebook(path: Path) -> dict[str, Any]:
    """Return the notebook in format 4, with each cell's source as one string."""
    text = _read_text(path)
    try:
        notebook = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UnreadableNotebook(_why_not_json(text, error)) from None
    if not isinstance(notebook, dict) or not notebook.keys() & {"cells", "worksheets"}:
        raise UnreadableNotebook(f"the file is JSON but not a notebook: it has no cells. {_REPAIR}")
    version = str(notebook.get("nbformat") or 4)
    if version in ("1", "2", "3"):
        notebook = _upgraded(text, version)
    elif version not in ("4", "4.0"):
        raise UnreadableNotebook(f"notebook format {version[:20]} is unknown. Save it in format 4")
    return _tidied(notebook)


def _read_text(path: Path) -> str:
    try:
        if path.exists() and not path.is_file():
            raise UnreadableNotebook("it is not a file. Correct the path")
        if (size := path.stat().st_size) > limits.NOTEBOOK_BYTES:
            raise UnreadableNotebook(
                f"the file is too large: {format_bytes(size)}, and the limit is "
                f"{format_bytes(limits.NOTEBOOK_BYTES)}. Clear its outputs"
            )
        return decode_text(path.read_bytes())
    except FileNotFoundError:
        raise UnreadableNotebook("the file is missing. Restore it, or correct the path") from None
    except OSError as error:
        raise UnreadableNotebook(f"the file can't be read: {error.strerror}. Check its permissions") from None
    except UndecodableText as error:
        raise UnreadableNotebook(f"the file is not JSON: {error}") from None


def _why_not_json(text: str, error: Exception) -> str:
    if not text.strip():
        return f"the file is empty. {_REPAIR}"
    if text.startswith("version https://git-lfs"):
        return "the file is a Git LFS pointer. Run `git lfs pull`, or check out with `lfs: true`"
    if line := merge_marker_line(text):
        return f"the file has merge conflict markers at line {line}. Resolve the conflict"
    if text.lstrip()[:15].lower().startswith(("<!doctype html", "<html")):
        return "the file is not JSON but a web page. Download the raw notebook"
    if isinstance(error, json.JSONDecodeError):
        return f"the file is not JSON (line {error.lineno}, column {error.colno}: {error.msg}). {_REPAIR}"
    return f"the file's JSON is nested too deeply or has an overlong number. {_REPAIR}"


def _upgraded(text: str, version: str) -> dict[str, Any]:
    import nbformat

    try:
        notebook: dict[str, Any] = json.loads(json.dumps(nbformat.convert(nbformat.reader.reads(text), 4)))
    except Exception as error:  # the converters assume a valid file, and fail in any way on another
        cause = one_line(str(error), 200)
        raise UnreadableNotebook(f"format {version} could not be converted ({cause}). {_REPAIR}") from None
    return notebook


def _tidied(notebook: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(notebook.get("cells"), list):
        raise UnreadableNotebook(f'the file is not a notebook: "cells" is not a list. {_REPAIR}')
    notebook["nbformat"] = 4
    minor = re.match("[0-9]{1,3}", str(notebook.get("nbformat_minor")))
    notebook["nbformat_minor"] = int(minor[0]) if minor else 0
    _ensure(notebook, "metadata", {})
    for key in ("kernelspec", "language_info"):
        if not isinstance(notebook["metadata"].get(key, {}), dict):
            del notebook["metadata"][key]
    for number, cell in enumerate(notebook["cells"], 1):
        _tidy_cell(cell, number, from_the_future=notebook["nbformat_minor"] > _LATEST_MINOR)
    return notebook


def _tidy_cell(cell: Any, number: int, from_the_future: bool) -> None:
    if not isinstance(cell, dict) or not isinstance(cell.get("cell_type"), str):
        raise UnreadableNotebook(f"cell {number} has no cell_type. {_REPAIR}")
    if cell["cell_type"] not in ("code", "markdown", "raw") and not from_the_future:
        raise UnreadableNotebook(f'cell {number} has the unknown type "{cell["cell_type"][:40]}". {_REPAIR}')
    source = cell.get("source") or ""
    lines = source if isinstance(source, list) else [source]
    if not all(isinstance(line, str) for line in lines):
        raise UnreadableNotebook(f"the source of cell {number} is not text. {_REPAIR}")
    if "source" not in cell and cell["cell_type"] == "code":
        raise UnreadableNotebook(f"cell {number} has no source. {_REPAIR}")
    cell["source"] = _plain_line_ends("".join(lines))
    _ensure(cell, "metadata", {})
    if "tags" in cell["metadata"]:
        tags = cell["metadata"]["tags"]
        tags = tags if isinstance(tags, list) else [tags]
        cell["metadata"]["tags"] = list(dict.fromkeys(tag for tag in tags if isinstance(tag, str) and tag))
    if cell["cell_type"] == "code":
        _ensure(cell, "outputs", [])
        cell.setdefault("execution_count", None)


def _ensure(mapping: dict[str, Any], key: str, default: Any) -> None:
    if type(mapping.get(key)) is not type(default):
        mapping[key] = default


def _plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
