"""`harness.run`, and the command in the awkward places where people run it."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import harness
from tests.support import (
    NBHARNESS,
    code,
    nbharness,
    plain_environment,
    stored_results,
    wait_until,
    write_notebook,
    write_registry,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def project(tmp_path, monkeypatch):
    write_notebook(tmp_path / "even.ipynb", code("n = 2", "parameters"), "print('é'); assert n % 2 == 0")
    write_notebook(tmp_path / "other.ipynb", "1")
    write_registry(tmp_path, "notebooks: [{path: even.ipynb, tags: maths}, other.ipynb]")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CI", raising=False)
    return tmp_path


def process_state():
    return [signal.getsignal(number) for number in signal.Signals], dict(os.environ), os.getcwd()


def test_run_works_twice_and_changes_nothing_in_its_process(project):
    before = process_state()
    first = harness.run(jobs=2)
    second = harness.run(jobs=2, parameter={"n": 3}, output="second", label="odd")
    assert process_state() == before
    assert isinstance(first, harness.Results)
    assert (first.exit_status, first["even"].status) == (0, harness.Status.PASSED)
    assert (second.exit_status, second["even"].status, second["even"].label) == (1, "failed", "odd")
    assert (project / "second" / second["even"].page).exists()


def test_bad_input_raises_and_leaves_the_last_report(project):
    assert [notebook.name for notebook in harness.run("other", quiet=True).notebooks] == ["other"]
    with pytest.raises(harness.UsageError, match='Did you mean "maths"'):
        harness.run(tag="math")
    with pytest.raises(harness.UsageError, match='Did you mean "jobs"'):
        harness.run(job=2)
    assert list(stored_results(project / "reports")) == ["other"]


def test_keyboard_interrupt_goes_on_once_the_report_is_whole(project):
    write_notebook(project / "other.ipynb", "open('started', 'w').close(); import time; time.sleep(999)")

    def press_ctrl_c():
        wait_until((project / "started").exists)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=press_ctrl_c).start()
        with pytest.raises(KeyboardInterrupt):
            harness.run("other")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert stored_results(project / "reports")["other"]["status"] == "cancelled"


def test_dry_run_uses_history_and_runs_nothing(project):
    assert nbharness(project, "run", "-o", "first").returncode == 0
    ended = nbharness(project, "run", "--dry-run")
    assert (ended.returncode, "even" in ended.stdout, "assumed" in ended.stdout) == (0, True, False)
    assert not (project / "reports").exists()


def test_workload_with_no_cluster_named_is_refused(project):
    write_registry(project, "notebooks: [{path: even.ipynb, workload: true}, other.ipynb]")
    ended = nbharness(project, "run")
    assert (ended.returncode, "no cluster is named" in ended.stderr) == (2, True)
    assert nbharness(project, "run", "other").returncode == 0


def test_missing_secret_skips_and_fails_only_in_ci(project):
    write_registry(project, "notebooks: [{path: even.ipynb, secrets: [NOT_SET_ANYWHERE]}, other.ipynb]")
    assert nbharness(project, "run").returncode == 0
    assert "NOT_SET_ANYWHERE" in stored_results(project / "reports")["even"]["reason"]
    assert nbharness(project, "run", env={"CI": "true"}).returncode == 1
    assert nbharness(project, "run", "even").returncode == 4


def test_three_shards_merge_into_the_results_of_one_run(project):
    write_registry(
        project,
        """
        notebooks:
          - {name: m, path: even.ipynb, matrix: {n: [1, 2, 4]}}
          - {path: other.ipynb, depends_on: ['m[n=2]']}
        """,
    )
    nbharness(project, "run", "-o", "whole")
    for index in (1, 2, 3):
        nbharness(project, "run", "--shard", f"{index}/3", "-o", f"shard-{index}")
    assert nbharness(project, "report", "shard-1", "shard-2", "shard-3", "-o", "merged").returncode == 0
    whole, merged = (
        {name: (one["status"], one["reason"]) for name, one in stored_results(project / folder).items()}
        for folder in ("whole", "merged")
    )
    assert (merged, len(merged)) == (whole, 4)


def test_rerun_command_repeats_the_failure_and_last_failed_finds_it(project):
    ended = nbharness(project, "run", "-p", "n", "3")
    assert "nbharness run even -p n 3" in ended.stdout
    assert nbharness(project, "run", "--last-failed").returncode == 0
    assert list(stored_results(project / "reports")) == ["even"]


def test_long_temp_folder_and_the_c_locale(project):
    temp = project / ("long" * 30)
    temp.mkdir()
    ended = nbharness(project, "run", "-j", 2, "-v", env={"TMPDIR": str(temp), "LC_ALL": "C"})
    assert (ended.returncode, ended.stderr) == (0, "")
    assert list(temp.iterdir()) == []


def test_started_by_uv_run(project):
    uv = [str(Path(sys.executable).with_name("uv")), "run", "--no-project", "--python", sys.executable]
    ended = subprocess.run([*uv, *NBHARNESS, "run", "-j", "2"], env=plain_environment(), capture_output=True)
    assert ended.returncode == 0, ended.stderr


def test_modules_of_the_project_do_not_shadow_the_harness(project):
    for name in ("ray.py", "nbclient.py"):
        (project / name).write_text("raise SystemExit('shadowed')")
    command = [str(Path(sys.executable).with_name("nbharness")), "run", "-j", "2"]
    assert subprocess.run(command, env=plain_environment(), capture_output=True).returncode == 0


def test_secret_of_a_notebook_that_was_not_selected_is_masked(project):
    write_notebook(project / "other.ipynb", "import os; print('it is', ascii(os.environ['TOKEN']))")
    write_registry(project, "notebooks: [{path: even.ipynb, secrets: [TOKEN]}, other.ipynb]")
    ended = nbharness(project, "run", "other", "-v", env={"TOKEN": "h\u00e9 'said' \"open sesame\""})
    assert ("it is" in ended.stdout, "sesame" in ended.stdout) == (True, False)


@pytest.mark.parametrize("is_blocking", [True, False])
def test_reader_that_stalls_does_not_hold_up_the_run(project, is_blocking):
    write_notebook(project / "other.ipynb", *["import time; print('x' * 50_000); time.sleep(0.15)"] * 4)
    reading, writing = os.pipe()
    os.set_blocking(writing, is_blocking)
    run = subprocess.Popen([*NBHARNESS, "run", "other", "-v"], stdout=writing, env=plain_environment())
    os.close(writing)
    with open(reading) as pipe:
        wait_until((project / "reports/results.json").exists)
        assert "Passed" in pipe.read()
    assert run.wait(60) == 0
