"""The part of a failure that fits a terminal, a summary or an annotation. The page has the whole."""

from harness.events import CellFailure
from harness.report.wording import shortened
from harness.text import strip_ansi
from harness.units import counted

SOURCE_LINES = 12
LINE_CHARACTERS = 1000


def head_and_tail(text: str, most: int) -> str:
    """Plain text of about `most` lines, more of them from the end, where the cause usually is."""
    lines = strip_ansi(text).strip("\n").split("\n")
    if len(lines) > most + 1:
        head = most // 3
        lines[head : head - most] = [f"... {counted(len(lines) - most, 'line')} left out ..."]
    return "\n".join(shortened(line.rstrip(), LINE_CHARACTERS) for line in lines)


def failure_excerpt(failure: CellFailure | None, most: int) -> str:
    """The cell around its failing line, unless the traceback quotes that already, and the traceback."""
    if failure is None:
        return ""
    traceback = head_and_tail(strip_ansi(failure.traceback).lstrip("-"), most)
    if "Cell In[" in traceback:
        return traceback
    return f"{_numbered_source(failure)}\n\n{traceback}".strip("\n")


def _numbered_source(failure: CellFailure) -> str:
    lines = strip_ansi(failure.source).splitlines()
    first = max(0, min((failure.line or 0) - SOURCE_LINES // 2, len(lines) - SOURCE_LINES))
    shown = [
        f"{'>' if number == failure.line else ' '}{number:3} | {shortened(line, LINE_CHARACTERS)}"
        for number, line in enumerate(lines[first : first + SOURCE_LINES], first + 1)
    ]
    if (rest := len(lines) - first - SOURCE_LINES) > 0:
        shown.append(f"       ... {counted(rest, 'more line')}")
    return "\n".join(shown)
