"""The notebooks' code, read when a parameter, a rule or a run first needs it."""

from pathlib import Path
from typing import Any

from harness.model.plan import CellRule
from harness.notebook_file import UnreadableNotebook, read_notebook
from harness.registry.entries import Target
from harness.registry.notebook_code import NotebookCode, analyse


class Sources:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._analysed: dict[tuple[str, tuple[CellRule, ...]], NotebookCode | None] = {}
        self._outlines: dict[str, dict[str, Any] | None] = {}

    def notebook(self, path: str) -> dict[str, Any] | None:
        """Return it without its outputs; or None if it is unreadable: the run fails it, `check` says why."""
        if path not in self._outlines:
            try:
                notebook = read_notebook(self._root / path)
                for cell in notebook["cells"]:
                    cell.pop("outputs", None)
                    cell.pop("attachments", None)
                notebook["metadata"].pop("widgets", None)
                self._outlines[path] = notebook
            except UnreadableNotebook:
                self._outlines[path] = None
        return self._outlines[path]

    def code(self, target: Target) -> NotebookCode | None:
        """Return what is known of its code, as its `cells` rules leave it."""
        key = target.path, target.rules
        if key not in self._analysed:
            notebook = self.notebook(target.path)
            try:
                self._analysed[key] = analyse(notebook, target.rules) if notebook else None
            except RecursionError:
                self._analysed[key] = None
        return self._analysed[key]

    def takes(self, target: Target, parameter: str) -> bool:
        """An unreadable notebook takes anything, so that its one real fault is the one reported."""
        code = self.code(target)
        return code is None or code.takes(parameter)
