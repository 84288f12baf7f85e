"""The real command, with its output going to the awkward places."""

import os
import pty
import subprocess
from contextlib import suppress

import pytest

from harness.text import strip_ansi
from tests.support import (
    NBHARNESS,
    nbharness,
    plain_environment,
    stored_results,
    write_notebook,
    write_registry,
)

pytestmark = pytest.mark.slow


def start(folder, stdout, *arguments, **env):
    return subprocess.Popen(
        [*NBHARNESS, "run", *arguments],
        cwd=folder,
        env=plain_environment(**env),
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=subprocess.PIPE,
    )


def test_a_reader_that_leaves_early_does_not_disturb_the_run(tmp_path):
    write_notebook(tmp_path / "a.ipynb", "print('line\\n' * 50_000)")
    with start(tmp_path, subprocess.PIPE, "a.ipynb", "-v") as run:
        run.stdout.readline()
        run.stdout.close()
        assert (run.stderr.read(), run.wait()) == (b"", 0)
    assert stored_results(tmp_path / "reports")["a"]["status"] == "passed"


def test_the_c_locale_loses_no_text(tmp_path):
    write_notebook(tmp_path / "café.ipynb", "raise ValueError('naïve ✓')")
    run = nbharness(tmp_path, "run", "café.ipynb", env={"LC_ALL": "C"})
    assert (run.returncode, run.stderr) == (1, "")
    assert "FAILED café, cell 1: ValueError: naïve ✓" in run.stdout
    for name in ("junit.xml", "summary.md"):
        assert "naïve ✓" in (tmp_path / "reports" / name).read_text("utf-8")


def test_a_terminal_shows_the_running_cell(tmp_path):
    write_notebook(
        tmp_path / "a.ipynb", "import os, time", "while not os.path.exists('seen'): time.sleep(0.05)"
    )
    ours, theirs = pty.openpty()
    shown = b""
    with start(tmp_path, theirs, "a.ipynb", "--timeout", "60", TERM="xterm") as run:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):  # Linux ends it with EIO
            while chunk := terminal.read(4096):
                shown += chunk
                if b"a  cell 2/2" in shown:
                    (tmp_path / "seen").touch()
    assert run.returncode == 0
    assert "Passed: 1 notebook" in strip_ansi(shown.decode())


def test_reporting_into_the_project_keeps_its_files_and_a_refused_run_keeps_the_report(tmp_path):
    theirs = [
        write_notebook(tmp_path / "notebooks/a/train.ipynb", "1"),
        write_notebook(tmp_path / "assets/b.ipynb"),
    ]
    write_registry(tmp_path, "notebooks: [{name: a, path: notebooks/a/train.ipynb}]")
    for _ in range(2):
        run = nbharness(tmp_path, "run", "-o", ".")
        assert run.returncode == 0, run.stderr
    assert all(path.exists() for path in theirs)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert nbharness(tmp_path, "run", "-o", ".", "-t", "typo").returncode == 2
    assert {path: path.read_bytes() for path in before} == before
