"""What is remembered of footprints, and the samples of the formats that hold them."""

import shutil

import pytest

from harness.cache.store import Store
from harness.model.event_log import read_results
from harness.model.footprint import FOLDER, MISSING, Footprint, read_footprint
from harness.model.plan import Notebook
from harness.project.learned import FootprintStore, expected, learn
from tests.support import REPOSITORY

SAMPLE = REPOSITORY / "tests/fixtures/v3/in-order"
A, B = Notebook("a", "a.ipynb"), Notebook("b", "b.ipynb")


def test_the_stored_samples_open(tmp_path):
    state = shutil.copytree(SAMPLE, tmp_path / ".nbharness")
    remembered = FootprintStore(tmp_path).load(["1_write"])["1_write"]
    assert remembered.has_passed and list(remembered.footprint.written) == ["data.txt"]
    stored = next(Store(state).passes("1_write"))
    assert stored.footprint["written"] == remembered.footprint.written and len(stored.products) == 1
    reader = read_results(SAMPLE)["2_read"]
    assert (reader.status, reader.after) == ("passed", ["1_write"])
    assert [bool(attempt.requeued) for attempt in reader.attempts] == [True, False]


def test_a_footprint_of_version_2_opens():
    footprint = read_footprint(REPOSITORY / "tests/fixtures/v4")
    assert footprint.import_seconds["pandas"] > footprint.seconds_ahead["pandas"] / 2 > 0


@pytest.mark.parametrize("damage", ['"written": {', '"version": 1', '"ports": ['])
def test_a_damaged_footprint_counts_as_none(tmp_path, damage):
    file = shutil.copytree(SAMPLE, tmp_path / ".nbharness") / "footprints/1_write.json"
    file.write_text(
        file.read_text().replace(damage, damage + '"x"' * damage.endswith("[") + "7" * (damage[-1] != "["))
    )
    assert FootprintStore(tmp_path).load(["1_write"]) == {}


def test_a_file_that_is_made_only_when_missing_ties_notebooks_only_then(tmp_path):
    store, reader = FootprintStore(tmp_path), Footprint(read={"data": "1 bytes"})
    store.save(A, Footprint(read={"data": MISSING}, written={"data": "1 bytes"}), has_passed=True)
    store.save(A, reader, has_passed=True)

    def needs():
        maker = expected(store.load(["a"])["a"].footprint, tmp_path)
        return learn([A, B], {"a": maker, "b": reader})["b"].after

    assert needs() == {"a": "data"}
    (tmp_path / "data").write_text("1")
    assert needs() == {}


def test_a_notebook_that_makes_a_folder_itself_needs_no_other_to():
    first = Footprint(read={"out": MISSING}, written={"out": FOLDER}, makes=["out"])
    learned = learn([A, B], {"a": first, "b": Footprint(looked={"out": FOLDER}, makes=["out"])})["b"]
    assert (learned.after, learned.follows) == ({}, {"a": "out"})


def test_a_failure_does_not_forget_what_a_notebook_goes_on_to_write(tmp_path):
    store = FootprintStore(tmp_path)
    store.save(A, Footprint(written={"model": "1 bytes"}), has_passed=True)
    store.save(A, Footprint(read={"data": MISSING}), has_passed=False)
    remembered = store.load(["a"])["a"]
    assert (remembered.has_passed, list(remembered.footprint.written)) == (False, ["model"])
