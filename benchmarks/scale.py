"""How time and memory grow: python -m benchmarks.scale [CHECK...]"""

import contextlib
import subprocess
import sys
import time
from statistics import median

import psutil

from benchmarks import work
from benchmarks.timing import environment, prepare, timed
from tests.support import REPOSITORY


def run(suite, watch=None):
    seconds = timed(suite, f"exec nbharness run -j {suite.at_once}", patience=3600, watch=watch)
    if seconds is None:
        raise SystemExit(f"a false failure or a hang in: {suite.title}")
    return seconds


def answers():
    for command in (["python", "-c", "pass"], ["nbharness", "--help"], ["nbharness", "list"]):
        times = []
        for _ in range(9):
            began = time.perf_counter()
            subprocess.run(command, cwd=REPOSITORY, env=environment(), check=True, capture_output=True)
            times.append(time.perf_counter() - began)
        print(f"{' '.join(command)}: {median(times):.2f} s")


def notebooks():
    sizes = []

    def watch(driver):
        with contextlib.suppress(psutil.Error):
            while driver.poll() is None:
                sizes.append(psutil.Process(driver.pid).memory_info().rss)
                time.sleep(0.1)

    few, many = run(work.trivial(100)), run(work.trivial(1000), watch)
    print(f"100 notebooks: {few:.1f} s; 1,000: {many:.1f} s; {many / few:.1f} times")
    print(f"the driver's peak at 1,000 notebooks: {max(sizes) / 1e6:.0f} MB")


def cells():
    few, many = run(work.long(1000)), run(work.long(10_000))
    print(f"1,000 cells: {few:.1f} s; 10,000: {many:.1f} s; {many / few:.1f} times")


def waiting():
    """The difference between 24 waiting notebooks and 4, so that what they share does not count."""
    costs = []

    def watch(driver):
        time.sleep(10)
        processes = [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(recursive=True)]
        before = sum(sum(process.cpu_times()[:2]) for process in processes)
        time.sleep(8)
        cpus = (sum(sum(process.cpu_times()[:2]) for process in processes) - before) / 8
        costs.append((sum(process.memory_full_info().pss for process in processes), cpus))

    run(work.waiting(4), watch)
    run(work.waiting(24), watch)
    memory, cpus = ((many - few) / 20 for few, many in zip(*costs, strict=True))
    print(f"a waiting notebook: {memory / 1e6:.0f} MB, {cpus:.2%} of a core")


def soak():
    print(f"2,000 notebooks, 32 at a time, all passed: {run(work.trivial(2000, at_once=32)):.0f} s")


if __name__ == "__main__":
    prepare()
    checks = {check.__name__: check for check in (answers, notebooks, cells, waiting, soak)}
    for name in sys.argv[1:] or checks:
        checks[name]()
