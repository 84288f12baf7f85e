"""What is fixed once an interpreter has started, so that notebooks that differ in it need a launcher each."""

import os
import re
import shutil
import sys
from collections.abc import Container, Mapping
from functools import cache

from harness.execution.job import LauncherSpec
from harness.model.plan import Notebook

# Read by the loader, libc, Python or the kernel's own imports, before a fork could set them.
READ_AT_START = re.compile(
    r"(_*PYTHON|_*PYVENV|LD_|DYLD_|GLIBC_|MALLOC_|LC_|LANG|LOCPATH|IPY|JUPYTER|JPY_(?!SESSION)|PYDEVD|DEBUGPY|PYZMQ|ZMQ_"
    r"|TRAITLETS|OPENSSL|SSL_|SETUPTOOLS|COVERAGE|COV_CORE|PROMPT_TOOLKIT|XDG_).*"
    r"|TZ|TZDIR|HOME|TERM|NO_COLOR|FORCE_COLOR|VIRTUAL_ENV|CONDA_PREFIX|EDITOR|MPLBACKEND"
)
# Those that name files, and so may be relative to the working folder.
PATHS_READ_AT_START = re.compile(
    r"PYTHON(PATH|HOME|USERBASE|PYCACHEPREFIX)|LD_LIBRARY_PATH|IPYTHONDIR|MATPLOTLIBRC|MPLCONFIGDIR|XDG_.*_HOME"
)
# With these, Python starts measuring coverage before anything else, with settings from the working folder.
MEASURED_FROM_THE_START = ("COVERAGE_PROCESS_START", "COVERAGE_PROCESS_CONFIG", "COV_CORE_SOURCE")


def can_fork() -> bool:
    """macOS's system libraries do not survive a fork."""
    return sys.platform == "linux" and not any(os.environ.get(name) for name in MEASURED_FROM_THE_START)


def root_of(notebook: Notebook) -> LauncherSpec:
    """A shim, such as pyenv's, may choose its interpreter by any variable, and by the working folder."""
    is_script = _is_script(notebook.python)
    env = {name: value for name, value in notebook.env.items() if is_script or READ_AT_START.fullmatch(name)}
    is_tied = is_script or _has_relative_paths() or _has_relative_paths(env)
    return LauncherSpec(notebook.python, notebook.cwd if is_tied else None, frozenset(env.items()))


def differs_at_start(
    launchers_env: Mapping[str, str], env: Mapping[str, str], layers: Container[str]
) -> bool:
    """The variables of a layer are for the programs that its kernel starts."""
    return any(
        READ_AT_START.fullmatch(key) and key not in layers for key, _ in launchers_env.items() ^ env.items()
    )


def folder_matters(python: str, env: Mapping[str, str]) -> bool:
    """Whether what the interpreter can import depends on the folder that it starts in."""
    return _is_script(python) or _has_relative_paths(env)


def _has_relative_paths(env: Mapping[str, str] = os.environ) -> bool:
    return any(
        not os.path.isabs(entry) and (entry or name == "PYTHONPATH")
        for name in env
        if PATHS_READ_AT_START.fullmatch(name) and env[name]
        for entry in env[name].split(os.pathsep)
    )


@cache
def _is_script(python: str | None) -> bool:
    try:
        with open(shutil.which(python or sys.executable) or "", "rb") as program:
            return program.read(2) == b"#!"
    except OSError:
        return False
