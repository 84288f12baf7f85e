"""What this machine offers to kernels."""

import contextlib
import math
import os
from pathlib import Path

from harness.model.capacity import Resources

CGROUP = Path("/sys/fs/cgroup")


def _numbers(*names: str) -> list[int]:
    """Those in these files of our container's cgroup, or none where there is no limit."""
    with contextlib.suppress(OSError, ValueError):
        found = [int(word) for name in names for word in (CGROUP / name).read_text().split()]
        if min(found) > 0:
            return found
    return []


def this_machine(jobs: int | None, gpus: int | None) -> Resources:
    """GPUs that were not stated are Ray's to find."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if quota := _numbers("cpu.max") or _numbers("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"):
        cpus = min(cpus, math.ceil(quota[0] / quota[1]))
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    memory = min([installed, *_numbers("memory.max"), *_numbers("memory/memory.limit_in_bytes")])
    return Resources(max(cpus, jobs or 0), memory, gpus or 0)


def count_gpus() -> int:
    """For a forecast. In a run, Ray finds them."""
    cards = len(list(Path("/dev").glob("nvidia[0-9]*")))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return cards if visible is None else min(cards, len(list(filter(None, visible.split(",")))))
