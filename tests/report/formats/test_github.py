import io
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.model import events
from harness.report.formats.cell_lines import line_in_file
from harness.report.terminal.console import Console
from tests.report.scripted_runs import notebook, publish, script, started
from tests.support import code, markdown


def commands(printed):
    """The lines that GitHub's runner would obey. Its comparisons may skip invisible characters."""
    lines = re.split("[\r\n]", printed.replace("\u200b", ""))
    return [line for line in lines if line.lstrip().startswith("::") or "##[" in line]


@pytest.fixture(autouse=True)
def on_github(monkeypatch, tmp_path):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "step.md"))


def notebook_text(**dumping):
    """The failing line also stands in another cell, in metadata and in an output."""
    decoy = {"source": ["raise ValueError(x)"], "cells": [{}]}
    failing = code("") | {
        "metadata": decoy,
        "outputs": [decoy],
        "source": ["x = 1\n", "raise ValueError(x) # !"],
    }
    return json.dumps({"metadata": decoy, "cells": [markdown("raise ValueError(x)"), failing]}, **dumping)


def test_a_failure_is_annotated_at_its_line_relative_to_the_workspace(tmp_path, capsys):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/a[x=1,y=2].ipynb").write_text(text := notebook_text(indent=1))
    publish(tmp_path / "out", script({"a[x=1,y=2]": "failed"}, text="100%"), root=tmp_path / "docs")
    line = text[: text.index("# !")].count("\n") + 1
    (annotation,) = commands(capsys.readouterr().out)
    assert annotation.startswith(
        f"::error file=docs/a[x=1%2Cy=2].ipynb,line={line},title=a[x=1%2Cy=2]%3A failed::"
        "cell 2: ValueError: 100%25%0A"
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(("line", "marker"), [(2, "# !"), (1, "x = 1"), (None, "x = 1"), (99, "# !")])
def test_the_line_is_found_in_files_as_people_save_them(tmp_path, encoding, line, marker):
    text = notebook_text(indent=2).replace("\n", "\r\n")
    (tmp_path / "a.ipynb").write_bytes(text.encode(encoding))
    assert marker in text.split("\n")[line_in_file(tmp_path / "a.ipynb", 2, line) - 1]


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        (notebook_text(), 2),
        (notebook_text(indent=1), 0),
        (notebook_text(indent=1), 3),
        ("", 1),
        ('{"cells": [', 1),
    ],
)
def test_the_first_line_stands_in_where_there_is_no_better(tmp_path, text, cell):
    (tmp_path / "a.ipynb").write_text(text)
    assert line_in_file(tmp_path / "a.ipynb", cell, 1) == 1


def test_annotations_stop_where_github_stops_showing_them(tmp_path, capsys):
    statuses = {f"{status}{n}": status for status in ("failed", "unrunnable") for n in range(11)}
    publish(tmp_path / "out", script(statuses))
    levels = [command.split()[0] for command in commands(capsys.readouterr().out)]
    assert levels == ["::error"] * 10 + ["::warning"] * 10


def test_a_red_run_with_no_failed_notebook_is_annotated_too(tmp_path, capsys):
    publish(tmp_path / "out", script("skipped"))
    assert commands(capsys.readouterr().out) == [
        "::error title=nbharness::Nothing ran: every notebook was skipped"
    ]


@pytest.mark.parametrize("verbose", [False, True])
def test_output_is_folded_and_cannot_forge_a_command(tmp_path, capsys, verbose):
    text = "::notice::a\n  ::notice::b\r::notice::c\nx ##[notice]d\n:\x1b[0m:notice::e\n\u200b::notice::f"
    (tmp_path / "out").mkdir()
    (tmp_path / "out/log.txt").write_text(text)
    steps = notebook(text, "failed", text, log="log.txt", warnings=[text])
    steps.insert(1, events.OutputWritten(text, text))
    publish(tmp_path / "out", [started(text, label=text), *steps, events.RunFinished()], verbose=verbose)
    printed = capsys.readouterr().out
    names = [re.match(r"::(\w+)", command)[1] for command in commands(printed)]
    assert names == ["group", "endgroup"] * (not verbose) + ["error", "warning"]
    assert "##[" not in printed


@given(st.lists(st.text(st.sampled_from(":#[ \n\r\x00\x1b\x85\xa0\u200b\u2028m"), max_size=8), max_size=3))
def test_no_mix_of_parts_makes_a_command(parts):
    console = Console(io.StringIO())
    console.line(*parts)
    console.block("".join(parts), *parts[:1])
    assert commands(console.stream.getvalue()) == []


def test_the_step_summary_is_appended_within_what_is_left_of_the_limit(tmp_path):
    (tmp_path / "step.md").write_text("x" * 1_023_000)
    publish(tmp_path / "out", script("failed timeout error", text="y" * 400))
    added = (tmp_path / "step.md").read_text()[1_023_000:]
    assert added.startswith("\n## ❌ Failed")
    assert "left out for size" in added


def test_a_step_summary_that_cannot_be_written_is_only_a_warning(tmp_path, capsys):
    (tmp_path / "step.md").mkdir()
    assert publish(tmp_path / "out", script("passed")).failure == ""
    assert "warning: the output for GitHub" in capsys.readouterr().err


def test_nothing_is_for_github_elsewhere(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("GITHUB_ACTIONS")
    publish(tmp_path / "out", script("failed"))
    assert commands(capsys.readouterr().out) == []
    assert not (tmp_path / "step.md").exists()
