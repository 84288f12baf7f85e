import re

from harness.files import write_whole
from harness.model import events
from harness.model.event_log import read_events
from harness.model.results import Results, advance
from harness.report.html import index
from harness.report.html.charts import summed
from harness.report.html.index import IndexReporter, write_index
from harness.report.html.page import write_page
from harness.report.html.timeline import timeline
from tests.report.html.stored_runs import PNG, START, cell, shown, store_run


def index_of(folder, *runs):
    write_index(folder, runs)
    return (folder / "index.html").read_text()


def test_failures_come_first_with_their_causes_and_skips_show_their_reasons(tmp_path):
    run = store_run(tmp_path, {"s": "skipped", "p": "passed", "f": "flaky", "t": "timeout", "x": "failed"})
    page = index_of(tmp_path, run)
    assert re.findall('class="name"[^>]*>(.*?)<', page) == ["x", "t", "f", "p", "s"]
    for text in ("cell 2: ValueError: boom", "<code>fail(x)</code>", "needs 2 GPUs", "01234567", "3.12.1"):
        assert text in page


def test_the_last_plot_is_the_thumbnail(tmp_path):
    plots = [shown({"image/png": PNG}), shown({"image/svg+xml": "<svg><script>1</script></svg>"})]
    run = store_run(tmp_path, {"a": "passed"}, cells=[cell("x", *plots)])
    write_page(tmp_path, run["a"])
    (thumbnail,) = re.findall('<img src="(.*?)"', index_of(tmp_path, run))
    assert thumbnail.endswith(".svg") and "<script" not in (tmp_path / thumbnail).read_text()


def test_the_timeline_has_waits_attempts_and_use_against_capacity(tmp_path):
    drawn = timeline(store_run(tmp_path, {"a": "passed", "b": "flaky"}))
    assert [(bar.span, bar.text) for bar in drawn.lanes[1][1]] == [
        ("left:0%;width:20%", "waited 1s for the lock port"),
        ("left:20%;width:40%", "failed 2s, attempt 1"),
        ("left:60%;width:40%", "passed 2s, attempt 2"),
    ]
    assert [(chart.title, chart.caption) for chart in drawn.charts] == [("Kernel CPUs", "peak 2 of 4")]


def test_a_handover_is_no_peak():
    assert summed([(0, 1, 2), (1, 3, 2)]) == [(0, 2), (1, 2), (3, 0)]


def test_a_cluster_failure_shows_its_output_and_logs(tmp_path):
    run = store_run(tmp_path, {})
    write_whole(tmp_path / "cluster/kubelet.log", "a log")
    advance(run, events.ClusterFailed("setup failed", "no <such> file", ["cluster/kubelet.log"], time=START))
    page = index_of(tmp_path, run)
    assert "setup failed" in page and "no &lt;such&gt; file" in page and 'href="cluster/kubelet.log"' in page


def test_the_index_of_a_thousand_bad_notebooks_is_under_two_megabytes(tmp_path):
    statuses = {f"examples/training/notebook-{n}": ("failed", "flaky")[n % 2] for n in range(1000)}
    write_index(tmp_path, [store_run(tmp_path, statuses, text="a long message " * 50)])
    assert (tmp_path / "index.html").stat().st_size < 2_000_000


def test_the_live_index_follows_the_run_on_a_throttle_and_is_final_at_its_end(tmp_path, monkeypatch):
    store_run(tmp_path, {"a": "passed", "b": "passed"})
    start, *middle, end = read_events(tmp_path)
    clock = [100.0]
    monkeypatch.setattr(index.time, "monotonic", lambda: clock[0])
    results, reporter = Results(start), IndexReporter(tmp_path)

    def after(*happened):
        for event in happened:
            advance(results, event)
            reporter.handle(event, results)
        reporter.tick(results)
        return (tmp_path / "index.html").read_text()

    reporter.handle(start, results)
    assert not (tmp_path / "index.html").exists()
    assert re.findall('<li class="(.*?)"', after(*middle[:2])) == ["running", "queued"]
    assert "Running: 0 of 2 done" in after(*middle[2:4])
    clock[0] += 1
    assert "Running: 1 of 2 done" in after()
    final = after(*middle[4:], end)
    assert "Passed: 2 notebooks" in final and "data-written" not in final


def test_a_run_that_broke_off_leaves_no_live_index(tmp_path):
    results, reporter = store_run(tmp_path, {"a": "passed"}, end=False), IndexReporter(tmp_path)
    reporter.handle(results.start, results)
    reporter.tick(results)
    reporter.close()
    assert "Broken off" in (tmp_path / "index.html").read_text()
