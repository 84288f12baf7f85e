"""What many notebooks have in common, so that every report says it once."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from harness.model.records import PythonWarning, Status
from harness.model.results import NotebookResult
from harness.text import first_line

_CELL = re.compile(r"^(cell \d+|the injected parameters): ")
_ADDRESS = re.compile(r"\b0x[0-9a-f]{6,}\b")
# With no message, these say nothing that two notebooks could have in common.
_NO_MESSAGE = re.compile(r"\w+")


@dataclass
class FailureGroup:
    cause: str  # one line, without the cell
    notebooks: list[NotebookResult] = field(default_factory=list)


def failure_groups(notebooks: Iterable[NotebookResult]) -> list[FailureGroup]:
    """Each failure is in one group, most of them alone. Groups come in the order of their first notebook."""
    groups: dict[object, FailureGroup] = {}
    for notebook in notebooks:
        if notebook.status.is_failure:
            reason = _CELL.sub("", notebook.reason)
            cause, failure = first_line(reason, 1000), notebook.failure
            details = (failure.error_value, failure.diff) if failure else ()
            is_vague = _NO_MESSAGE.fullmatch(cause) or notebook.status is Status.TIMEOUT
            code = failure.source if failure and is_vague else ""
            key = notebook.status, _ADDRESS.sub("", repr((reason, details))), code
            groups.setdefault(key, FailureGroup(cause)).notebooks.append(notebook)
    return list(groups.values())


def novelty(notebook: NotebookResult) -> str:
    """Return "new" or "failed last time too" for a failure, where the run before tells."""
    last = notebook.last_status
    if not last or not notebook.status.is_failure:
        return ""
    if last.is_failure:
        return "failed last time too"
    return "new" if last.is_pass else ""


@dataclass
class WarningGroup:
    warning: PythonWarning  # the first of them
    notebooks: list[NotebookResult] = field(default_factory=list)


def python_warnings(notebooks: Iterable[NotebookResult]) -> list[WarningGroup]:
    """Each warning of the last attempts once, the most widespread first."""
    groups: dict[tuple[str, str], WarningGroup] = {}
    for notebook in notebooks:
        for warning in notebook.attempts[-1].python_warnings if notebook.attempts else ():
            key = warning.category, _ADDRESS.sub("", warning.message)
            group = groups.setdefault(key, WarningGroup(warning))
            if not group.notebooks or group.notebooks[-1] is not notebook:
                group.notebooks.append(notebook)
    return sorted(groups.values(), key=lambda group: -len(group.notebooks))
