"""What a cell's reply, or a kernel's death, means for the notebook."""

import re
import signal
from collections.abc import Mapping, Sequence
from typing import Any

from nbformat import NotebookNode

from harness.events import CellFailure, Status
from harness.execution.layers import installs_packages
from harness.execution.outcome import Outcome
from harness.execution.peer import describe_exit
from harness.limits import KIB
from harness.masking import Masker
from harness.text import first_line, strip_ansi

LONGEST_TRACEBACK = 32 * KIB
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


def exit_status_asked(reply: Mapping[str, Any]) -> str | None:
    """The argument of the cell's sys.exit(), exit() or quit(), with "0" for any form of success."""
    if reply.get("ename") == "SystemExit":
        return "0" if reply.get("evalue") in ("", "0", "None", "False") else str(reply.get("evalue"))
    for payload in reply.get("payload") or ():
        # IPython's exit() takes its argument for keep_kernel, so that exit(1) would carry on.
        if payload.get("source") == "ask_exit" and payload.get("keepkernel") is not True:
            return str(payload.get("keepkernel") or 0)
    return None


def check_reply(cell: NotebookNode, reply: Mapping[str, Any], masker: Masker) -> None:
    """An error that is shown fails the cell, also where a magic has swallowed it, as under papermill."""
    shown = next((output for output in cell.outputs if output.output_type == "error"), None)
    # The reply to a failed __repr__ names the error "NoneType", and that to an aborted cell names none.
    is_telling = reply.get("ename") not in (None, "NoneType")
    error = None if reply.get("status") == "ok" else reply
    error = error if is_telling else shown or error
    if error is None and (status := exit_status_asked(reply)):
        error = {"ename": "SystemExit", "evalue": status}
    if error is None:
        return
    failure = failure_at(cell, masker, error)
    name = failure.error_name or "the kernel reported an error"
    detail = ADVICE.get(name) or first_line(failure.error_value)
    raise Outcome(Status.FAILED, f"{cell_name(cell)}: {name}{': ' + detail if detail else ''}", failure)


def check_installs(cell: NotebookNode, failed: Sequence[tuple[str, int]], masker: Masker) -> None:
    for command, status in failed:
        if installs_packages([f"!{command}"]):
            printed = "".join(output.text for output in cell.outputs if output.output_type == "stream")
            lines = [line for line in strip_ansi(printed).splitlines() if line.strip()]
            errors = [line for line in lines if line.lower().startswith("error")]
            message = first_line((errors or lines or [describe_exit(status)])[-1])
            failure = failure_at(
                cell, masker, {"ename": "InstallError", "evalue": message, "traceback": lines}
            )
            raise Outcome(Status.FAILED, f"{cell_name(cell)}: the install failed: {message}", failure)


def count_oom_kills() -> int:
    try:
        with open("/proc/vmstat") as counters:
            return next((int(line.split()[1]) for line in counters if line.startswith("oom_kill ")), 0)
    except OSError:
        return 0


def describe_death(status: int, oom_kills_before: int) -> str:
    out_of_memory = status == -signal.SIGKILL and count_oom_kills() > oom_kills_before
    return f"kernel died ({describe_exit(status)}{', out of memory' if out_of_memory else ''})"
