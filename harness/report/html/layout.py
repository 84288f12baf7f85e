"""Where the pages and their files lie, relative to the output folder."""

from pathlib import Path

from harness.model.records import Attempt
from harness.model.results import NotebookResult

INDEX_FILE = "index.html"


def assets(output: Path) -> dict[Path, Path]:
    """The style sheets and scripts that all pages share: each one's source, by its place in this report."""
    return {
        output / "assets" / source.name: source for source in (Path(__file__).parent / "assets").iterdir()
    }


def attempt_folder(notebook: NotebookResult, attempt: Attempt) -> str:
    return f"{notebook.folder}/attempt-{attempt.number}"


def attempt_page(notebook: NotebookResult, attempt: Attempt) -> str:
    """The last attempt's page is the notebook's."""
    is_last = attempt is notebook.attempts[-1]
    return f"{notebook.folder if is_last else attempt_folder(notebook, attempt)}/index.html"


def page_files(notebook: NotebookResult, attempt: Attempt) -> str:
    """The folder for frames, the thumbnail and copies of images."""
    return f"{attempt_folder(notebook, attempt)}/page"
