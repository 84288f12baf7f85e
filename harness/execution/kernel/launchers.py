"""Which kernels can be forked from a warm process, and those processes."""

import os
import re
import socket
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from harness.execution.job import LauncherSpec, WorkerConfig
from harness.execution.kernel.environment import interpreter_environment
from harness.model.plan import Notebook

LAUNCHER = str(Path(__file__).with_name("standalone") / "launcher.py")
MOST_LAUNCHERS = 6

# Read by the loader, libc, Python or the kernel's own imports, before a fork could set them.
READ_AT_START = re.compile(
    r"(_*PYTHON|_*PYVENV|LD_|DYLD_|GLIBC_|MALLOC_|LC_|LANG|LOCPATH|IPY|JUPYTER|JPY_|PYDEVD|DEBUGPY|PYZMQ|ZMQ_"
    r"|TRAITLETS|OPENSSL|SSL_|SETUPTOOLS|COVERAGE|COV_CORE|PROMPT_TOOLKIT|XDG_).*"
    r"|TZ|TZDIR|HOME|TERM|NO_COLOR|FORCE_COLOR|VIRTUAL_ENV|CONDA_PREFIX|EDITOR|MPLBACKEND"
)


def preload_applies(notebook: Notebook) -> bool:
    """Modules read their environment at import, so not where a notebook has one of its own."""
    has_layer = notebook.requirements or notebook.requirements_file
    return bool(notebook.preload) and not (notebook.workload or notebook.env or notebook.gpus or has_layer)


def launchers_for(notebooks: Iterable[Notebook]) -> tuple[LauncherSpec, ...]:
    """The launchers worth starting, the most used first."""
    if sys.platform != "linux":  # macOS's system libraries do not survive a fork
        return ()
    uses = Counter(
        LauncherSpec(notebook.python, notebook.preload if preload_applies(notebook) else ())
        for notebook in notebooks
    )
    return tuple(spec for spec, _ in uses.most_common(MOST_LAUNCHERS))


def needs_cold_start(python: str, config: WorkerConfig, env: Mapping[str, str]) -> bool:
    at_launch = interpreter_environment(config, python)
    if any(not os.path.isabs(entry) for entry in env.get("PYTHONPATH", "/").split(os.pathsep)):
        return True
    return any(READ_AT_START.fullmatch(key) for key, _ in at_launch.items() ^ env.items())


class Launchers:
    """Callers may connect at once, and are answered when the imports are done."""

    def __init__(self, config: WorkerConfig) -> None:
        self.sockets: dict[LauncherSpec, Path] = {}
        self._processes = []
        for index, spec in enumerate(config.launchers):
            path = config.scratch.sockets / f"launcher-{os.getpid()}-{index}"
            python = spec.python or sys.executable
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(str(path))
                listener.listen(4096)
                descriptors = (listener.fileno(), config.scratch.lifeline)
                try:
                    process = subprocess.Popen(
                        [python, LAUNCHER, "serve", *map(str, (*descriptors, os.getpid())), *spec.preload],
                        env=interpreter_environment(config, python),
                        pass_fds=descriptors,
                    )
                except OSError:
                    continue  # the cold start will say what is wrong with this interpreter
            self._processes.append(process)
            self.sockets[spec] = path
