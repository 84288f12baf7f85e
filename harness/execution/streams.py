"""Printed text as a terminal would leave it, in bounded memory."""

import io
import re

# Each choice starts with a literal, which lets `re` skip plain text many times faster.
_CONTROL = re.compile(r"(\r|\x08\x08*|\x1b\[[02]?K)")
_UNFINISHED_CONTROL = re.compile(r"\x1b(?:\[[02]?)?\Z")
_BLOCK = 64 * 1024
_LONGEST_BROKEN_LINE = 200  # the cut moves to a line's end when one is this near


class BoundedText:
    """Follows carriage returns, backspaces and erase-line codes. Past the limit, keeps head and tail."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._tail_limit = limit - limit // 2
        self._head = ""  # set at the first cut
        self._dropped = 0
        self._screen = io.StringIO(newline="")  # all after the cut; its position is the cursor
        self._length = 0
        self._line_start = 0
        self._unfinished = ""

    @property
    def size(self) -> int:
        """The characters of output that are kept: at most the limit."""
        return min(self._limit, len(self._head) + self._length + len(self._unfinished))

    def write(self, text: str) -> None:
        for start in range(0, len(text), _BLOCK):
            block = self._unfinished + text[start : start + _BLOCK]
            unfinished = _UNFINISHED_CONTROL.search(block[-3:])
            self._unfinished = unfinished[0] if unfinished else ""
            pieces = _CONTROL.split(block.removesuffix(self._unfinished).replace("\r\n", "\n"))
            for index, piece in enumerate(pieces):
                if index % 2:
                    self._obey(piece)
                elif piece:
                    self._print(piece)
            if self._length > self._limit:
                self._drop_middle()

    def text(self) -> str:
        head, tail = self._head, self._screen.getvalue() + self._unfinished
        if not self._dropped:
            return tail
        total = len(head) + self._dropped + len(tail)
        tail = tail[max(0, len(tail) - self._tail_limit) :]
        near = min(_LONGEST_BROKEN_LINE, self._limit // 8)
        head = head[: head.rfind("\n", len(head) - near) + 1 or None]
        tail = tail[tail.find("\n", 0, min(near, len(tail) - 1)) + 1 :]
        note = f"[... {total - len(head) - len(tail):,} characters cut; the limit is {self._limit:,} ...]\n"
        return head + ("" if head.endswith("\n") else "\n") + note + tail

    def _print(self, text: str) -> None:
        rest_of_line, newline, later_lines = text.partition("\n")
        self._screen.write(rest_of_line)
        if newline:
            self._screen.seek(0, io.SEEK_END)
            self._screen.write(newline + later_lines)
            self._line_start = self._screen.tell() - (len(later_lines) - later_lines.rfind("\n") - 1)
        self._length = max(self._length, self._screen.tell())

    def _obey(self, control: str) -> None:
        if control[0] == "\b":
            self._screen.seek(max(self._line_start, self._screen.tell() - len(control)))
            return
        if control in ("\r", "\x1b[2K"):
            self._screen.seek(self._line_start)
        if control != "\r":
            self._length = self._screen.truncate()

    def _drop_middle(self) -> None:
        text, cursor = self._screen.getvalue(), self._screen.tell()
        removed = len(text) - self._tail_limit
        if not self._dropped:
            self._head = text[: self._limit // 2]
            self._dropped = -len(self._head)
        self._dropped += removed
        self._screen = io.StringIO(text[removed:], newline="")
        self._screen.seek(max(0, cursor - removed))
        self._length -= removed
        self._line_start = max(0, self._line_start - removed)
