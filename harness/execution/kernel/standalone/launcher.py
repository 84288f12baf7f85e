"""Starts kernels and commands, each below a supervisor that ends the whole tree when its caller hangs up.

    launcher.py keep SOCKET LIFELINE                     keeps one program, started cold
    launcher.py serve SOCKET LIFELINE AGENT [MODULE...]  imports ipykernel and the modules, then forks

The caller sends one byte with the descriptor for output, then a line of JSON. Lines of JSON come
back: {"pid"} or {"refused"}, and then {"status", "cpu_seconds", "peak_memory"}.
"""

from __future__ import annotations

import sys

if __name__ == "__main__":
    # A kernel is to see nothing of ours, on its path or among its modules.
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        del sys.path[0]

import array
import contextlib
import gc
import importlib
import json
import os
import random
import runpy
import select
import signal
import socket
import tempfile
import threading
import types
import warnings
from typing import Any

process_tree = runpy.run_path(os.path.join(os.path.dirname(__file__), "process_tree.py"))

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
)


unseeded: dict[int, random.Random] = {}  # the generators that preloaded modules made for themselves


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


def keep(caller: socket.socket, lifeline: int, request: dict[str, Any], output: int) -> None:
    """Returns only in the new child, which has its own session, folder, environment and output."""
    process_tree["adopt_orphans"]()
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    supervisor = os.getpid()
    child = os.fork()
    if not child:
        process_tree["die_with_parent"](supervisor)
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
        os.environ.clear()
        os.environ.update(request["env"])
        return
    os.close(output)
    tell(caller, pid=child)
    ending = None
    while not ending:
        if caller.fileno() in select.select([caller.fileno(), woken], [], [])[0]:
            break
        os.read(woken, 4096)
        ending = reap_until(child)
    if ending:  # multiprocessing's tracker, for one, has shared memory to remove
        process_tree["ask_descendants_to_end"](0.5)
    with contextlib.suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    process_tree["end_descendants"]()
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
    keep(caller, lifeline, request, output)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(request["argv"][0], request["argv"])
    except OSError as error:
        print(f"{request['argv'][0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127)


def preload(modules: list[str]) -> str:
    """Return why kernels cannot be forked from this process, or nothing."""
    # ipykernel sets this before any cell runs, and matplotlib reads it at import.
    os.environ["MPLBACKEND"] = os.environ.get("MPLBACKEND") or "module://matplotlib_inline.backend_inline"
    seed = random.Random.seed

    def seed_and_note(self: random.Random, a: Any = None, version: int = 2) -> None:
        unseeded.pop(id(self), None)
        if a is None:
            unseeded[id(self)] = self
        seed(self, a, version)

    random.Random.seed = seed_and_note  # type: ignore[method-assign]
    for module in modules:
        try:
            importlib.import_module(module)
        except BaseException as error:
            return f"importing {module} raised {type(error).__name__}: {error}"
    random.Random.seed = seed  # type: ignore[method-assign]
    # Libraries that are safe to fork, such as OpenBLAS, stop their threads at the first fork.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        trial = os.fork()
    if not trial:
        os._exit(0)
    os.waitpid(trial, 0)
    if threading.active_count() > 1 or len(os.listdir("/proc/self/task")) > 1:
        return "the modules start threads, which a fork would lose"
    return ""


def is_shadowed(folder: str, preloaded: set[str]) -> bool:
    """Whether a cold kernel in this folder would import something else, or with other settings."""
    for name in os.listdir(folder):
        stem, _, extension = name.partition(".")
        if stem in preloaded and (extension == "py" or os.path.exists(f"{folder}/{name}/__init__.py")):
            return True
        if name == "matplotlibrc" and "matplotlib" in preloaded:
            return True
    return False


def forget_the_launcher() -> None:
    """Undo what imported modules decided before there was a kernel."""
    tempfile.tempdir = None
    for generator in unseeded.values():
        generator.seed()
    if "multiprocessing.process" in sys.modules:
        vars(sys.modules["multiprocessing.process"])["ORIGINAL_DIR"] = os.getcwd()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
    if "pandas" in sys.modules:  # it took the launcher for a terminal
        sys.modules["pandas"].set_option("display.max_columns", 20)
        config = sys.modules["pandas._config.config"]
        with contextlib.suppress(AttributeError, KeyError):
            registered = config._registered_options
            registered["display.max_columns"] = registered["display.max_columns"]._replace(defval=20)


def fork_for_each_caller(listener: socket.socket) -> socket.socket:
    """Returns only in a fork, which supervises that caller's kernel. What a killed one leaves is ended."""
    supervisors: set[int] = set()

    def bury(*_: object) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                supervisors.discard(ended[0])
                if ended[1]:
                    process_tree["kill_descendants"](supervisors)

    process_tree["adopt_orphans"]()
    signal.signal(signal.SIGCHLD, bury)
    while True:
        caller = listener.accept()[0]
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        supervisor = os.fork()
        supervisors.add(supervisor)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        if not supervisor:
            return caller
        caller.close()


def serve(listener: socket.socket, lifeline: int, agent: int, modules: list[str]) -> list[str]:
    """Returns only in a new kernel's process, with its arguments."""
    process_tree["die_with_parent"](agent)
    gc.disable()
    environment = dict(os.environ)
    importlib.import_module("ipykernel")
    for module in KERNEL_MODULES:
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    plain = set(sys.modules)
    problem = preload(modules)
    preloaded = {name for name in set(sys.modules) - plain if "." not in name}
    set_at_import = {key: value for key, value in os.environ.items() if environment.get(key) != value}
    gc.freeze()  # the collector would write to every shared page
    gc.enable()
    caller = fork_for_each_caller(listener)
    listener.close()
    request, output = receive_request(caller)
    if problem or (preloaded and is_shadowed(request["cwd"], preloaded)):
        tell(caller, refused=problem)
        os._exit(0)
    keep(caller, lifeline, request, output)
    os.environ.update(set_at_import)
    forget_the_launcher()
    arguments: list[str] = request["argv"]
    return arguments


def main() -> None:
    mode, descriptor, lifeline, *rest = sys.argv[1:]
    connection = socket.socket(fileno=int(descriptor))
    if mode == "keep":
        start_cold(connection, int(lifeline))
    command = serve(connection, int(lifeline), int(rest[0]), rest[1:])
    sys.argv[1:] = command[command.index("ipykernel_launcher") + 1 :]
    sys.orig_argv = command
    sys.path.insert(0, os.getcwd())  # as `python -m` does
    # run_module would put this file back as __main__, before the notebook's exit handlers run.
    sys.modules["__main__"] = types.ModuleType("__main__")
    runpy._run_module_as_main("ipykernel_launcher")  # type: ignore[attr-defined]


if __name__ == "__main__":
    main()
