"""Deletes a Kind cluster when the process that created it is done with it, or has been killed.

Run as a script with the standard library alone: NAME LOCK_FD USERS_FILE. It reads a word per line:
"made" (set-up has finished), "keep" (end, and leave the cluster) and "delete", as does the end of input.
"""

import fcntl
import os
import subprocess
import sys
import tempfile
import time

STILL_IN_USE = 75
DELETE_SECONDS = 120


def _is_unused(users_file: str) -> bool:
    with open(users_file, "a") as users:
        for _ in range(10):  # a killed creator's own hold ends a moment after its pipe
            try:
                fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            except BlockingIOError:
                time.sleep(0.05)
    return False


def delete_cluster(name: str) -> "subprocess.CompletedProcess[str]":
    with tempfile.TemporaryDirectory() as folder:  # or kind would edit the user's kubeconfig
        return subprocess.run(
            ["kind", "delete", "cluster", "--name", name, "--kubeconfig", os.path.join(folder, "kubeconfig")],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=DELETE_SECONDS,
        )


def main(name: str, lock: int, users_file: str) -> int:
    is_made = False
    while (word := sys.stdin.readline().strip()) == "made":
        is_made = True
    if word == "keep":
        return 0
    fcntl.flock(lock, fcntl.LOCK_EX)
    if not _is_unused(users_file):
        return STILL_IN_USE
    if not is_made:  # the engine may still be making a node that kind asked for before it was ended
        delete_cluster(name)
        time.sleep(1)
    if delete_cluster(name).returncode:
        return 1
    os.ftruncate(lock, 0)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2]), sys.argv[3]))
