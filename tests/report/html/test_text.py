import html
import re

from hypothesis import given
from hypothesis import strategies as st

from harness.report.html.code import highlighted_lines
from harness.report.html.text import folded


def text_of(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


def coloured(text):
    return re.sub("</?(pre|details)[^>]*>\n?|<summary>.*?</summary>", "", folded(text))


def test_megabytes_keep_all_their_text_and_the_colours_of_both_ends():
    lines = [f"line {number}" for number in range(100_000)]
    markup = str(folded("".join(f"\x1b[32m{line}\x1b[0m\n" for line in lines)))
    assert re.findall(r"line \d+", markup) == lines
    assert all(f">{lines[n]}</span>" in markup for n in (0, -1)) and markup.count("<span") < 5_000


def test_a_colour_lasts_over_lines_until_it_is_reset():
    red = '<span class="bold" style="color:var(--ansi1)">'
    assert coloured("\x1b[1;31ma\nb\x1b[0m<c>") == f"{red}a</span>\n{red}b</span>&lt;c&gt;"


def test_indexed_and_true_colours_are_read_and_other_codes_dropped():
    markup = coloured("\x1b[38;5;196ma\x1b[38;2;1;2;3mb\x1b[39m\x1b[2Kc\x00")
    assert re.findall(r"rgb\(.*?\)", markup) == ["rgb(255,0,0)", "rgb(1,2,3)"]
    assert text_of(markup) == "abc"


def test_only_the_middle_of_long_output_is_folded():
    head, middle, tail = re.split("</?details[^>]*>", folded("\n".join(f"<{n}>" for n in range(100))))
    assert "<0>" in text_of(head) and "<50>" in text_of(middle) and "<99>" in text_of(tail)
    assert "75 more lines" in middle
    assert "<details" not in folded("line\n" * 40)


@given(st.lists(st.sampled_from(["\x1b[", "38", "48", "5", "2", ";", ":", "m", "999", "<b>", '"', "\n"])))
def test_no_codes_make_other_markup_than_closed_spans(pieces):
    for line in coloured("".join(pieces)).split("\n"):
        assert re.fullmatch(r'(?:[^<>]|<span(?: \w+="[^"<>]*")+>[^<>]*</span>)*', line)


@given(st.text(alphabet="ab '\"#<>&\n!%(", max_size=40))
def test_highlighting_keeps_the_source(source):
    assert "\n".join(map(text_of, highlighted_lines(source, "python"))).rstrip() == source.rstrip()
