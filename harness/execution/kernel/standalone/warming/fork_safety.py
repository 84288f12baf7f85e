"""Whether an import has left something that the forks would lose, share, or have too soon."""

from __future__ import annotations

import contextlib
import contextvars
import ctypes
import decimal
import locale
import os
import signal
import sys
import threading
import time
import warnings
from typing import Any

from .journal import Unforkable
from .shell import EarlyShell

_HARMLESS_FILES = ("/dev/null", "/dev/random", "/dev/urandom")
_RESTARTED_THREADS = ("jemalloc_bg_thd",)  # a fork does without them
_CUDA_NOT_INITIALIZED = 3
_HOOKS = ("breakpointhook", "displayhook", "excepthook", "stdin", "unraisablehook")


class State:
    """Make one before the import, and call `compare` after it."""

    def __init__(self, shell: EarlyShell) -> None:
        self._shell = shell
        self._settings, self._files = self._settings_now(), _open_files()

    def compare(self) -> None:
        now = self._settings_now()
        for name, before in self._settings.items():
            if now[name] != before:
                raise Unforkable(f"changes {name}")
        files = [path for _, path in _open_files() - self._files if path not in _HARMLESS_FILES]
        if _cuda_has_started() or any(
            path.startswith(("/dev/nvidia", "/dev/kfd", "/dev/dxg")) for path in files
        ):
            raise Unforkable("starts a GPU's runtime")
        if files:
            raise Unforkable(f"keeps {files[0]} open")
        if _keeps_threads():
            raise Unforkable("starts threads, which a fork would lose")
        with contextlib.suppress(ChildProcessError):
            os.waitpid(-1, os.WNOHANG)
            raise Unforkable("leaves a process running")

    def _settings_now(self) -> dict[str, Any]:
        context = contextvars.copy_context().items()  # decimal's is set by its first use
        return {
            "a setting of the thread's, as `numpy.seterr` does": {
                one.name: value for one, value in context if one.name != "decimal_context"
            },
            "decimal's precision or rounding": (decimal.getcontext().prec, decimal.getcontext().rounding),
            "the files in its working folder": os.listdir(),
            "the handlers of signals": [signal.getsignal(number) for number in signal.valid_signals()],
            "Python's hooks": [*(getattr(sys, name) for name in _HOOKS), sys.gettrace(), sys.getprofile()],
            "the limit of recursion": sys.getrecursionlimit(),
            "the working folder": os.getcwd(),
            "the locale": locale.setlocale(locale.LC_ALL),
            "how cells are run": self._shell.settings(),
        }


def _open_files() -> set[tuple[str, str]]:
    found = set()
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # that of the listing itself
            found.add((descriptor, os.readlink(f"/proc/self/fd/{descriptor}")))
    return found


def _cuda_has_started() -> bool:
    """Asking the driver how many cards there are does not start it."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _CUDA_NOT_INITIALIZED)


def _keeps_threads() -> bool:
    """Libraries that are safe to fork, such as OpenBLAS, stop their threads at the first fork."""
    if threading.active_count() > 1:
        return True
    if not _native_threads():
        return False
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        trial = os.fork()
    if not trial:
        os._exit(0)
    os.waitpid(trial, 0)
    time.sleep(0.005 * bool(_native_threads()))  # one that was joined is listed a moment longer
    return bool(_native_threads())


def _native_threads() -> int:
    count = -1
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError), open(f"/proc/self/task/{thread}/comm") as name:
            count += name.read().strip() not in _RESTARTED_THREADS
    pool = sys.modules["numexpr"].get_num_threads() if "numexpr" in sys.modules else 0  # it notices a fork
    return max(count - pool * (pool > 1), 0)
