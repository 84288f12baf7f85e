"""Other people's text, made fit for a message or a report."""

import re

_SEQUENCE = re.compile(
    r"""
      (?:\x1b\[|\x9b) [0-?]* [ -/]* [@-~]                      # colours and cursor moves
    | \x1b[\]PX^_] [^\x07\x1b\x9c\n]* (?:\x07|\x1b\\|\x9c)     # titles, links, the clipboard
    | \x1b [ -/]* [0-~]?                                       # the short ones, and a lone escape
    """,
    re.VERBOSE,
)
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def strip_ansi(text: str) -> str:
    """Drop escape sequences, and every control character but newline and tab. XML takes what is left."""
    text = _SEQUENCE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _SURROGATE.sub("\ufffd", _CONTROL.sub("", text))


def one_line(text: str, longest: int = 300) -> str:
    """The first line with anything on it. Mask secrets first, since a cut one is not recognised."""
    line = strip_ansi(text[: 20 * longest]).strip().partition("\n")[0].strip()
    return line if len(line) <= longest else line[: longest - 3] + "..."
