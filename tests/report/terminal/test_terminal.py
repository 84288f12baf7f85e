import io
import json
import re
from pathlib import Path

import pytest

from harness.files import write_whole
from harness.model import clock, events
from harness.model.records import CellFailure
from harness.model.results import Results, advance
from harness.report.terminal.console import Console
from harness.report.terminal.reporter import TerminalReporter
from harness.text import strip_ansi
from tests.report.scripted_runs import START, attempt, notebook, script, started


class Tty(io.StringIO):
    def isatty(self):
        return True


class Screen:
    """A terminal reporter, on a clock that the test moves."""

    def __init__(self, steps, stream=None, verbose=False, quiet=False):
        self.stream = stream or io.StringIO()
        self.reporter = TerminalReporter(Console(self.stream), Path("out"), verbose=verbose, quiet=quiet)
        self.results = Results(steps[0])
        for event in steps:
            advance(self.results, event)
            self.reporter.handle(event, self.results)

    def after_tick(self, monkeypatch, seconds):
        before = len(self.text)
        monkeypatch.setattr(clock, "now", lambda: START + seconds)
        self.reporter.tick(self.results)
        return self.text[before:]

    @property
    def text(self):
        return self.stream.getvalue()


@pytest.fixture(autouse=True)
def ordinary_terminal(monkeypatch):
    for name, value in {
        "TERM": "xterm",
        "NO_COLOR": "",
        "FORCE_COLOR": "",
        "COLUMNS": "80",
        "LINES": "24",
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(clock, "now", lambda: START)


BUSY = [
    started("train", "big", "bigger"),
    events.ClusterProgressed("creating the cluster", time=START),
    *attempt("train", "passed")[:2],
    events.NotebookWaiting("big", "2 GPUs"),
    events.NotebookWaiting("bigger", "2 GPUs"),
    events.EndEstimated(START + 91),
]


def test_the_ending_gives_each_failure_with_its_cell_traceback_page_and_rerun_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("out/index.html", "out/notebooks/failed/index.html"):
        write_whole(tmp_path / name, "")
    assert Screen(script("passed failed skipped")).text.endswith("""
SKIPPED skipped: boom

FAILED failed, cell 2: ValueError: boom
       1 | x = 1
    >  2 | raise ValueError(x)

    ValueError: boom
  page   out/notebooks/failed/index.html
  rerun  nbharness run failed

Failed: 1 of 3 notebooks failed
  1 failed, 1 passed, 1 skipped in 3s
  report out/index.html
""")


def test_the_ending_gives_warnings_flaky_notebooks_and_a_failed_cluster():
    text = Screen(
        [
            started("a", "b"),
            events.ClusterFailed("set-up failed", "no such image", ["cluster/kind/log.txt"]),
            *notebook("a", "passed", warnings=["cell 1: exit status 1"]),
            *notebook("b", "flaky"),
            events.RunWarned("a namespace is stuck"),
            events.RunFinished(),
        ]
    ).text.partition("\n\n")[2]
    for words in (
        "WARNING a, cell 1",
        "FLAKY b, cell 2",
        "a namespace is stuck",
        "no such image",
        "out/cluster",
    ):
        assert words in text


def test_a_long_traceback_keeps_its_head_and_tail():
    text = Screen(script("failed", text="\n".join(f"frame {n}" for n in range(5000)))).text
    assert all(words in text for words in ("frame 1\n", "lines left out", "frame 4999"))
    assert text.count("\n") < 120


def test_a_pipe_gets_a_sign_of_life_every_minute(monkeypatch):
    screen = Screen(BUSY)
    assert screen.text.count("2 GPUs") == 1
    assert screen.after_tick(monkeypatch, 59) == ""
    assert [line.strip() for line in screen.after_tick(monkeypatch, 61).splitlines()] == [
        "RUNNING   0/3 done, 1 running, 1m01s so far, about 30s left",
        "cluster: creating the cluster, 1m01s",
        "train: cell 2/3, 1m01s",
        "big and 1 more: waiting for 2 GPUs",
    ]
    assert screen.after_tick(monkeypatch, 62) == ""
    assert "2m01s so far" in screen.after_tick(monkeypatch, 121)
    assert "\x1b" not in screen.text


def test_a_terminal_gets_live_progress(monkeypatch):
    screen = Screen(BUSY, Tty())
    screen.after_tick(monkeypatch, 1)
    frame = screen.after_tick(monkeypatch, 5)
    screen.reporter.close()
    assert "\x1b[1A" in frame  # it is drawn over the last one
    assert re.search(r"train +cell 2/3, 5s\n +big and 1 more +waiting for 2 GPUs", strip_ansi(frame))


@pytest.mark.parametrize(("columns", "lines"), [(60, 12), (20, 5), (5, 2)])
def test_live_progress_fits_the_window(monkeypatch, columns, lines):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setenv("LINES", str(lines))
    names = [f"{'long/' * 30}{index}" for index in range(60)]
    steps = [started(*names), *(attempt(name, "passed")[0] for name in names[:30])]
    screen = Screen(steps + [events.NotebookWaiting(name, name) for name in names[30:]], Tty())
    screen.after_tick(monkeypatch, 1)
    frame = strip_ansi(screen.after_tick(monkeypatch, 2).replace("\r", "")).split("\n")
    screen.reporter.close()
    assert len(frame) <= lines
    assert 0 < max(map(len, frame)) < columns


def test_lines_held_for_the_next_redraw_are_not_lost_at_the_end():
    assert "PASSED    passed" in strip_ansi(Screen(script("passed"), Tty()).text)


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_no_color_turns_colour_off(monkeypatch, no_color, coloured):
    monkeypatch.setenv("NO_COLOR", no_color)
    assert bool(re.search(r"\x1b\[[\d;]*m", Screen(script("failed"), Tty()).text)) == coloured


def test_notebook_output_is_streamed_only_when_verbose():
    steps = [started("a"), events.OutputWritten("a", "one\ntwo\n")]
    assert Screen(steps, verbose=True).text.endswith("a | one\na | two\n")
    assert "one" not in Screen(steps).text


def test_quiet_leaves_the_verdict_and_what_made_it_red():
    assert Screen(script("passed skipped"), quiet=True).text.startswith("Passed")
    assert Screen(script("passed failed skipped"), quiet=True).text.startswith("FAILED failed")
    assert Screen(script("unrunnable", fail_on=["skip"]), quiet=True).text.startswith(
        "SKIPPED unrunnable: boom"
    )


def test_notebook_text_cannot_steer_the_terminal(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    text = "\x1b[2J\x1b]0;title\x07\x1bc\x9b2J\x08\r\u202eend"
    steps = script({text: "failed"}, text=text, label=text)
    shown = Screen([*steps[:2], events.OutputWritten(text, text), *steps[2:]], verbose=True).text
    assert shown.replace("\n", "").isprintable()
    assert ";title" not in shown


def test_text_that_the_stream_cannot_encode_is_escaped():
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    Screen(script({"café": "failed"}), stream)
    assert rb"FAILED caf\xe9" in stream.buffer.getvalue()


@pytest.mark.parametrize("status", ["failed", "timeout"])
def test_a_pods_traceback_is_shown_and_our_interrupt_only_after_a_timeout(tmp_path, status):
    crash = {"pod": "train-0", "container": "node", "time": 0, "traceback": "Traceback\nValueError: boom"}
    (tmp_path / "cluster.json").write_text(json.dumps({"namespace": "n", "crash": crash}))
    stopped = CellFailure(2, "wait()", traceback="Cell In[2], line 1\n----> 1 wait()\n\nKeyboardInterrupt: ")
    steps = notebook("a", status, failure=stopped, diagnostics=str(tmp_path / "cluster.json"))
    text = Screen([started("a"), *steps, events.RunFinished(time=START + 3)]).text
    assert "wait()" in text and "train-0, container node" in text and "    ValueError: boom" in text
    assert ("KeyboardInterrupt" in text) == (status == "timeout")
