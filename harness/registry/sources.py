"""The notebooks' code, read when a parameter or a template first needs it."""

from pathlib import Path
from typing import Any

from harness.notebook_file import UnreadableNotebook, read_notebook
from harness.registry.notebook_code import NotebookCode, analyse


class Sources:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._analysed: dict[str, NotebookCode | None] = {}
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

    def code(self, path: str) -> NotebookCode | None:
        if path not in self._analysed:
            try:
                notebook = self.notebook(path)
                self._analysed[path] = analyse(notebook) if notebook else None
            except RecursionError:
                self._analysed[path] = None
        return self._analysed[path]

    def takes(self, path: str, parameter: str) -> bool:
        """An unreadable notebook takes anything, so that its one real fault is the one reported."""
        code = self.code(path)
        return code is None or code.takes(parameter)
