"""A code cell of the copy that runs: how it is to run, and what came of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from nbformat import NotebookNode

from harness.limits import KIB
from harness.masking.masker import Masker
from harness.model.records import CellFailure
from harness.text import first_line, strip_ansi

LONGEST_TRACEBACK = 32 * KIB
Error = Mapping[str, Any]  # with the protocol's ename, evalue and traceback; a shown one has our `line`


@dataclass(eq=False)
class Cell:
    node: NotebookNode  # in the executed notebook, with its `source` and `outputs`
    # These start as the registry and Jupyter's own tags say. A check may change them in `prepare`.
    timeout: float | None = None
    skip: bool = False
    expects_error: bool = False
    allow_errors: bool = False  # unlike an expected error, an allowed one is counted
    # These are filled in as it runs.
    reply: Mapping[str, Any] = field(default_factory=dict)  # the content of its execute_reply
    shown_errors: list[Error] = field(default_factory=list)  # also those in widgets, and those cleared

    def __post_init__(self) -> None:
        self._line_ends = self.node.source.count("\n")  # a rule may replace text, and so move lines

    @property
    def number(self) -> int:
        """In the source notebook, from 1. The injected parameters are 0."""
        return int(self.node.metadata.nbharness.number)

    @property
    def name(self) -> str:
        return f"cell {self.number}" if self.number else "the injected parameters"

    @property
    def tags(self) -> list[str]:
        return list(self.node.metadata.get("tags", ()))

    @property
    def printed(self) -> str:
        """Masked, and without colours."""
        return strip_ansi("".join(one.text for one in self.node.outputs if one.output_type == "stream"))

    @property
    def error(self) -> Error | None:
        """What it raised, or else the first error that it showed. An exit with status 0 comes last."""
        # The reply to a failed __repr__ names the error "NoneType", and that to an aborted cell names none.
        raised = [self.reply] if self.reply.get("ename") not in (None, "NoneType") else []
        if errors := [*raised, *self.shown_errors]:
            return min(errors, key=_is_clean_exit)
        return self.reply if self.reply.get("status", "ok") != "ok" else None

    @property
    def has_exited(self) -> bool:
        """Whether it ended the notebook in good order, as `sys.exit(0)` and `exit()` do."""
        if error := self.error:
            return _is_clean_exit(error) and not self.expects_error
        payloads = self.reply.get("payload") or ()
        return any(one.get("source") == "ask_exit" and not one.get("keepkernel") for one in payloads)

    def failure(self, masker: Masker, error: Error | None = None) -> CellFailure:
        """Masked before it is cut, so that no cut leaves half a secret."""
        error, start = error or {}, self.node.metadata.nbharness.get("line")
        alike = (one for one in reversed(self.shown_errors) if one.get("ename") == error.get("ename"))
        shown = error if "line" in error else next(alike, error)  # a reply has no line, or a stale traceback
        line = shown.get("line")
        is_as_written = self.node.source.count("\n") == self._line_ends
        return CellFailure(
            self.number,
            _head_and_tail(masker.mask(self.node.source)),
            masker.mask(str(error.get("ename") or "")),
            _head_and_tail(masker.mask(str(error.get("evalue", "")))),
            _head_and_tail(masker.mask("\n".join(map(str, shown.get("traceback") or ())))),
            line,
            start and start + (line - 1 if line and is_as_written else 0),
        )


def last_line(text: str) -> str:
    """The last line with anything on it, which is where a program says why it failed."""
    return first_line(strip_ansi(text[-8 * KIB :]).strip().rpartition("\n")[2])


def _is_clean_exit(error: Error) -> bool:
    return error.get("ename") == "SystemExit" and error.get("evalue") in ("", "0", "None", "False")


def _head_and_tail(text: str) -> str:
    half = LONGEST_TRACEBACK // 2
    if len(text) <= LONGEST_TRACEBACK:
        return text
    return f"{text[:half]}\n[nbharness: {len(text) - 2 * half} characters are left out]\n{text[-half:]}"
