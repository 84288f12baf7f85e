import re

import pytest

from harness import limits
from harness.model.diagnostics import ContainerRecord, Diagnostics, EventRecord, PodRecord
from harness.model.event_log import to_json
from harness.report.html.page import warm_up, write_page, write_plain_page
from tests.report.html.stored_runs import PNG, PNG_BYTES, START, cell, printed, prose, shown, store_run


def page_of(folder, *cells, status="passed", source_folder=None, files=None):
    notebook = store_run(folder, {"a": status}, cells=list(cells), files=files)["a"]
    write_page(folder, notebook, source_folder)
    return (folder / notebook.page).read_text()


def cell_html(page, number):
    return re.split('<div id="cell-|</section>', page.partition(f'<div id="cell-{number}"')[2])[0]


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


@pytest.mark.parametrize(
    ("bundle", "expected"),
    [
        ({"image/png": PNG + "\n", "text/plain": "<Figure>"}, f'base64,{PNG}" alt="&lt;Figure&gt;"'),
        ({"image/jpeg": "/9j/4AAQ"}, "data:image/jpeg;base64,/9j/4AAQ"),
        ({"image/svg+xml": ["<svg>", "</svg>"]}, '<img src="data:image/svg+xml;base64,'),
        ({"text/html": "<style scoped>.dataframe{}</style><table><tr><td>7</table>"}, "<td>7</td>"),
        ({"text/html": "<style>td{color:red}</style><table></table>"}, 'sandbox="allow-scripts"'),
        ({"text/html": '<script src="https://example.invalid/p.js"></script>'}, "loads from the network"),
        ({"text/html": '<script src="//example.invalid/p.js"></script>', "image/png": PNG}, PNG),
        ({"text/markdown": "**bold**"}, "<strong>bold</strong>"),
        ({"text/latex": "$\\displaystyle \\frac{1}{2}$"}, "<mfrac>"),
        ({"application/json": {"key": 1}}, '"key"</span>'),
        ({"application/vnd.jupyter.widget-view+json": {}, "text/plain": "Slider()"}, "Slider()"),
        ({"application/x-unknown": "?"}, "application/x-unknown: not shown"),
        ({"image/png": "not base64!", "text/plain": "a broken figure"}, "a broken figure"),
    ],
)
def test_each_kind_of_output_is_shown(tmp_path, bundle, expected):
    assert expected in cell_html(page_of(tmp_path, cell("x", shown(bundle))), 1)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("$a_1 * b_2 * c$", "<msub>"),
        ("\\begin{align}a &= b \\\\ c &< d\\end{align}", "<mtable"),
        ("$x^$", '<code class="tex">x^</code>'),
        ("$\\text{<b>}$", "&lt;b&gt;"),
        ("## Two words", '<h2 id="nb-Two-words">'),
        ("[go](#Two-words)", 'href="#nb-Two-words"'),
        ("[file](attempt-1/artifacts/x.html)", '<a rel="noopener noreferrer">file</a>'),
        ("![plot](attachment:my%20plot.png)", PNG),
        ("![remote](https://example.invalid/x.png)", '<img alt="remote">'),
        ('<p class="card" style="position:fixed;color:red">x</p>', '<p style="color:red">'),
    ],
)
def test_markdown_is_shown_offline(tmp_path, source, expected):
    page = page_of(tmp_path, prose(source, attachments={"my plot.png": {"image/png": PNG}}))
    assert expected in cell_html(page, 1)


def test_local_images_still_show_without_their_source_and_other_files_are_not_copied(tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "a b.png").write_bytes(PNG_BYTES)
    (tmp_path / "source/private.png").write_text("not an image")
    text = prose('<img src="../a%20b.png"> ![](private.png) ![](missing.png)')
    assert page_of(tmp_path / "out", text, source_folder=tmp_path / "source").count(PNG) == 1
    assert page_of(tmp_path / "out", text).count(PNG) == 1
    assert len(list(tmp_path.glob("out/**/image-*"))) == 1


def test_images_and_frames_stop_at_their_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LOCAL_IMAGE_BYTES", len(PNG_BYTES))
    monkeypatch.setattr(limits, "FRAME_BYTES", 30)
    (tmp_path / "a.png").write_bytes(PNG_BYTES)
    canvas = shown({"text/html": "<canvas></canvas>"})
    page = page_of(
        tmp_path, prose("![](a.png) ![](a.png)"), cell("x", canvas, canvas), source_folder=tmp_path
    )
    assert (page.count(PNG), page.count("<iframe"), page.count("frames are too large")) == (1, 1, 1)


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


def test_a_script_library_is_loaded_once_by_each_later_frame_that_has_a_script(tmp_path):
    library = {
        "application/javascript": "library();" + " " * 60_000,
        "application/vnd.bokehjs_load.v0+json": "",
    }
    banner, plot = {"text/html": "<style></style>loading"}, {"text/html": "<script>plot()</script>"}
    page_of(tmp_path, cell("x", *map(shown, (banner, library, library, plot))))
    frames = sorted(tmp_path.glob("notebooks/a/attempt-1/page/frame-*.html"))
    assert [frame.read_text().count("library()") for frame in frames] == [0, 1]


def test_the_cell_that_was_running_in_a_killed_run_is_marked(tmp_path):
    running = cell("train()") | {"metadata": {"nbharness": {"number": 1, "started": START}}}
    assert "unfinished" in cell_html(page_of(tmp_path, running, status="cancelled"), 1)
