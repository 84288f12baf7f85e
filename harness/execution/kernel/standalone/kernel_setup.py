"""Runs in each ipykernel before the first cell, outside the notebook's namespace and history."""

from __future__ import annotations

import atexit
import contextlib
import sys
from typing import Any

COMMAND_FAILED = "nbharness_command_failed"
PIECE = 64 * 1024  # characters


def wait_for_a_slow_reader(kernel: Any) -> None:
    """A ZeroMQ publisher otherwise drops output that its reader has no room for."""
    thread = kernel.iopub_thread
    thread.schedule(lambda: thread.socket.setsockopt(sys.modules["zmq"].XPUB_NODROP, 1))


def send_output_in_pieces(stream_class: Any) -> None:
    """ipykernel sends what was printed five times a second, and a tight loop prints gigabytes by then."""
    schedule_flush, flush_buffers = stream_class._schedule_flush, stream_class._flush_buffers

    def flush_when_full(self: Any) -> None:
        for buffer in list(self._buffers.values()):
            with contextlib.suppress(ValueError):  # just sent and closed
                if buffer.tell() >= PIECE:
                    self.flush()
        schedule_flush(self)

    def in_pieces(self: Any) -> Any:
        for parent, text in flush_buffers(self):
            for start in range(0, len(text), 2 * PIECE):
                yield parent, text[start : start + 2 * PIECE]

    stream_class._schedule_flush, stream_class._flush_buffers = flush_when_full, in_pieces


def keep_no_copy_of_output(shell: Any) -> None:
    """IPython 9 holds all that was ever printed, for %notebook, until a noisy kernel runs out of memory."""
    shell._tee = lambda channel: contextlib.nullcontext()


def exit_without_stalling(kernel: Any) -> None:
    """ipykernel may stop its output thread while its control thread still needs it, and then hangs."""
    shut_down = kernel.do_shutdown

    def do_shutdown(restart: bool) -> Any:
        if kernel.control_thread:  # it ends by itself, and the exit handler added last runs first
            atexit.register(kernel.control_thread.join, 5)
        return shut_down(restart)

    kernel.do_shutdown = do_shutdown


def leave_children_to_the_supervisor(kernel: Any) -> None:
    """ipykernel ends them before the exit handlers run, and waits 14 s for one that ignores SIGTERM."""

    async def terminate() -> None:
        if "multiprocessing" in sys.modules:  # Python would wait for these
            for child in sys.modules["multiprocessing"].active_children():
                child.terminate()

    kernel._progressively_terminate_all_children = terminate


def exit_as_python_does(shell: Any) -> None:
    """IPython's exit() lets the cell go on, and takes the 1 of exit(1) for keep_kernel."""
    ask_exit = type(shell.exiter).__call__

    def call(self: Any, code: object = None, **keywords: Any) -> None:
        if not keywords:
            raise SystemExit(code)
        ask_exit(self, **keywords)

    type(shell.exiter).__call__ = call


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
    for adjust, target in (
        (wait_for_a_slow_reader, running),
        (report_failed_commands, running),
        (exit_as_python_does, running.shell),
        (exit_without_stalling, running),
        (leave_children_to_the_supervisor, running),
        (keep_no_copy_of_output, running.shell),
        (send_output_in_pieces, sys.modules["ipykernel.iostream"].OutStream),
    ):
        with contextlib.suppress(AttributeError):  # another version may lack what one of them needs
            adjust(target)
