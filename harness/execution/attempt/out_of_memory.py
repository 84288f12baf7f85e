"""Whether Linux killed a process of this attempt for want of memory.

Linux counts its kills, but names the victims only in a log that a CI job cannot read. So the evidence is
that one of our processes got SIGKILL just when the count rose.
"""

import contextlib
import re
import signal
from collections import deque
from pathlib import Path


class OomKills:
    def __init__(self) -> None:
        self._counter = _narrowest_counter()
        self._recent = deque([self.count()], maxlen=2)  # so the oldest is one to two seconds old

    def count(self) -> int:
        return _read(self._counter) or 0

    def sample(self) -> None:
        self._recent.append(self.count())

    def explains_death(self, status: int) -> bool:
        # Behind a kernelspec's wrapper script, the signal becomes that shell's status.
        return status in (-signal.SIGKILL, 128 + signal.SIGKILL) and self.count() > self._recent[0]


def _narrowest_counter() -> Path:
    """That of our control group leaves out the kills in other containers on this machine."""
    counters = []
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers == "memory":
                counters.append(Path(f"/sys/fs/cgroup/memory{group}/memory.oom_control"))
            elif not controllers:
                counters.append(Path(f"/sys/fs/cgroup{group}/memory.events"))
    return next((counter for counter in counters if _read(counter) is not None), Path("/proc/vmstat"))


def _read(counter: Path) -> int | None:
    try:
        found = re.search(r"^oom_kill (\d+)", counter.read_text(), re.MULTILINE)
    except OSError:
        return None
    return int(found[1]) if found else None
