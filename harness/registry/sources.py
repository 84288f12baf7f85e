"""The notebooks' code, read when a parameter or a template first needs it."""

from pathlib import Path

from harness.notebook_file import UnreadableNotebook, read_notebook
from harness.registry.notebook_code import NotebookCode, analyse


class Sources:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._analysed: dict[str, NotebookCode | None] = {}

    def code(self, path: str) -> NotebookCode | None:
        """Return None for an unreadable notebook: the run fails it, and `check` reports it."""
        if path not in self._analysed:
            try:
                self._analysed[path] = analyse(read_notebook(self._root / path))
            except (UnreadableNotebook, RecursionError):
                self._analysed[path] = None
        return self._analysed[path]

    def takes(self, path: str, parameter: str) -> bool:
        """An unreadable notebook takes anything, so that its one real fault is the one reported."""
        code = self.code(path)
        return code is None or code.takes(parameter)
