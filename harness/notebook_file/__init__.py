"""Reads notebooks as people save them: as .ipynb, or in one of jupytext's text formats."""

from harness.notebook_file.reading import UnreadableNotebook, has_code, read_notebook

__all__ = ["UnreadableNotebook", "has_code", "read_notebook"]
