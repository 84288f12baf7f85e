"""Source code as HTML, highlighted by Pygments."""

import re
from functools import cache
from html import escape

from markupsafe import Markup
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Token, _TokenType
from pygments.util import ClassNotFound

_LONGEST_HIGHLIGHTED = 100_000  # characters; Pygments takes about a second for a megabyte
_CELL_MAGIC = re.compile(r"%%(bash|sh|html|javascript|js|sql|latex|markdown|ruby|perl)\b")
_CLASSES = {
    Token.Comment: "hl-c",
    Token.Keyword: "hl-k",
    Token.Operator.Word: "hl-k",
    Token.Keyword.Constant: "hl-n",
    Token.Number: "hl-n",
    Token.Name.Builtin: "hl-n",
    Token.Name.Exception: "hl-n",
    Token.String: "hl-s",
    Token.Name.Function: "hl-f",
    Token.Name.Class: "hl-f",
    Token.Name.Decorator: "hl-f",
    Token.Name.Tag: "hl-f",
}
CLASSES = frozenset(_CLASSES.values())


def highlighted(source: str, language: str) -> Markup:
    return Markup("\n".join(highlighted_lines(source, language)))


def highlighted_lines(source: str, language: str) -> list[Markup]:
    magic = _CELL_MAGIC.match(source)
    lexer = _lexer(magic[1] if magic else language) if len(source) <= _LONGEST_HIGHLIGHTED else None
    html = []
    for token, text in lexer.get_tokens(source) if lexer else [(Token.Text, source)]:
        text = escape(text, quote=False)
        if name := _class_of(token):
            tag = f'<span class="{name}">'
            text = tag + text.replace("\n", f"</span>\n{tag}") + "</span>"
        html.append(text)
    return list(map(Markup, "".join(html).split("\n")[: source.rstrip().count("\n") + 1]))


@cache
def _lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return None


@cache
def _class_of(token: _TokenType) -> str:
    return _CLASSES.get(token) or (_class_of(token.parent) if token.parent else "")
