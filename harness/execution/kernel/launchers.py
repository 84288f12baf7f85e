"""The warm processes of one machine, from which kernels are forked."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from harness.execution.job import LauncherSpec, WorkerConfig
from harness.execution.kernel.environment import interpreter_environment

LAUNCHER = str(Path(__file__).with_name("standalone") / "launcher.py")
MOST_EAGER = 2


def pid_file(launcher: Path) -> Path:
    return launcher.with_suffix(".pid")


def launcher_environment(config: WorkerConfig, spec: LauncherSpec) -> dict[str, str]:
    env = interpreter_environment(config, _interpreter(spec))
    if spec.folder is not None:
        env["PWD"] = os.path.normpath(config.root / spec.folder)
    return env


def _interpreter(spec: LauncherSpec) -> str:
    return (shutil.which(spec.python) or spec.python) if spec.python else sys.executable


class Launchers:
    """Starts each launcher on a socket that listens already, so callers may connect at once.

    The most used ones import while the rest of the run starts, and the others when their first caller
    comes. One that cannot serve just ends: its callers then start cold, which also says what is wrong with
    an interpreter. They all die with the agent.
    """

    def __init__(self, config: WorkerConfig) -> None:
        self.sockets: dict[LauncherSpec, Path] = {}
        self.processes: list[subprocess.Popen[bytes]] = []
        for index, spec in enumerate(config.launchers):
            path = config.scratch.sockets / f"launcher-{os.getpid()}-{index}"
            may_go_unused = not spec.preload and any(other.preload for other in config.launchers[:index])
            words = [
                *(["--lazy"] if index >= MOST_EAGER or may_go_unused else []),
                *(["--automatic"] if spec.is_automatic else []),
                *spec.preload,
            ]
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(str(path))
                listener.listen(4096)
                descriptors = (listener.fileno(), config.scratch.lifeline)
                try:
                    process = subprocess.Popen(
                        [
                            _interpreter(spec),
                            LAUNCHER,
                            "serve",
                            *map(str, (*descriptors, os.getpid())),
                            *words,
                        ],
                        cwd=None if spec.folder is None else config.root / spec.folder,
                        env=launcher_environment(config, spec),
                        pass_fds=descriptors,
                    )
                except OSError:
                    continue
            pid_file(path).write_text(str(process.pid))
            self.processes.append(process)
            self.sockets[spec] = path
