"""Errors that end a command with a message and an exit status, never a traceback."""

import difflib
import os
import traceback
from collections.abc import Iterable


class HarnessError(Exception):
    """The message gives the place, the cause and the next step."""

    exit_status = 3


class UsageError(HarnessError):
    """Bad flags or a bad registry; nothing ran. The message has one line per mistake."""

    exit_status = 2


class InfrastructureError(HarnessError):
    """Ray, the cluster or the disk let us down."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return ' Did you mean "x"?' for the nearest known word, or nothing."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.6)
    return f' Did you mean "{by_folded[nearest[0]]}"?' if nearest else ""


def describe_error(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, HarnessError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    place = f", at {os.path.basename(frames[-1].filename)}:{frames[-1].lineno}" if frames else ""
    return f"a bug in nbharness{place}: {error!r}"
