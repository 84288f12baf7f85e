from dataclasses import replace

import pytest

from harness.errors import UsageError
from harness.model import events
from harness.model.event_log import event_line, read_events, read_results
from tests.report.scripted_runs import script

STEPS = script("passed failed flaky skipped", text="naïve \x00 \u2028 text")
LINES = [event_line(event) for event in STEPS]


def with_log(folder, lines):
    (folder / "events.jsonl").write_text("".join(lines))
    return folder


def test_events_come_back_as_they_were_written(tmp_path):
    assert list(read_events(with_log(tmp_path, LINES))) == STEPS


@pytest.mark.parametrize("kept", [1, 20, -2])
def test_a_last_line_cut_short_is_left_out(tmp_path, kept):
    run = read_results(with_log(tmp_path, [*LINES[:-1], LINES[-1][:kept]]))
    assert run.end is None
    assert run["flaky"].status == "flaky"


def test_a_field_that_a_later_release_adds_is_ignored(tmp_path):
    lines = [line.replace("{", '{"novelty": 1, ', 1) for line in LINES]
    assert list(read_events(with_log(tmp_path, lines))) == STEPS


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([event_line(replace(STEPS[0], version=events.EVENTS_VERSION + 1))], "newer nbharness"),
        ([LINES[0], LINES[1][:30] + "\n", *LINES[2:]], "events.jsonl:2: not an event"),
        ([LINES[0], '{"event": "Status"}\n'], "events.jsonl:2: not an event"),
        ([LINES[0], "[]\n"], "events.jsonl:2: not an event"),
        ([LINES[0], *LINES[2:]], "lost some of its lines"),
        (LINES[1:], "does not begin with the start of a run"),
        ([], "does not begin with the start of a run"),
    ],
)
def test_a_log_that_cannot_be_trusted_is_refused(tmp_path, lines, message):
    with pytest.raises(UsageError, match=message):
        read_results(with_log(tmp_path, lines))


def test_a_folder_with_no_log_is_refused(tmp_path):
    with pytest.raises(UsageError, match="Name the output folder of a run"):
        read_results(tmp_path)
