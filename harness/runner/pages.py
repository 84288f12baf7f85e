"""Notebook pages, each rendered in a fork of the agent: in parallel, and at no risk to the driver."""

import contextlib
from dataclasses import dataclass

from harness.errors import HarnessError, describe_error
from harness.execution.job import Context
from harness.execution.workers.protocol import Request
from harness.model.events import RunWarned
from harness.model.results import NotebookResult
from harness.runner.attempts import RunContext

WARM_UP = "harness.report.html.page:warm_up"
PAGE_SECONDS = 120


@dataclass(frozen=True)
class RenderPage(Request[Context, None, None]):
    notebook: NotebookResult

    def run(self, context: Context) -> None:
        from harness.report.html import page

        config = context.config
        page.write_page(config.output, self.notebook, (config.root / self.notebook.path).parent)


def write_page(context: RunContext, notebook: NotebookResult) -> None:
    """Raises OSError if the disk refused."""
    try:
        context.workers.call_here(RenderPage(notebook)).result(PAGE_SECONDS)
    except HarnessError as error:
        from harness.report.html.page import write_plain_page

        warning = f"The page of {notebook.name} lacks its cells, since {error}. Try: nbharness report"
        context.post(RunWarned(context.masker.mask(warning)))
        with contextlib.suppress(OSError):
            write_plain_page(context.output, notebook, context.masker.mask(describe_error(error)))
