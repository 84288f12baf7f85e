import subprocess
import sys

import pytest

FORKS_A_CHILD = """
import os, sys, time
from harness.execution.kernel.standalone.process_tree import die_with_parent

parent, parent_ends_first = os.getpid(), sys.argv[1] == "True"
if os.fork():
    if not parent_ends_first:
        os.wait()
    os._exit(0)
while parent_ends_first and os.getppid() == parent:
    time.sleep(0.001)
print("began", flush=True)
die_with_parent(parent)
print("went on")
"""


@pytest.mark.parametrize(("parent_ends_first", "printed"), [(False, "began\nwent on\n"), (True, "began\n")])
def test_a_child_goes_on_only_if_its_parent_is_still_there(parent_ends_first, printed):
    command = [sys.executable, "-c", FORKS_A_CHILD, str(parent_ends_first)]
    assert subprocess.check_output(command, text=True, timeout=60) == printed
