"""index.html: the verdict, the notebooks with failures first, the timeline and the run's facts."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.files import write_whole
from harness.model.events import Event, RunFinished
from harness.model.results import NotebookResult, Results
from harness.report import totals, wording
from harness.report.html.grid import WORST_FIRST, grid
from harness.report.html.layout import ASSETS_FOLDER, INDEX_FILE, own_assets, page_files
from harness.report.html.links import list_files
from harness.report.html.timeline import timeline
from harness.report.reporter import Reporter

_STATES = (*map(str, WORST_FIRST[:4]), "running", "queued", *map(str, WORST_FIRST[4:]))
_REASON_CHARACTERS_IN_ALL = 250_000  # so that a thousand long reasons leave the index small
_SHARE_OF_TIME = 0.03  # that rewriting the index may take during a run
_SHORTEST_PAUSE, _SIGN_OF_LIFE = 1.0, 10.0  # seconds


@dataclass(frozen=True)
class Row:
    notebook: NotebookResult
    state: str  # its status; during the run also "running" or "queued"
    reason: str
    page: str | None
    thumbnail: str | None
    failing_line: str


def write_index(output: Path, runs: Sequence[Results], *, live: bool = False) -> None:
    """With the style sheet and script that all pages share."""
    _write_assets(output)
    _write_index(output, runs, live)


def _write_assets(output: Path) -> None:
    for source in own_assets():
        write_whole(output / ASSETS_FOLDER / source.name, source.read_bytes())


def _write_index(output: Path, runs: Sequence[Results], live: bool) -> None:
    from harness.report.html import templating

    now = time.time() if live else None
    notebooks = totals.all_notebooks(runs)
    rows = sorted((_row(output, n, live) for n in notebooks), key=lambda row: _STATES.index(row.state))
    counts = Counter(row.state for row in rows)
    done = len(rows) - counts["running"] - counts["queued"]
    html = templating.render(
        "index.html",
        INDEX_FILE,
        runs=runs,
        now=now,
        verdict=f"Running: {done} of {len(rows)} done" if live else wording.verdict(runs),
        tone="running" if live else _tone(runs),
        rows=rows,
        longest_reason=min(_REASON_CHARACTERS_IN_ALL // max(len(rows), 1), 600),
        counts=counts,
        tags=sorted({tag for notebook in notebooks for tag in notebook.tags}),
        grid=grid(notebooks),
        timelines=[timeline(run, now) for run in runs],
        duration=now - runs[0].start.time if now else totals.duration(runs),
        cluster_logs=lambda paths: list_files(output, "Logs", paths, _cluster_folder(paths[0]), None),
    )
    write_whole(output / INDEX_FILE, html)


def _cluster_folder(log: str) -> str:
    return log.partition("cluster/")[0] + "cluster"


def _tone(runs: Sequence[Results]) -> str:
    """The status whose colour and sign the verdict gets."""
    return {0: "passed", 1: "failed", 3: "error", 4: "skipped"}.get(totals.exit_status(runs), "cancelled")


def _row(output: Path, notebook: NotebookResult, live: bool) -> Row:
    if live and notebook.finished is None:
        if notebook.running:
            progress = "cell {} of {}".format(*notebook.cell) if notebook.cell else "starting"
            return Row(notebook, "running", progress, None, None, "")
        waiting = f"waiting for {notebook.waits[-1][1]}" if notebook.waits else ""
        return Row(notebook, "queued", waiting, None, None, "")
    thumbnail, failing_line = None, ""
    if notebook.attempts:
        folder = page_files(notebook, notebook.attempts[-1])
        thumbnail = next((f"{folder}/{path.name}" for path in (output / folder).glob("thumbnail.*")), None)
    if notebook.status.is_failure and (failure := notebook.failure) and failure.line:
        failing_line = "".join(failure.source.split("\n")[failure.line - 1 : failure.line]).strip()
    return Row(notebook, str(notebook.status), notebook.reason, notebook.page, thumbnail, failing_line)


class IndexReporter(Reporter):
    """Keeps the index current during a run: the larger it is, the less often."""

    def __init__(self, output: Path) -> None:
        self._output = output
        self._unfinished: Results | None = None
        self._has_assets = False
        self._changed = False
        self._not_before = self._not_after = 0.0

    def handle(self, event: Event, results: Results) -> None:
        self._unfinished, self._changed = results, True
        if isinstance(event, RunFinished):
            self.close()

    def tick(self, results: Results) -> None:
        due = self._not_before if self._changed else self._not_after
        if self._unfinished is None or time.monotonic() < due:
            return
        if not self._has_assets:
            from harness.report.html import templating

            templating.load("index.html")  # a cost paid once, which should not lengthen the pause
            _write_assets(self._output)
            self._has_assets = True
        began = time.monotonic()
        try:
            _write_index(self._output, [results], live=True)
        finally:
            pause = max((time.monotonic() - began) / _SHARE_OF_TIME, _SHORTEST_PAUSE)
            self._not_before, self._not_after = began + pause, began + max(pause, _SIGN_OF_LIFE)
            self._changed = False

    def close(self) -> None:
        if results := self._unfinished:
            self._unfinished = None
            write_index(self._output, [results])
