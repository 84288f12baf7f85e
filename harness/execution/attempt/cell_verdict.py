"""What a cell's reply, or a kernel's death, means for the notebook."""

import re
import signal
from collections.abc import Mapping, Sequence
from typing import Any

from nbformat import NotebookNode

from harness.execution.packages.layers import installs_packages
from harness.limits import KIB
from harness.masking.masker import Masker
from harness.model.records import CellFailure
from harness.model.verdict import NotebookFailed
from harness.text import first_line, strip_ansi
from harness.units import describe_exit

LONGEST_TRACEBACK = 32 * KIB
_QUOTED_WORDS = r"""(['"])[^'"]*\binstall\b[^'"]*\1"""  # as in: grep "pip install"
ADVICE = {
    "StdinNotImplementedError": "nobody can answer input() in CI. Use a parameter instead",
}


def cell_name(cell: NotebookNode) -> str:
    number = cell.metadata.nbharness.number
    return f"cell {number}" if number else "the injected parameters"


def failure_at(cell: NotebookNode, masker: Masker, error: Mapping[str, Any] | None = None) -> CellFailure:
    """Masked before it is cut, so that no cut leaves half a secret."""
    error = error or {}
    traceback = masker.mask("\n".join(map(str, error.get("traceback") or ())))
    line = re.search(r"Cell In\s?\[\d+\], line (\d+)", strip_ansi(traceback[:LONGEST_TRACEBACK]))
    return CellFailure(
        cell.metadata.nbharness.number,
        _head_and_tail(masker.mask(cell.source)),
        masker.mask(str(error.get("ename", ""))),
        _head_and_tail(masker.mask(str(error.get("evalue", "")))),
        _head_and_tail(traceback),
        int(line[1]) if line else None,
    )


def _head_and_tail(text: str) -> str:
    half = LONGEST_TRACEBACK // 2
    if len(text) <= LONGEST_TRACEBACK:
        return text
    return f"{text[:half]}\n[nbharness: {len(text) - 2 * half} characters are left out]\n{text[-half:]}"


def _error_of(cell: NotebookNode, reply: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """An error that is shown counts, also where a magic has swallowed it, as under papermill."""
    # The reply to a failed __repr__ names the error "NoneType", and that to an aborted cell names none.
    if reply.get("ename") not in (None, "NoneType"):
        return reply
    shown = next((output for output in cell.outputs if output.output_type == "error"), None)
    return shown or (None if reply.get("status") == "ok" else reply)


def is_clean_exit(cell: NotebookNode, reply: Mapping[str, Any]) -> bool:
    if error := _error_of(cell, reply):
        return error.get("ename") == "SystemExit" and error.get("evalue") in ("", "0", "None", "False")
    payloads = reply.get("payload") or ()
    return any(payload.get("source") == "ask_exit" and not payload.get("keepkernel") for payload in payloads)


def check_reply(cell: NotebookNode, reply: Mapping[str, Any], masker: Masker, python: str | None) -> None:
    error = _error_of(cell, reply)
    if error is None:
        return
    failure = failure_at(cell, masker, error)
    name = failure.error_name or "the kernel reported an error"
    detail = ADVICE.get(name) or first_line(failure.error_value)
    if name == "ModuleNotFoundError" and python:
        detail += f" (in {python}: install it there, or use --python or requirements)"
    raise NotebookFailed(f"{cell_name(cell)}: {name}{': ' + detail if detail else ''}", failure)


def check_installs(cell: NotebookNode, failed: Sequence[tuple[str, int]], masker: Masker) -> None:
    for command, status in failed:
        if installs_packages([re.sub(_QUOTED_WORDS, "", command)]):
            printed = "".join(output.text for output in cell.outputs if output.output_type == "stream")
            lines = [line for line in strip_ansi(printed).splitlines() if line.strip()]
            errors = [line for line in lines if line.lower().startswith("error")]
            message = first_line((errors or lines or [describe_exit(status)])[-1])
            failure = failure_at(
                cell, masker, {"ename": "InstallError", "evalue": message, "traceback": lines}
            )
            raise NotebookFailed(f"{cell_name(cell)}: the install failed: {message}", failure)


def count_oom_kills() -> int:
    try:
        with open("/proc/vmstat") as counters:
            return next((int(line.split()[1]) for line in counters if line.startswith("oom_kill ")), 0)
    except OSError:
        return 0


def describe_death(status: int, oom_kills_before: int) -> str:
    out_of_memory = status == -signal.SIGKILL and count_oom_kills() > oom_kills_before
    return f"kernel died ({describe_exit(status)}{', out of memory' if out_of_memory else ''})"
