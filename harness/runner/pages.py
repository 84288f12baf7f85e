"""Notebook pages, each rendered in a fork of the agent: in parallel, and at no risk to the driver."""

import contextlib
import threading
from collections.abc import Callable
from pathlib import Path

from harness.errors import HarnessError, describe_error
from harness.execution.job import Context
from harness.execution.workers.pool import Workers
from harness.model.events import RunWarned
from harness.model.results import NotebookResult

WARM_UP = f"{__name__}:warm_up"
PAGE_SECONDS = 120


class PageWritten:
    pass


def warm_up() -> None:
    from harness.report.html import page

    page.warm_up()


def render(context: Context, notebook: NotebookResult) -> None:
    from harness.report.html.page import write_page

    write_page(context.config.output, notebook, (context.config.root / notebook.path).parent)


def start_page(
    workers: Workers, output: Path, notebook: NotebookResult, post: Callable[[object], None]
) -> None:
    """Posts PageWritten, and before it the OSError if the disk refused."""

    def write() -> None:
        try:
            workers.call_here(f"{__name__}:render", notebook).result(PAGE_SECONDS)
        except OSError as error:
            post(error)
        except HarnessError as error:
            from harness.report.html.page import write_plain_page

            post(
                RunWarned(
                    f"The page of {notebook.name} lacks its cells, since {error}. Try: nbharness report"
                )
            )
            with contextlib.suppress(OSError):
                write_plain_page(output, notebook, describe_error(error))
        finally:
            post(PageWritten())

    threading.Thread(target=write, daemon=True).start()
