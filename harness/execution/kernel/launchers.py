"""The warm processes of one machine, from which kernels are forked."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.execution.job import LauncherSpec, WorkerConfig
from harness.execution.kernel.environment import interpreter_environment, startable, write_private
from harness.execution.kernel.standalone.thread_pools import OPENMP
from harness.model.plan import VISIBLE_GPUS

LAUNCHER = str(Path(__file__).with_name("standalone") / "launcher.py")
MOST_EAGER = 2


def pid_file(launcher: Path) -> Path:
    return launcher.with_suffix(".pid")


def launcher_environment(config: WorkerConfig, root: LauncherSpec) -> dict[str, str]:
    env = startable(interpreter_environment(config, _interpreter(root)) | dict(root.env))
    if root.folder is not None:
        env["PWD"] = os.path.normpath(config.root / root.folder)
    return env


def _interpreter(spec: LauncherSpec) -> str:
    return (shutil.which(spec.python) or spec.python) if spec.python else sys.executable


class Launchers:
    """Starts each launcher on sockets that listen already, so callers may connect at once.

    The most used ones import while the rest of the run starts, and the others when their first caller
    comes. One that cannot serve just ends: its callers then start cold, which also says what is wrong with
    an interpreter. They all die with the agent.
    """

    def __init__(self, config: WorkerConfig) -> None:
        self.sockets: dict[LauncherSpec, Path] = {}
        self.processes: list[subprocess.Popen[bytes]] = []
        self._config = config
        for index, root in enumerate(spec for spec in config.launchers if not spec.parent):
            self._start(root, is_eager=index < MOST_EAGER)

    def _start(self, root: LauncherSpec, is_eager: bool) -> None:
        config = self._config
        specs = [spec for spec in config.launchers if spec.root == root]
        paths = {
            spec: config.scratch.sockets / f"launcher-{os.getpid()}-{len(self.processes)}-{index}"
            for index, spec in enumerate(specs)
        }
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
            listeners = {spec: _listen(stack, path) for spec, path in paths.items()}
            plan = {
                "tree": _tree(root, listeners, _variables_for_imports(config), is_eager),
                "packages": sorted({name.partition(".")[0] for spec in specs for name in spec.modules}),
                "project": os.path.realpath(config.project or config.root),
                "table": str(config.table),
            }
            write_private(file := paths[root].with_suffix(".json"), json.dumps(plan))
            (empty := paths[root].with_suffix(".folder")).mkdir()
            process = subprocess.Popen(
                [
                    _interpreter(root),
                    LAUNCHER,
                    "serve",
                    str(file),
                    str(config.scratch.lifeline),
                    str(os.getpid()),
                ],
                cwd=empty if root.folder is None else config.root / root.folder,
                env=launcher_environment(config, root),
                pass_fds=(*listeners.values(), config.scratch.lifeline),
            )
            for path in paths.values():
                pid_file(path).write_text(str(process.pid))
            self.processes.append(process)
            self.sockets |= paths


def _listen(stack: contextlib.ExitStack, path: Path) -> int:
    listener = stack.enter_context(socket.socket(socket.AF_UNIX))
    path.unlink(missing_ok=True)
    listener.bind(str(path))
    listener.listen(4096)
    return listener.fileno()


def threads_for_imports(config: WorkerConfig) -> int | None:
    """Pools that are loaded at the right size need no resizing, which starts threads that spin."""
    return None if OPENMP in os.environ else config.usual_threads


def _variables_for_imports(config: WorkerConfig) -> dict[str, str | None]:
    """With the cards in sight, a library that starts their runtime is sure to be noticed."""
    threads = threads_for_imports(config)
    return {VISIBLE_GPUS: os.environ.get(VISIBLE_GPUS), **({OPENMP: str(threads)} if threads else {})}


def _tree(
    spec: LauncherSpec, listeners: Mapping[LauncherSpec, int], env: dict[str, str | None], is_eager: bool
) -> dict[str, Any]:
    """As standalone/warming/tree.py describes it."""
    branches = [other for other in listeners if other.parent == spec]
    return {
        "listener": listeners[spec],
        "modules": spec.modules[len(spec.parent.modules) :] if spec.parent else (),
        "env": env | dict(spec.env),
        "users": spec.users,
        "is_eager": is_eager,
        "branches": [_tree(one, listeners, env, is_eager and one is branches[0]) for one in branches],
    }
