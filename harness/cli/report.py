"""`nbharness report`: renders a stored run again, or merges several."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from harness.cli.flags import PATH
from harness.errors import InfrastructureError

if TYPE_CHECKING:
    from harness.results import Results

DEFAULT_OUTPUT = Path("reports")


@click.command("report")
@click.argument("folders", nargs=-1, required=True, type=PATH, metavar="DIR...")
@click.option(
    "-o", "--output", type=PATH, metavar="DIR", help="Default: the one report that was named, else ./reports."
)
def command(folders: tuple[Path, ...], output: Path | None) -> None:
    """Render a run again, or merge several.

    Each DIR is the output folder of a finished or broken-off run, a merged report, or a folder with such
    folders below it. Where a label and name occur twice, the later run counts.
    """
    from harness.report import merge, wording
    from harness.text import strip_ansi

    try:
        stored = merge.find_runs(folders, output)
        if output is None:
            is_one_report = len(folders) == 1 and merge.holds_exactly(folders[0], stored)
            output = folders[0] if is_one_report else DEFAULT_OUTPUT
        with merge.gathered(stored, output) as runs:
            _render(output, runs)
    except OSError as error:
        raise InfrastructureError(
            f"{error.filename or output}: {error.strerror or error}. Mend that, and render the report again."
        ) from None
    click.echo(strip_ansi(f"{wording.verdict(runs)} ({wording.counts_line(runs)})"))
    click.echo(f"Report: {output / 'index.html'}")


def _render(output: Path, runs: Sequence["Results"]) -> None:
    from harness.report.html.index import write_index
    from harness.report.html.page import write_page, write_plain_page
    from harness.report.junit import write_junit
    from harness.report.results_json import write_results
    from harness.report.shielded import Shield
    from harness.report.summary import write_summary
    from harness.report.totals import all_notebooks

    shield = Shield(output)
    with shield.around("results.json"):  # first, since it marks a merged folder as a report
        write_results(output, runs)
    for notebook in all_notebooks(runs):
        with shield.around(f"the page of {notebook.name}"):
            try:
                write_page(output, notebook)
            except Exception as error:
                write_plain_page(output, notebook, f"The notebook could not be shown: {error}")
                raise
    for name, write in (
        ("index.html", write_index),
        ("junit.xml", write_junit),
        ("summary.md", write_summary),
    ):
        with shield.around(name):
            write(output, runs)
    if shield.failure:
        raise InfrastructureError(shield.failure)
