"""Failures that may not be the notebook's own."""

from harness.model.footprint import described
from harness.model.records import Status
from harness.scheduling.messages import AttemptEnded


def doubt_about(end: AttemptEnded, is_final: bool) -> str:
    """Why its failure is not announced until the earlier notebooks have finished.

    A failure that is announced can still be voided, unless it `is_final` because it ends the run.
    """
    if not end.footprint or not end.status.is_failure:
        return ""
    key = end.footprint.missing_file_in(end.message)
    if not key and is_final:
        key = end.footprint.some_data()
    return f"it failed, but one of them may write {described(key)}" if key else ""


def was_interrupted_by_the_watch(end: AttemptEnded) -> bool:
    """A signal can interrupt a call that waits for the watch, and few programs expect that of a file."""
    is_watched = bool(end.footprint and end.footprint.is_watched)
    return is_watched and end.status is Status.FAILED and "Interrupted system call" in end.message
