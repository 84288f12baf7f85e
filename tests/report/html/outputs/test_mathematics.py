import re

import pytest

from tests.report.html.stored_runs import cell, page_of, prose, shown, text_of


def formulas(folder, *cells):
    """The signs of each formula on the page."""
    page = page_of(folder, *cells)
    assert "merror" not in page and "Not typeset" not in page
    return [text_of(math).replace(" ", "") for math in re.findall("<math.*?</math>", page, re.DOTALL)]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("Text:\n$$\nz = a\n+ b\n- c\n$$", ["z=a+b\N{MINUS SIGN}c"]),
        ("$$\na\n=\nb\n$$\n# Title $c$", ["a=b", "c"]),
        ("<div>$x^2$</div>", ["x2"]),
        ("| a | b |\n|--|--|\n| $|x|$ | $a_1 b_2$ |", ["|x|", "a1b2"]),
        ("> $$\n> a\n> $$", ["a"]),
        ("1. item\n\n    $$a$$", ["a"]),
        (r"\\(a\\) and \\[b\\]", ["a", "b"]),
        (r"$a \text{if $b$ or c_d}$", ["aifborc_d"]),
        (r"$\mathbb R \mathbf{AB}$", ["\N{DOUBLE-STRUCK CAPITAL R}\U0001d400\U0001d401"]),
        (r"$$\sum_{\substack{a \\ b}} c \tag{7}$$", ["∑abc(7)"]),
        (r"\begin{eqnarray*}a &=& b \cr c &=& d\end{eqnarray*}", ["a=bc=d"]),
        (
            r"\begin{equation}\begin{split}a &= b\end{split}\label{e}\end{equation} $\eqref{e}$",
            ["a=b(1)", "(1)"],
        ),
        (r"$\Large \color{darkgreen} a \left< b \right>$", ["a⟨b⟩"]),
        (r"$\vec v$", ["v→"]),
        ("From $5 to $10, or \\$3 and \\$4", []),
        ("`$a$` and\n\n```sh\necho $A $B\n```\n\n    echo $A $B", []),
        ("$a\n\nb$", []),
    ],
)
def test_mathematics_is_found_as_jupyter_finds_it(tmp_path, source, expected):
    assert formulas(tmp_path, prose(source)) == expected


def test_what_is_no_formula_keeps_its_dollars(tmp_path):
    page = page_of(tmp_path, prose("\\$3, \\\\$4 [a](https://example.invalid/$b$)\n\n    echo $A<$B"))
    assert "$3, $4" in page and "example.invalid/$b$" in page and "echo $A&lt;$B" in page


def test_a_macro_holds_for_the_rest_of_its_notebook_only(tmp_path):
    defined = r"""$$\newcommand{\R}{a} \renewcommand\vec[1]{#1!} \newcommand{\p}[2][2]{#2^#1}
    \DeclareMathOperator*{\tr}{tr}$$"""
    used = cell("x", shown({"text/latex": r"$\R \vec{b} \p{c} \p[3]{d}$ and \(\tr\)"}))
    assert formulas(tmp_path, prose(defined), used) == ["", "ab!c2d3", "tr"]
    assert "merror" in page_of(tmp_path, used)


def test_an_html_output_has_its_formulas_typeset_outside_its_code(tmp_path):
    table = "<table><tr><td>$a &lt; b$<td>$5<td>$6</table><code>$c$</code>"
    assert formulas(tmp_path, cell("x", shown({"text/html": table}))) == ["a<b"]


def test_a_macro_that_calls_itself_shows_as_typed(tmp_path):
    assert r"\def\a{\a\a}\a</code>" in page_of(tmp_path, prose(r"$\def\a{\a\a}\a$"))
