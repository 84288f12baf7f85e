import re
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.execution.streams import BoundedText


def bounded(limit, pieces):
    text = BoundedText(limit)
    for piece in pieces:
        text.write(piece)
    return text


def on_a_terminal(text):
    lines, column = [[]], 0
    for character in text:
        if character == "\n":
            lines.append([])
        if character in "\r\n\b":
            column = max(0, column - 1) if character == "\b" else 0
        else:
            lines[-1][column : column + 1] = character
            column += 1
    return "\n".join(map("".join, lines))


@given(st.lists(st.text("ab😀\r\n\b")))
def test_it_shows_what_a_terminal_would(pieces):
    assert bounded(10_000, pieces).text() == on_a_terminal("".join(pieces))


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("a\r\nb\r\r\n", "a\nb\n"),
        ("long line\r\x1b[Kdone", "done"),
        ("long line\x1b[2K\rdone", "done"),
        ("outer 1\n\rinner 1\x1b[A\n\rinner 2\x1b[A\router 2\n", "outer 2\ninner 2"),
        ("a\nb\nc\n\x1b[2F\x1b[Jd", "a\nd"),
        ("aa\nbb\ncc\x1b[2A\x1b[1Gx\x1b[By", "xa\nby\ncc"),
        ("top\x1b[9A\rT", "Top"),
        ("\x1b[31mred\x1b[0m\x1b[", "\x1b[31mred\x1b[0m\x1b["),
    ],
)
def test_controls_work_whole_and_split_across_writes(written, shown):
    assert bounded(100, [written]).text() == bounded(100, written).text() == shown


def test_a_line_written_apart_comes_last_and_is_not_written_over():
    text = bounded(100, ["outer\ninner\x1b[A"])
    text.write_apart("note")
    text.write("\x1b[3Anext")
    assert text.text() == "outer\ninner\nnote\nnext"


@given(st.lists(st.sampled_from(["ab", "\n", "\r", "x" * 30, "\x1b[A", "\x1b[3A", "\x1b[B", "\x1b[K"])))
def test_moving_the_cursor_keeps_the_size_right_and_the_text_bounded(pieces):
    assert bounded(10**6, pieces).size == len(bounded(10**6, pieces).text())
    assert len(bounded(40, pieces).text()) < 200


def test_a_line_redrawn_50000_times_leaves_its_last_state():
    text = bounded(100, ["start\n", *(f"\r{step}/50000" for step in range(1, 50_001)), "\nend\n"])
    assert text.text() == "start\n50000/50000\nend\n"
    assert text.size == len(text.text())


@given(st.lists(st.text("ab\n", max_size=80)), st.integers(0, 100))
def test_head_and_tail_are_kept_and_the_cut_is_counted(pieces, limit):
    whole, text = "".join(pieces), bounded(limit, pieces)
    assert text.size == min(limit, len(whole))
    if len(whole) <= limit:
        assert text.text() == whole
        return
    head, cut, tail = re.fullmatch(
        r"(?s)(.*)\[\.\.\. ([\d,]+) characters cut.*\]\n(.*)", text.text()
    ).groups()
    head_size = len(whole) - int(cut.replace(",", "")) - len(tail)
    assert head.removesuffix("\n") == whole[:head_size].removesuffix("\n")
    assert whole.endswith(tail)
    assert limit * 3 // 4 <= head_size + len(tail) <= limit


def test_a_line_is_still_redrawn_after_a_cut():
    assert bounded(100, ["line\n"] * 100 + ["10%", "\r99%"]).text().endswith("line\n99%")


@pytest.mark.parametrize("piece", ["x" * 5000, "line\n" * 1000], ids=["no newline", "lines"])
def test_endless_output_takes_flat_memory(piece):
    tracemalloc.start()
    try:
        text = bounded(10_000, [piece] * 2000 + ["marker"])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 500_000
    assert text.text().endswith("marker")
