"""Reads notebooks as people save them: as .ipynb, or in one of jupytext's text formats."""

from harness.notebook_file.reading import UnreadableNotebook, read_notebook

__all__ = ["UnreadableNotebook", "read_notebook"]
