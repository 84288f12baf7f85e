"""Terminal output as HTML: its colours kept, and the middle of a long one folded."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from html import escape

from markupsafe import Markup

from harness.report.excerpts import library_runs
from harness.text import strip_ansi

_FOLD_ABOVE = 40  # lines
_HEAD, _TAIL = 10, 15
_STYLE_CODES = re.compile(r"\x1b\[([0-9;:]{0,100})m")
_EFFECTS = {1: "bold", 2: "faint", 3: "italic", 4: "underline", 7: "inverse", 9: "struck"}
_EFFECTS_ENDED = {22: {"bold", "faint"}, 23: {"italic"}, 24: {"underline"}, 27: {"inverse"}, 29: {"struck"}}
# IPython's tracebacks use these, which are too dark for a dark page; the theme has one of each hue.
_THEMED = {28: 2, 124: 1, 129: 5, 130: 3, 19: 4, 21: 4, 25: 4, 241: 8}


@dataclass(frozen=True)
class _Style:
    colour: str = ""
    background: str = ""
    effects: frozenset[str] = frozenset()


def coloured(text: str) -> Markup:
    return Markup("\n".join(_lines(text)))


def folded(text: str) -> Markup:
    return _middle_folded(_lines(text))


def folded_traceback(text: str) -> Markup:
    """A long one shows the notebook's own frames, and folds those of libraries."""
    lines, plain = _lines(text), strip_ansi(text).rstrip("\n").split("\n")
    if len(lines) <= _FOLD_ABOVE or len(lines) != len(plain):
        return _middle_folded(lines)
    return Markup("").join(
        Markup(_fold(lines[run], "lines in libraries")) if is_library else _middle_folded(lines[run])
        for is_library, run in library_runs(plain)
    )


def _fold(lines: list[str], what: str) -> str:
    return f'<details class="fold"><summary>{len(lines):,} {what}</summary>{_pre(lines)}</details>'


def _middle_folded(lines: list[str]) -> Markup:
    if len(lines) <= _FOLD_ABOVE:
        return Markup(_pre(lines))
    return Markup(_pre(lines[:_HEAD]) + _fold(lines[_HEAD:-_TAIL], "more lines") + _pre(lines[-_TAIL:]))


def _pre(lines: list[str]) -> str:
    return "<pre>\n" + "\n".join(lines) + "</pre>"  # a browser drops the first newline


def _lines(text: str) -> list[str]:
    """Each line closes its own tags, so that they can be parted anywhere."""
    if text.replace("\n", "").isprintable():  # the quick way, for most output
        return escape(text, quote=False).rstrip("\n").split("\n")
    pieces = _STYLE_CODES.split(text)
    html = [escape(strip_ansi(pieces[0]), quote=False)]
    style = _Style()
    for codes, piece in zip(pieces[1::2], pieces[2::2], strict=True):
        style = _restyled(style, codes)
        piece, tag = escape(strip_ansi(piece), quote=False), _tag(style)
        html.append(tag + piece.replace("\n", f"</span>\n{tag}") + "</span>" if tag and piece else piece)
    return "".join(html).rstrip("\n").split("\n")


@lru_cache(maxsize=1024)
def _restyled(style: _Style, text: str) -> _Style:
    codes = iter(int(code or 0) for code in re.split(";|:+", text))
    for code in codes:
        if code == 0:
            style = _Style()
        elif code in _EFFECTS:
            style = replace(style, effects=style.effects | {_EFFECTS[code]})
        elif code in _EFFECTS_ENDED:
            style = replace(style, effects=style.effects - _EFFECTS_ENDED[code])
        elif code // 10 in (3, 4, 9, 10):
            if code % 10 == 9:
                colour = ""
            elif code % 10 < 8:
                colour = _indexed(code % 10 + (8 if code >= 90 else 0))
            elif next(codes, 5) == 5:
                colour = _indexed(next(codes, 0) % 256)
            else:
                colour = f"rgb({next(codes, 0)},{next(codes, 0)},{next(codes, 0)})"
            is_text = code // 10 in (3, 9)
            style = replace(style, colour=colour) if is_text else replace(style, background=colour)
    return style


def _indexed(number: int) -> str:
    """One of xterm's 256 colours."""
    number = _THEMED.get(number, number)
    if number < 16:
        return f"var(--ansi{number if number == 8 else number % 8})"
    if number >= 232:
        levels = [8 + 10 * (number - 232)] * 3
    else:
        levels = [(0, 95, 135, 175, 215, 255)[(number - 16) // unit % 6] for unit in (36, 6, 1)]
    return "rgb({},{},{})".format(*levels)


@lru_cache(maxsize=1024)
def _tag(style: _Style) -> str:
    rules = [f"color:{style.colour}"] if style.colour else []
    if style.background:  # a tint, which any colour of text can be read on in both themes
        rules.append(f"background:color-mix(in srgb,{style.background} 28%,transparent)")
    classes = f' class="{" ".join(sorted(style.effects))}"' if style.effects else ""
    inline = f' style="{";".join(rules)}"' if rules else ""
    return f"<span{classes}{inline}>" if classes or inline else ""
