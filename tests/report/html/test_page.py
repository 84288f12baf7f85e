import html
import re

import pytest

from harness.model.diagnostics import ContainerRecord, Diagnostics, EventRecord, PodRecord
from harness.model.event_log import to_json
from harness.model.records import Frame, Phase, PhaseTime, PythonWarning, Status, Variable
from harness.report.html.page import warm_up, write_page, write_plain_page
from tests.report.html.stored_runs import (
    START,
    cell,
    cell_html,
    page_of,
    printed,
    prose,
    shown,
    store_run,
    text_of,
)


def test_the_error_comes_first_and_later_cells_are_marked_as_not_run(tmp_path):
    warm_up()
    page = page_of(tmp_path, cell("1"), cell("x = 1\nfail(x)"), cell("later", started=None), status="failed")
    order = ["cell 2: ValueError: boom", "<mark>fail(x)</mark>", "Trace: boom", "rerun a", 'id="attempts"']
    assert sorted(order, key=page.index) == order
    assert "250ms" in cell_html(page, 1)
    assert "failing failed" in cell_html(page, 2)
    assert "not run" in cell_html(page, 3)


def test_each_attempt_has_a_page(tmp_path):
    assert "attempt-1/index.html" in page_of(tmp_path, cell("1"), status="flaky")
    assert "Trace: boom" in (tmp_path / "notebooks/a/attempt-1/index.html").read_text()


def test_broken_cells_and_outputs_cost_no_other(tmp_path):
    broken = [None, {"source": "kept source"}, cell("x", 7, {"output_type": "stream"}), prose("\ud800")]
    page = page_of(tmp_path, *broken, cell(["last"], printed(["the ", "end"])))
    assert "kept source" in page and "the end" in page


@pytest.mark.parametrize(
    ("content", "problem"), [(None, "before its notebook was saved"), ("{", "cannot be read")]
)
def test_a_missing_or_unreadable_notebook_still_gives_a_page(tmp_path, content, problem):
    notebook = store_run(tmp_path, {"a": "failed"}, cells=[], files={"cluster.json": "["})["a"]
    (tmp_path / notebook.notebook).unlink()
    if content:
        (tmp_path / notebook.notebook).write_text(content)
    write_page(tmp_path, notebook)
    page = (tmp_path / notebook.page).read_text()
    assert problem in page and "Trace: boom" in page and "cluster.json cannot be read" in page


def test_the_plain_page_has_the_error_and_says_what_it_lacks(tmp_path):
    notebook = store_run(tmp_path, {"a": "failed"}, cells=[cell("unseen")])["a"]
    write_plain_page(tmp_path, notebook, "no time <left>")
    page = (tmp_path / notebook.page).read_text()
    assert "no time &lt;left&gt;" in page and "Trace: boom" in page and "notebook.ipynb" in page
    assert "unseen" not in page


def test_the_cluster_stands_beside_the_cell_that_was_running(tmp_path):
    container = ContainerRecord("main", log="loading shard 3")
    pod = PodRecord("node-0", "ns", START + 1, problem="was OOMKilled", containers=[container])
    happened = [
        EventRecord(START + 1, "Normal", "Scheduled", "Pod/node-0", ""),
        EventRecord(START + 9, "Warning", "BackOff", "Pod/node-0", ""),
    ]
    files = {"cluster.json": to_json(Diagnostics("ns", "out of memory", [pod], happened))}
    page = page_of(tmp_path, cell("a"), cell("b", started=START + 5), status="failed", files=files)
    assert "Scheduled" in cell_html(page, 1) and "BackOff" not in cell_html(page, 1)
    assert "BackOff" in cell_html(page, 2) and "loading shard 3" in cell_html(page, 2)
    assert page.index("out of memory") < page.index("Trace: boom")


def test_files_that_a_browser_would_run_are_linked_through_a_sandbox(tmp_path):
    files = {
        "artifacts/a #1.csv": "1",
        "artifacts/b.SVG": "x",
        "artifacts/c": " <html>",
        "output/index.html": "o",
    }
    page = page_of(tmp_path, cell("x", shown({"text/html": "<canvas>"})), files=files)
    assert re.findall('(?:href|src)="../../notebooks/a/attempt-1/(.*?)"', page) == [
        "notebook.ipynb",
        "artifacts/",
        "artifacts/a%20%231.csv",
        "page/artifacts-2.html",
        "page/artifacts-3.html",
        "page/output-1.html",
        "page/frame-1.html",
    ]


def test_the_cell_that_was_running_in_a_killed_run_is_marked(tmp_path):
    running = cell("train()") | {"metadata": {"nbharness": {"number": 1, "started": START}}}
    assert "unfinished" in cell_html(page_of(tmp_path, running, status="cancelled"), 1)


def test_kept_text_that_looks_like_markup_is_shown_as_it_is(tmp_path):
    files = {"artifacts/vocab.txt": "<pad>\n<unk> &amp;", "artifacts/suite.xml": '<?xml version="1.0"?><a/>'}
    page_of(tmp_path, cell("x"), files=files)
    for number, text in enumerate(files.values(), 1):
        viewer = (tmp_path / f"notebooks/a/attempt-1/page/artifacts-{number}.html").read_text()
        assert html.unescape(viewer.partition('">\n')[2].removesuffix("</pre>")) == text


def test_the_variables_the_diff_and_the_line_of_a_text_notebook_stand_with_the_failure(tmp_path):
    notebook = store_run(tmp_path, {"a": "failed"}, cells=[cell("1"), cell("x = 1\nfail(x)")])["a"]
    notebook.failure.frames = [
        Frame("cell 2, line 2", "fail(x)", [Variable("x", "int", "1")]),
        Frame("lib.py:3 in fail", "df[key]", [Variable("df", "DataFrame, columns <a>")]),
    ]
    notebook.failure.file_line, notebook.failure.diff = 17, "--- saved\n+++ this run\n-<1>\n+2"
    notebook.failure.traceback = (
        "Cell In[2], line 2\n\nFile /x/site-packages/lib.py:9, in f()\n  inside()\n\nValueError: boom"
    )
    write_page(tmp_path, notebook)
    page = (tmp_path / notebook.page).read_text()
    assert "cell 2, line 2 fail(x) x 1 int lib.py:3 in fail df[key] df DataFrame, columns <a>" in text_of(
        page
    )
    assert "(a.ipynb:17)" in page and '<span class="removed">-&lt;1&gt;</span>' in page
    assert re.search("<details[^>]*><summary>3 lines in libraries.*inside.*</details>.*boom", page, re.DOTALL)


def test_each_attempt_names_its_phases_its_threads_and_why_it_was_requeued(tmp_path):
    notebook = store_run(tmp_path, {"first": "passed", "a": "flaky"}, cells=[cell("x")])["a"]
    first, second = notebook.attempts
    notebook.status, notebook.notes, first.requeued = Status.PASSED, ["path keeps eu"], "it was starved"
    first.phases = [PhaseTime(Phase.INSTALL, START + 1, 1.7), PhaseTime(Phase.CELLS, START + 2.7, 0.3)]
    second.threads, second.allowed_errors = [1, 4], 1
    second.python_warnings = [PythonWarning("UserWarning", "careful", "cell 1", 3)]
    write_page(tmp_path, notebook)
    text = text_of((tmp_path / notebook.page).read_text())
    assert "queue 1s , for the lock port install 1.7s cells 300ms" in text
    for words in ("Requeued: it was starved", "1, then 4 threads", "1 error allowed", "path keeps eu"):
        assert words in text
    assert "UserWarning careful cell 1, 3 times" in text


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"skipped": "it has the tag nbval-skip"}, "Skipped: it has the tag nbval-skip."),
        ({"replaced": [{"old": "n=<100>", "new": "n=1"}]}, "replaced “n=<100>” with “n=1”"),
        ({"expected_error": "KeyError"}, "expected to raise KeyError"),
        ({"allowed_error": True}, "allow_errors let pass"),
        ({"ran_after": "assert x"}, "assert x"),
        ({"restarted_kernel": True}, "kernel restarted"),
    ],
)
def test_what_was_done_to_a_cell_is_said_beneath_it(tmp_path, metadata, expected):
    error = {"output_type": "error", "ename": "KeyError", "evalue": "", "traceback": []}
    page = page_of(tmp_path, cell("x", error) | {"metadata": {"nbharness": metadata}})
    assert expected in text_of(cell_html(page, 1))
