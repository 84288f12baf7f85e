"""The CPU and memory of a kernel's process tree over time."""

import contextlib
import time

import psutil

from harness.execution.kernel.standalone.process_tree import descendants

MOST_SAMPLES = 400


class Usage:
    def __init__(self) -> None:
        self.samples: list[tuple[float, float, int]] = []  # time, CPUs in use, bytes
        self.cpu_seconds = 0.0
        self.cpu_wait_seconds: float | None = None  # only Linux tells
        self.peak_memory = 0
        self._sampled = time.time()
        self._stride = 1
        self._taken = 0

    def sample(self, kernel: int) -> None:
        now, cpu_seconds, memory = time.time(), 0.0, 0
        for pid in (kernel, *descendants(kernel)):
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                cpu_seconds += sum(process.cpu_times()[:4])
                memory += process.memory_info().rss
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{kernel}/schedstat") as stat:
            self.cpu_wait_seconds = round(int(stat.read().split()[1]) / 1e9, 3)
        cpus = max(cpu_seconds - self.cpu_seconds, 0) / max(now - self._sampled, 0.05)
        self._sampled, self.cpu_seconds = now, max(self.cpu_seconds, cpu_seconds)
        self.peak_memory = max(self.peak_memory, memory)
        self._taken += 1
        if memory and self._taken % self._stride == 0:
            self.samples.append((round(now, 2), round(cpus, 2), memory))
        if len(self.samples) > MOST_SAMPLES:
            del self.samples[1::2]
            self._stride *= 2
