"""Finding and ending all that a process started, also what moved to another session."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Container

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda *_: 0


def adopt_orphans() -> None:
    """Descendants whose parent ends stay below this process, where they can be found."""
    _prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent(parent: int) -> None:
    _prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
    if os.getppid() != parent:  # it died before that could take effect
        os._exit(0)


def wake_when_orphaned() -> None:
    """If this process is stopped when its parent ends, nobody else would let it go on."""
    _prctl(PR_SET_PDEATHSIG, int(signal.SIGCONT), 0, 0, 0)


def _listed_children(pid: int) -> list[int]:
    found: list[int] = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{thread}/children") as listing:
                found.extend(map(int, listing.read().split()))
    return found


def _children_by_parent() -> dict[int, list[int]]:
    pairs = []
    if os.path.exists("/proc/self/stat"):
        for name in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
                pairs.append((int(name), int(stat.read().rpartition(b")")[2].split()[1])))
    else:
        with subprocess.Popen(["ps", "-A", "-o", "pid=,ppid="], stdout=subprocess.PIPE) as ps:
            rows = [line.split() for line in ps.communicate()[0].splitlines()]
        pairs = [(int(pid), int(parent)) for pid, parent in rows if int(pid) != ps.pid]
    children: dict[int, list[int]] = {}
    for pid, parent in pairs:
        children.setdefault(parent, []).append(pid)
    return children


def descendants(pid: int, sparing: Container[int] = ()) -> list[int]:
    """Without the spared processes and all below them."""
    table = None if os.path.exists("/proc/thread-self/children") else _children_by_parent()
    found = [pid]
    for parent in found:
        children = _listed_children(parent) if table is None else table.get(parent, [])
        found.extend(child for child in children if child not in sparing)
    return found[1:]


def _reap() -> bool:
    """Return whether a child is left."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def ask_descendants_to_end(seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for pid in descendants(os.getpid()) if _reap() else ():
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGTERM)
    while _reap() and time.monotonic() < deadline:
        time.sleep(0.005)


def _is_tracker(pid: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as command:
        return b".resource_tracker import main" in command.read()
    return False


def let_trackers_clean_up(seconds: float) -> None:
    """Those of multiprocessing and joblib remove shared memory, once all its users have ended."""
    deadline = time.monotonic() + seconds
    while _reap() and time.monotonic() < deadline:
        trackers = set(filter(_is_tracker, descendants(os.getpid())))
        if not trackers:
            return
        kill_descendants(trackers)
        time.sleep(0.01)


def kill_descendants(sparing: Container[int] = ()) -> None:
    for pid in descendants(os.getpid(), sparing):
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def end_descendants(seconds: float = 5) -> None:
    """Bounded in time, since a process stuck in a driver, or another user's, cannot be killed."""
    deadline = time.monotonic() + seconds
    while _reap() and time.monotonic() < deadline:
        kill_descendants()
        time.sleep(0.002)
