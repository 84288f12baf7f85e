import contextlib
import os
import signal
import subprocess
import sys

import pytest

from harness.execution.kernel.usage import Usage
from harness.limits import MIB
from tests.support import wait_until

ONE_CORE = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"


@contextlib.contextmanager
def running(code):
    """The code prints a line when it is ready, and ends with its input."""
    with subprocess.Popen(
        [sys.executable, "-uc", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as kernel:
        assert kernel.stdout.readline()
        yield kernel.pid


def test_pages_that_a_fork_pool_shares_count_once_and_its_own_count_each():
    code = """
import multiprocessing, sys
shared = b"x" * (100 << 20)
def grow(barrier):
    global own
    own = b"y" * (30 << 20)
    barrier.wait()
barrier = multiprocessing.get_context("fork").Barrier(5)
with multiprocessing.get_context("fork").Pool(4, grow, [barrier]):
    barrier.wait(); print(); sys.stdin.read()
"""
    usage = Usage()
    with running(code) as pid:
        usage.sample(pid)
    assert 220 * MIB < usage.peak_memory < 300 * MIB


@pytest.mark.parametrize(
    "work",
    [
        pytest.param("hashlib.pbkdf2_hmac('sha1', b'', b'', 10**9)", id="threads"),
        pytest.param(
            "while True: os.system('i=0; while [ $i -lt 9999 ]; do i=$((i+1)); done')", id="children"
        ),
    ],
)
def test_waiting_for_a_cpu_is_seen_beyond_the_main_thread(work):
    code = f"""{ONE_CORE}
import hashlib, sys, threading
def work():
    {work}
for _ in range(3):
    threading.Thread(target=work, daemon=True).start()
print(); sys.stdin.read(); os._exit(0)
"""
    usage = Usage()
    with running(code) as pid:
        usage.begin_cell(pid)
        wait_until(lambda: usage.sample(pid) or usage.last_cell.cpu_seconds > 0.5)
    assert usage.last_cell.cpu_wait_seconds > usage.last_cell.cpu_seconds
    assert not usage.last_cell.has_thread_pools


def test_a_cell_is_not_charged_with_what_came_before_or_after_it():
    code = """
import signal, sys, time
def work(*_):
    until = time.process_time() + 0.3
    while time.process_time() < until: pass
signal.signal(signal.SIGINT, work)
work(); print(); sys.stdin.read()
"""
    usage = Usage()
    with running(code) as pid:
        usage.begin_cell(pid)
        usage.end_cell(pid)
        os.kill(pid, signal.SIGINT)
        wait_until(lambda: usage.sample(pid) or usage.cpu_seconds > 0.5)
    assert usage.last_cell.cpu_seconds < 0.1


def test_a_blas_library_at_work_is_noticed():
    usage = Usage()
    with running("import numpy, select\nprint()\nwhile not select.select([0], [], [], 0)[0]: pass") as pid:
        usage.begin_cell(pid)
        wait_until(lambda: usage.sample(pid) or usage.last_cell.has_thread_pools)


def test_a_blas_library_at_work_in_a_command_is_noticed():
    """The command inherits the kernel's share, though the kernel itself has loaded no such library."""
    work = "import numpy, select\nprint(flush=True)\nwhile not select.select([0], [], [], 0)[0]: pass"
    usage = Usage()
    with running(f"import subprocess, sys; subprocess.run([sys.executable, '-c', {work!r}])") as pid:
        usage.begin_cell(pid)
        wait_until(lambda: usage.sample(pid) or usage.last_cell.has_thread_pools)
