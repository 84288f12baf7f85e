import os
import signal
import subprocess
import sys

import pytest

from harness.execution.packages.cache import cached
from tests.support import REPOSITORY


def build(folder):
    (folder / "whole").touch()


def folders(cache):
    return sorted(path.name for path in cache.iterdir() if path.is_dir())


def test_a_built_entry_is_not_built_again(tmp_path):
    assert cached(tmp_path, "key", build) == cached(tmp_path, "key", pytest.fail) == tmp_path / "v1-key"


def test_an_interrupted_build_leaves_nothing(tmp_path):
    def interrupted(folder):
        build(folder)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached(tmp_path, "key", interrupted)
    assert folders(tmp_path) == []


def test_a_killed_build_is_neither_used_nor_left(tmp_path):
    killed = (
        "import os, pathlib, sys; from harness.execution.packages.cache import cached\n"
        "cached(pathlib.Path(sys.argv[1]), 'key', lambda f: ((f / 'half').touch(), os.kill(os.getpid(), 9)))"
    )
    assert (
        subprocess.run([sys.executable, "-c", killed, tmp_path], cwd=REPOSITORY).returncode == -signal.SIGKILL
    )
    assert os.listdir(cached(tmp_path, "key", build)) == ["whole"]
    assert folders(tmp_path) == ["v1-key"]


def test_entries_long_unused_go_when_another_is_built(tmp_path):
    for entry in [cached(tmp_path, key, build) for key in ("used", "unused")]:
        os.utime(entry, (0, 0))
    cached(tmp_path, "used", build)
    cached(tmp_path, "new", build)
    assert folders(tmp_path) == ["v1-new", "v1-used"]
