"""Markdown and its mathematics as HTML. What comes out still has to be sanitised."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from html import escape, unescape
from typing import Any
from xml.etree.ElementTree import tostring

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.token import Token

from harness.report.html.code import highlighted

_LONGEST_FORMULA = 20_000
_TEX_NOISE = re.compile(r"\\(?:label\{[^{}]*\}|nonumber|notag|(?:begin|end)\{equation\*?\})")
_ALIGNED = re.compile(r"\\(begin|end)\{(?:aligned|eqnarray|gather|gathered|align)\*?\}")


def markdown_html(source: str) -> str:
    return str(_parser("$" in source or "\\begin" in source).render(source))


@cache
def _parser(with_mathematics: bool) -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"highlight": _fenced_code}).enable(["table", "strikethrough"])
    parser.validateLink = lambda url: True  # type: ignore[method-assign]  # the sanitiser decides
    parser.core.ruler.push("heading_ids", _name_headings)
    if with_mathematics:
        from mdit_py_plugins.amsmath import amsmath_plugin
        from mdit_py_plugins.dollarmath import dollarmath_plugin

        parser.use(dollarmath_plugin, allow_labels=False, double_inline=True).use(amsmath_plugin)
        for rule in ("math_inline", "math_inline_double", "math_block", "amsmath"):
            parser.add_render_rule(rule, _formula_rule)
    return parser


def _fenced_code(source: str, language: str, attributes: str) -> str:
    return str(highlighted(source, language)) if language else ""


def _name_headings(state: StateCore) -> None:
    """As Jupyter does, so that a table of contents leads somewhere."""
    for token, following in zip(state.tokens, state.tokens[1:], strict=False):
        if token.type == "heading_open":
            text = "".join(child.content for child in following.children or [])
            token.attrSet("id", text.replace(" ", "-"))


def _formula_rule(
    renderer: object, tokens: Sequence[Token], index: int, options: object, env: Mapping[str, Any]
) -> str:
    return _formula(tokens[index].content, "inline" if tokens[index].type == "math_inline" else "block")


def _formula(tex: str, display: str) -> str:
    """MathML, which browsers draw by themselves; the TeX itself where it cannot be converted."""
    from latex2mathml.converter import convert_to_element

    as_typed = f'<code class="tex">{escape(tex)}</code>'
    if len(tex) > _LONGEST_FORMULA:
        return as_typed
    try:
        math = convert_to_element(_ALIGNED.sub(r"\\\1{align*}", _TEX_NOISE.sub("", tex)), display=display)
    except Exception:  # it has an exception class for each mistake, and no base class
        return as_typed
    for element in math.iter():
        element.text = unescape(element.text or "")  # it writes symbols as character references
    return tostring(math, encoding="unicode", short_empty_elements=False)
