"""Times whole commands on fresh copies of a suite."""

import compileall
import contextlib
import os
import platform
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import psutil

from tests.support import REPOSITORY, plain_environment

BIN = Path(sys.executable).parent
PATIENCE = 300


def prepare():
    """Compile bytecode for us and the peers alike, and say what the machine is."""
    for folder in (REPOSITORY / "harness", sysconfig.get_path("purelib")):
        compileall.compile_dir(folder, quiet=2)
    memory = psutil.virtual_memory().total / 2**30
    print(
        f"{os.cpu_count()} cores, {memory:.0f} GiB, {platform.machine()}, Python {platform.python_version()}"
    )


def environment():
    return plain_environment(PATH=f"{BIN}{os.pathsep}{os.environ['PATH']}")


def timed(work, command, patience=PATIENCE, watch=None):
    """The seconds that the shell command took, or None if its result was wrong or it hung."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        work.write(folder)
        (folder / "out").mkdir(exist_ok=True)
        began = time.perf_counter()
        shell = subprocess.Popen(
            ["sh", "-c", command],
            cwd=folder,
            env=environment(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        try:
            if watch:
                watch(shell)
            status = shell.wait(patience)
        except subprocess.TimeoutExpired:
            for process in (*psutil.Process(shell.pid).children(recursive=True), shell):
                with contextlib.suppress(psutil.Error):
                    process.kill()
            return None
        seconds = time.perf_counter() - began
        return seconds if status == 0 and work.is_done(folder) else None
