"""Runs in the kernel: IPython's debugger, at the error that stopped the last cell."""

from __future__ import annotations

import builtins
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.execution.kernel.standalone.calls import load as load_standalone


def debug(error_name: str) -> bool:
    places = load_standalone("places")
    shell = places.running_shell()
    if places.last_traceback(error_name) is None or issubclass(sys.last_type or Exception, SyntaxError):
        try:  # there is no frame to stand in, so make one in the notebook's namespace
            exec(compile("1 / 0", "<the notebook>", "exec"), shell.user_ns)
        except ZeroDivisionError as error:
            sys.last_type, sys.last_value, sys.last_traceback = type(error), error, error.__traceback__
            vars(sys)["last_exc"] = error

    def ask(prompt: object = "") -> str:
        # Printed, since a request for input has a channel of its own, and would overtake the output.
        print(prompt, end="", flush=True)
        return str(shell.kernel.raw_input(""))

    usual_input, builtins.input = builtins.input, ask
    shell.kernel._allow_stdin = True
    try:
        shell.debugger(force=True)
    finally:
        builtins.input, shell.kernel._allow_stdin = usual_input, False
        sys.stdout.flush()
    return True
