"""What every report says in the same words."""

import signal
from collections.abc import Sequence

from harness.model.records import Status
from harness.model.results import NotebookResult, Results
from harness.report import totals
from harness.text import first_line
from harness.units import counted, format_duration

_COUNT_WORDS = {
    Status.FAILED: "failed",
    Status.TIMEOUT: "timed out",
    Status.ERROR: "in error",
    Status.CANCELLED: "cancelled",
    Status.FLAKY: "flaky",
    Status.PASSED: "passed",
    Status.XFAILED: "failed as expected",
    Status.SKIPPED: "skipped",
}
_FAIL_ON_WORDS = {
    "skip": "a notebook cannot run here",
    "flaky": "a notebook passed only on a retry",
    "warning": "a notebook has a warning",
}


def verdict(runs: Sequence[Results]) -> str:
    """One line, in the order of the exit statuses. It begins with "Passed" only when notebooks passed."""
    counts = totals.counts(runs)
    ends = [run.end for run in runs if run.end]
    of_all = f"of {counted(counts.total(), 'notebook')}"
    if number := max((end.signal or 0 for end in ends), default=0):
        return f"Interrupted by {signal.Signals(number).name}"
    if len(ends) < len(runs):
        return f"Broken off: {'the' if len(runs) == 1 else 'a'} run did not reach its end"
    if any(end.timed_out for end in ends):
        return "Failed: the run reached --run-timeout"
    if failed := counts[Status.FAILED] + counts[Status.TIMEOUT]:
        return f"Failed: {failed} {of_all} {'failed' if counts[Status.FAILED] else 'timed out'}"
    if causes := list(dict.fromkeys(word for run in runs for word in run.fail_on_causes)):
        return (
            f"Failed: {' and '.join(map(_FAIL_ON_WORDS.__getitem__, causes))} (--fail-on {','.join(causes)})"
        )
    if error := next((end.error for end in ends if end.error), ""):
        return f"Infrastructure error: {first_line(error)}"
    if unfinished := counts[Status.ERROR] + counts[Status.CANCELLED]:
        return f"Infrastructure error: {unfinished} {of_all} could not be run to the end"
    if not counts:
        return "Nothing ran: no notebook was selected" if totals.exit_status(runs) else "Nothing to run"
    if counts[Status.SKIPPED] == counts.total():
        return "Nothing ran: every notebook was skipped"
    if counts[Status.SKIPPED]:
        return f"Passed: {counts.total() - counts[Status.SKIPPED]} {of_all}, the rest skipped"
    return f"Passed: {counted(counts.total(), 'notebook')}"


def counts_line(runs: Sequence[Results]) -> str:
    """Return "1 failed, 9 passed, 2 skipped"."""
    counts = totals.counts(runs)
    parts = [f"{counts[status]} {word}" for status, word in _COUNT_WORDS.items() if counts[status]]
    return ", ".join(parts) or "no notebooks"


def times_line(runs: Sequence[Results]) -> str:
    """Return "in 1m02s (3m10s saved)"."""
    saved = totals.time_saved(runs)
    line = f"in {format_duration(totals.duration(runs))}"
    return f"{line} ({format_duration(saved)} saved)" if saved >= 1 else line


def labelled_name(notebook: NotebookResult) -> str:
    return f"{notebook.name} ({notebook.label})" if notebook.label else notebook.name


def shortened(text: str, characters: int) -> str:
    return text if len(text) <= characters else text[: characters - 3] + "..."
