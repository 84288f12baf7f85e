"""Keeps what cells write: streams merged and masked as they come, and everything within its limit."""

import json
from collections.abc import Callable
from typing import Any

from nbformat import NotebookNode

from harness import limits
from harness.execution.streams import BoundedText
from harness.masking.masker import MaskedStream, Masker

LAST_WORDS = 8 * limits.KIB  # of what a cell prints after it has met a limit


class NotebookAllowance:
    def __init__(self) -> None:
        self.left = limits.NOTEBOOK_OUTPUT_BYTES


class CellOutputs:
    """nbclient appends the rich outputs that `admit` lets through; the streams are written here."""

    def __init__(
        self, cell: NotebookNode, allowance: NotebookAllowance, masker: Masker, echo: Callable[[str], None]
    ) -> None:
        self._cell, self._allowance, self._masker, self._echo = cell, allowance, masker, echo
        self._masked: dict[str, MaskedStream] = {}
        self._open: tuple[NotebookNode, BoundedText] | None = None
        self._printed = self._size = self._left_out = 0
        self._overflow: tuple[NotebookNode, BoundedText] | None = None
        self.was_cut = False

    def write(self, name: str, text: str) -> None:
        if name not in self._masked:
            self._masked[name] = self._masker.stream()
        self._write_masked(name, self._masked[name].feed(text))

    def admit(self, content: dict[str, Any], always: bool = False) -> bool:
        size = _size_of(content)
        self._close_stream()
        if not always and not self._has_room(size):
            self._left_out += 1
            self._write_overflow("")
            return False
        self._charge(size)
        return True

    def cleared(self) -> None:
        self._allowance.left += self._size
        self._printed = self._size = self._left_out = 0
        self._open = self._overflow = None

    def settle(self) -> None:
        """Bring the cell's outputs up to date, for saving."""
        if self._open:
            self._open[0].text = self._open[1].text()
        if self._overflow:
            left_out = f" {self._left_out} outputs are left out." if self._left_out else ""
            note = f"[nbharness: the output limit was reached.{left_out}]\n"
            self._overflow[0].text = note + self._overflow[1].text()

    def finish(self) -> None:
        for name, stream in self._masked.items():
            self._write_masked(name, stream.flush())
        self._masked.clear()
        self.settle()
        self._close_stream()

    def _write_masked(self, name: str, text: str) -> None:
        if not text:
            return
        self._echo(text)
        if self._open and self._open[0].name != name:
            self._close_stream()
        if not self._open:
            room = min(limits.STREAM_CHARACTERS - self._printed, self._allowance.left)
            if self._overflow or room < LAST_WORDS or not self._has_room(0):
                self._write_overflow(text)
                return
            self._open = self._append_stream(name), BoundedText(room)
        self._open[1].write(text)

    def _write_overflow(self, text: str) -> None:
        self._overflow = self._overflow or (self._append_stream("stdout"), BoundedText(LAST_WORDS))
        self._overflow[1].write(text)
        self.was_cut = True

    def _append_stream(self, name: str) -> NotebookNode:
        output = NotebookNode(output_type="stream", name=name, text="")
        self._cell.outputs.append(output)
        return output

    def _close_stream(self) -> None:
        if self._open:
            self.settle()
            self._printed += self._open[1].size
            self._charge(self._open[1].size)
            self._open = None

    def _has_room(self, size: int) -> bool:
        room = min(limits.CELL_OUTPUT_BYTES - self._size, self._allowance.left)
        return size <= room and len(self._cell.outputs) < limits.CELL_OUTPUTS

    def _charge(self, size: int) -> None:
        self._size += size
        self._allowance.left -= size


def _size_of(content: dict[str, Any]) -> int:
    data = content.get("data")
    values = data.values() if isinstance(data, dict) else [content]
    return sum(len(value if isinstance(value, str) else json.dumps(value)) for value in values)
