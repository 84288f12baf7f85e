"""One run of every awkward notebook with warm kernels, and one with cold."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import psutil
import pytest

from tests.end_to_end.notebook_cases import CASES, Case, Suite
from tests.in_pods import ON_THE_NODE, on_host_only

pytestmark = pytest.mark.slow

LEAVES_THINGS_OPEN = """
    import atexit, os, pickle, subprocess
    sleeper = subprocess.Popen(["sleep", "999"], start_new_session=True)
    open("sleeper.pid", "w").write(str(sleeper.pid))
    os.system("(sleep 999 & echo $! > orphan.pid)")
    unflushed = open("unflushed.txt", "w"); unflushed.write("flushed at exit")
    class Defined: pass
    atexit.register(lambda: open("atexit.txt", "wb").write(pickle.dumps(Defined())))
"""
READS_ITS_OWN = "import helper; print(open('data.txt').read(), helper.NAME)"
MORE_CASES = {
    "leaves-things-open": Case([LEAVES_THINGS_OPEN], entry={"artifacts": ["*.txt"]}),
    "folder-a": Case([READS_ITS_OWN], shows=("data-a helper-a",)),
    "folder-b": Case([READS_ITS_OWN], shows=("data-b helper-b",)),
    "other-cwd": Case([READS_ITS_OWN], shows=("data-a helper-a",), entry={"cwd": "folder-a"}),
    "torn-down": Case(
        ["import os; os._exit(1)"],
        "failed",
        entry={"retries": 1, "teardown": ['echo "$NBHARNESS_NAME $NBHARNESS_ATTEMPT" >> torn.txt']},
    ),
}
# The image was named, so its Python needs no excuse, and it is to blame for a kernel that it lacks.
IN_A_POD = {
    "other-python-kernel": replace(CASES["other-python-kernel"], warning=""),
    "other-language": replace(CASES["other-language"], status="failed", reason='no kernel "ir".*python3'),
    "kernel-not-installed": replace(CASES["kernel-not-installed"], status="failed"),
    "own-temporary-folder": replace(  # its /var/tmp is read-only
        CASES["own-temporary-folder"], shows=("/dev/shm",), entry={"env": {"TMPDIR": "/dev/shm"}}
    ),
}
ALL_CASES = CASES | MORE_CASES | (IN_A_POD if ON_THE_NODE else {})


@pytest.fixture(
    scope="module",
    params=[
        pytest.param([], id="warm", marks=pytest.mark.xdist_group("warm-notebooks")),
        pytest.param(
            ["--cold-kernels"],
            id="cold",
            marks=[
                pytest.mark.xdist_group("cold-notebooks"),
                on_host_only("every kernel in a pod is cold already"),
            ],
        ),
    ],
)
def suite(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebooks")
    for letter in "ab":
        (folder / f"folder-{letter}").mkdir()
        (folder / f"folder-{letter}/data.txt").write_text(f"data-{letter}")
        (folder / f"folder-{letter}/helper.py").write_text(f"NAME = 'helper-{letter}'")
    return Suite.run(folder, ALL_CASES, *request.param)


@pytest.mark.parametrize("name", ALL_CASES)
def test_notebook_gets_its_right_result(suite, name):
    suite.check(name, ALL_CASES[name])


def test_source_notebooks_are_unchanged(suite):
    assert {path: path.read_bytes() for path in suite.sources} == suite.sources


def test_every_page_was_rendered_in_full(suite):
    assert "lacks its cells" not in suite.ended.stdout


def test_failure_names_its_cell_and_line(suite):
    failure = suite.results["error"]["attempts"][0]["failure"]
    assert (failure["cell"], failure["line"], failure["error_name"]) == (2, 2, "ZeroDivisionError")


@on_host_only("it looks for the ids of processes on this machine")
def test_what_a_notebook_started_ends_with_it(suite):
    for name in ("sleeper.pid", "orphan.pid"):
        assert not psutil.pid_exists(int((suite.folder / "leaves-things-open" / name).read_text()))


def test_kernel_shuts_down_in_order(suite):
    kept = suite.folder / "reports/notebooks/leaves-things-open/attempt-1/artifacts"
    assert (kept / "unflushed.txt").read_text() == "flushed at exit"
    assert b"Defined" in (kept / "atexit.txt").read_bytes()


def test_each_retry_keeps_its_own_notebook(suite):
    first, second = (suite.executed(attempt["notebook"]) for attempt in suite.results["flaky"]["attempts"])
    assert first["cells"][0]["outputs"][0]["ename"] == "AssertionError"
    assert second["cells"][0]["outputs"] == []


def test_teardown_follows_each_attempt(suite):
    assert (suite.folder / "torn-down/torn.txt").read_text() == "torn-down 1\ntorn-down 2\n"


def test_redrawn_line_is_in_log_and_page_once(suite):
    result = suite.results["redrawn-line"]
    for path in (result["attempts"][0]["log"], result["page"]):
        assert re.findall(r"step \d+", (suite.folder / "reports" / path).read_text()) == ["step 49999"]


def test_junit_is_valid_without_control_codes(suite):
    text = (suite.folder / "reports/junit.xml").read_text()
    assert len(ElementTree.fromstring(text).findall(".//testcase")) == len(ALL_CASES)
    assert not re.search("[\0\x1b]", text)
