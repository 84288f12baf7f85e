"""Runs in each ipykernel before the first cell, outside the notebook's namespace and history."""

from __future__ import annotations

import sys
from typing import Any

COMMAND_FAILED = "nbharness_command_failed"


def wait_for_a_slow_reader(kernel: Any) -> None:
    """A ZeroMQ publisher otherwise drops output that its reader has no room for."""
    thread = kernel.iopub_thread
    thread.schedule(lambda: thread.socket.setsockopt(sys.modules["zmq"].XPUB_NODROP, 1))


def report_failed_commands(kernel: Any) -> None:
    """IPython remembers the status of only the last `!command`."""
    shell_module: Any = sys.modules["ipykernel.zmqshell"]
    run = shell_module.system

    def system(command: str) -> Any:
        status = run(command)
        if status:
            content = {"command": command, "status": status}
            kernel.session.send(kernel.iopub_socket, COMMAND_FAILED, content, kernel.get_parent())
        return status

    shell_module.system = system


if __name__ == "nbharness_setup":
    running = sys.modules["IPython"].get_ipython().kernel
    wait_for_a_slow_reader(running)
    report_failed_commands(running)
