"""Starts kernels and commands, each below a supervisor that ends the whole tree when its caller hangs up.

    launcher.py keep SOCKET LIFELINE         supervises one program, started cold
    launcher.py serve PLAN LIFELINE AGENT    imports ipykernel and the plan's modules, and forks kernels

warming/tree.py describes the plan.

The caller sends one byte with the descriptor for output, then a line of JSON: {"argv", "cwd", "env",
"watch", "fork"}. For a fork, "env" holds only the changes to what the launcher was started with, since a
wrapper script may have added to that, and "fork" is for warming/kernel.py. Lines of JSON come back:
{"pid", "supervisor", "skipped"} or {"refused"}, any number from the watch (see watching/), and then
{"status", "cpu_seconds", "peak_memory"}.
"""

from __future__ import annotations

import sys

if __name__ == "__main__":
    # A kernel is to see nothing of ours, on its path or among its modules.
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        del sys.path[0]

import _io
import array
import atexit
import contextlib
import ctypes
import functools
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import types
from typing import Any


def load(name: str) -> Any:
    """A module of this folder. It and those that it imports are kept out of sys.modules."""
    sys.modules.update(_loaded)
    try:
        return importlib.import_module(f"nbharness_standalone.{name}")
    finally:
        for own in [own for own in sys.modules if own.startswith("nbharness_standalone")]:
            _loaded[own] = sys.modules.pop(own)


_loaded = {"nbharness_standalone": types.ModuleType("nbharness_standalone")}
_loaded["nbharness_standalone"].__path__ = [os.path.dirname(__file__)]
process_tree = load("process_tree")

# What a cold kernel has imported by its first cell, and what it imports to shut down.
KERNEL_MODULES = (
    "ipykernel.kernelapp",
    "ipykernel.ipkernel",
    "ipykernel.debugger",
    "pdb",
    "sqlite3",
    "faulthandler",
    "psutil",
    "IPython.extensions.storemagic",
    "IPython.core.completerlib",
    "IPython.core.magics.basic",
    "IPython.core.debugger",
    "IPython.core.logger",
    "IPython.core.oinspect",
    "tornado.platform.asyncio",
    "importlib.readers",
)


def receive_request(caller: socket.socket) -> tuple[dict[str, Any], int]:
    descriptors = array.array("i")
    _, ancillary, _, _ = caller.recvmsg(1, socket.CMSG_LEN(descriptors.itemsize))
    if not ancillary:
        os._exit(0)
    descriptors.frombytes(ancillary[0][2])
    with caller.makefile("rb") as lines:
        return json.loads(lines.readline()), descriptors[0]


def tell(caller: socket.socket, **fields: object) -> None:
    with contextlib.suppress(OSError):
        caller.sendall(json.dumps(fields).encode() + b"\n")


def supervise(
    caller: socket.socket, lifeline: int, request: dict[str, Any], output: int, **news: object
) -> None:
    """Returns only in the new child, which has its own session, folder and output."""
    process_tree.adopt_orphans()
    process_tree.wake_when_orphaned()
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    supervisor = os.getpid()
    watch = request["watch"] and load("watching.start").Watch(request["watch"])
    child = os.fork()
    if not child:
        process_tree.die_with_parent(supervisor)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.setsid()
        os.dup2(output, 1)
        os.dup2(output, 2)
        caller.close()
        for descriptor in (woken, wake, output, lifeline):
            os.close(descriptor)
        # Out of memory, Linux is to take a notebook and not the harness.
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")
        os.chdir(request["cwd"])
        if watch:
            watch.enter()
        return
    os.close(output)
    tell(caller, pid=child, supervisor=supervisor, **news)
    if watch:
        watch.serve(functools.partial(tell, caller))
    ending = None
    while not ending:
        if caller.fileno() in select.select([caller.fileno(), woken], [], [])[0]:
            break
        os.read(woken, 4096)
        ending = reap_until(child)
    if ending:
        process_tree.ask_descendants_to_end(0.5)
    process_tree.let_trackers_clean_up(3)
    with contextlib.suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    process_tree.end_descendants()
    tell(caller, **(ending or {"status": -signal.SIGKILL}))
    os._exit(0)


def reap_until(child: int) -> dict[str, float] | None:
    while True:
        pid, status, usage = os.wait4(-1, os.WNOHANG)
        if not pid:
            return None
        if pid == child:
            return {
                "status": -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status),
                "cpu_seconds": usage.ru_utime + usage.ru_stime,
                "peak_memory": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
            }


def start_cold(caller: socket.socket, lifeline: int) -> None:
    request, output = receive_request(caller)
    supervise(caller, lifeline, request, output)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(request["argv"][0], request["argv"], request["env"])
    except OSError as error:
        print(f"{request['argv'][0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127)


def skip_teardown_of(modules: dict[str, object]) -> None:
    """Python frees each module as it exits, and a fork first has to copy the pages that it is on.

    That is slow, so the launcher's modules are hidden from it. Those that the kernel imported itself are torn
    down as ever.
    """
    for file in gc.get_objects():  # only what was made since the fork
        if issubclass(type(file), _io._IOBase):  # a hidden module may hold the last reference to it
            with contextlib.suppress(Exception):
                if type(file).__module__ != "ipykernel.iostream":
                    file.flush()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(modules))
    for name in modules.keys() - {"sys", "builtins", "__main__"}:
        sys.modules.pop(name, None)


class LastAct:
    """Python drops it once the modules are torn down, and would then only free its own memory, slowly."""

    def __init__(self) -> None:
        self._streams: Any = sys.__stdout__, sys.__stderr__
        self._collect, self._exit = gc.collect, ctypes.PyDLL(None).exit

    def __del__(self) -> None:
        try:
            self._collect()
            for stream in self._streams:
                stream.flush()
        finally:
            self._exit(0)  # C's, which runs its exit handlers


def serve(plan: dict[str, Any], lifeline: int, agent: int) -> list[str]:
    """Returns only in a new kernel's process, with its arguments."""
    process_tree.die_with_parent(agent)
    tree = load("warming.tree")
    if not plan["tree"]["is_eager"]:
        select.select(tree.listeners_of(plan["tree"]), [], [])
    gc.disable()
    if hook := load("warming.start_up").hook():
        print(f"kernels of {sys.executable} start cold, since it runs {hook} at its start", flush=True)
        os._exit(0)
    inherited: dict[str, object] = {}
    atexit.register(skip_teardown_of, inherited)  # the first to be registered runs last
    importlib.import_module("ipykernel")
    for module in KERNEL_MODULES:
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    with contextlib.suppress(
        KeyError, AttributeError
    ):  # compiling its patterns is a tenth of a short notebook
        sys.modules["IPython.core.inputtransformer2"].TransformerManager().transform_cell("x = f('a')\n")
    load("watching.start")
    warm = load("warming.kernel").WarmKernel(plan)
    caller = tree.Branch(warm, plan["tree"], plan["table"]).serve()
    request, output = receive_request(caller)
    if refusal := warm.prepare(request):
        tell(caller, refused=refusal)
        os._exit(0)
    supervise(caller, lifeline, request, output, skipped=warm.journal.skipped)
    inherited.update(sys.modules)
    warm.enter()
    arguments: list[str] = request["argv"]
    return arguments


def main() -> None:
    mode, source, lifeline, *rest = sys.argv[1:]
    if mode == "keep":
        start_cold(socket.socket(fileno=int(source)), int(lifeline))
    with open(source, "rb") as file:
        plan = json.load(file)
    command = serve(plan, int(lifeline), int(rest[0]))
    sys.argv[1:] = command[command.index("ipykernel_launcher") + 1 :]
    sys.orig_argv = command
    sys.path.insert(0, os.getcwd())  # as `python -m` does
    # run_module would put this file back as __main__, before the notebook's exit handlers run.
    sys.modules["__main__"] = types.ModuleType("__main__")
    runpy._run_module_as_main("ipykernel_launcher")  # type: ignore[attr-defined]
    vars(sys)["nbharness_last_act"] = LastAct()


if __name__ == "__main__":
    main()
