import fcntl
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.model.plan import Notebook
from harness.model.records import Attempt, Status
from harness.scheduling import history as history_module
from harness.scheduling.history import History, Measurement
from tests.support import REPOSITORY


def save(folder, name, status=Status.PASSED, **measured):
    history = History.load(folder)
    history.record(
        Notebook(name, "a.ipynb", parameters={"token": "hunter2"}), Attempt(1, 0, status, **measured)
    )
    history.save()


def test_the_first_format_is_still_read():
    history = History.load(REPOSITORY / "tests/fixtures/v1")
    assert history.get("train") == Measurement(58.2, 1.4, 0.1, 190_000_000, [{"cpus": 2, "gpus": 1}])


def test_measurements_and_nothing_else_are_kept(tmp_path):
    folder = tmp_path / ".nbharness"
    save(folder, "a", reason="hunter2", duration=5, cpu_seconds=2, peak_memory=9, pod_requests=[{"gpus": 1}])
    assert History.load(folder).get("a") == Measurement(5, 2, None, 9, [{"gpus": 1}])
    assert "hunter2" not in (folder / "history.json").read_text()


@pytest.mark.parametrize("status", [Status.FAILED, Status.TIMEOUT, Status.ERROR, Status.CANCELLED])
def test_an_attempt_that_was_cut_short_changes_nothing(tmp_path, status):
    save(tmp_path, "a", duration=50, pod_requests=[{"gpus": 1}])
    save(tmp_path, "a", status, duration=1, pod_requests=[])
    assert History.load(tmp_path).get("a") == Measurement(50, pods=[{"gpus": 1}])


def test_runs_that_save_at_once_all_keep_their_measurements(tmp_path):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda name: save(tmp_path, name, duration=1), "abcdef"))
    assert all(map(History.load(tmp_path).get, "abcdef"))


def test_a_lock_that_is_never_released_hangs_no_run(tmp_path, monkeypatch):
    monkeypatch.setattr(history_module, "_LOCK_SECONDS", 0.02)
    with (tmp_path / "history.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        save(tmp_path, "a", duration=1)
    assert History.load(tmp_path).get("a")


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\xff\x00{",
        b"[]",
        b"null",
        pytest.param(b"[" * 100_000, id="deep"),
        b'{"version": 1, "notebooks": []}',
        b'{"version": 2, "notebooks": {"a": {"seconds": 1}}}',
    ],
)
def test_a_damaged_file_is_no_history_and_is_replaced(tmp_path, content):
    (tmp_path / "history.json").write_bytes(content)
    assert History.load(tmp_path).get("a") is None
    save(tmp_path, "a", duration=2)
    assert History.load(tmp_path).get("a") == Measurement(2)


def test_a_damaged_entry_costs_no_other(tmp_path):
    damaged = [
        None,
        {},
        {"seconds": -1},
        {"seconds": "1"},
        {"seconds": float("nan")},
        {"seconds": 1, "pods": [1]},
    ]
    notebooks = {"good": {"seconds": 1}, **{str(index): entry for index, entry in enumerate(damaged)}}
    (tmp_path / "history.json").write_text(json.dumps({"version": 1, "notebooks": notebooks}))
    assert list(filter(History.load(tmp_path).get, notebooks)) == ["good"]


def test_a_folder_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "file").write_text("mine")
    save(tmp_path / "file", "a", duration=1)
    assert (tmp_path / "file").read_text() == "mine"
