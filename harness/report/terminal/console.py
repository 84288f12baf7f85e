"""The one way to stdout and stderr. What passes here can steer neither a terminal nor a CI runner."""

import os
import re
import unicodedata
from contextlib import suppress
from typing import TextIO

from harness.text import strip_ansi

Part = str | tuple[str, str]  # text, or text and its style
_STYLES = {"bold": "1", "dim": "2", "red": "1;31", "green": "1;32", "yellow": "1;33", "cyan": "36"}

# GitHub's runner obeys "::" after any leading space, and "##[" anywhere in a line (ActionCommand.cs);
# Azure's obeys "##vso[". They are broken up everywhere, since a container may not have their variables.
_COMMAND = re.compile(r"^(\s*:)(?=:)|(##)(?=(?:vso)?\[)", re.MULTILINE | re.IGNORECASE)


def harmless(text: str) -> str:
    """The text without control sequences, invisible characters and workflow commands."""
    return _without_commands(_visible(text))


def _visible(text: str) -> str:
    text = strip_ansi(text)
    return text if text.isascii() else "".join(c for c in text if unicodedata.category(c) != "Cf")


def _without_commands(text: str) -> str:
    return _COMMAND.sub(r"\g<0> ", text)


class Console:
    """Never raises: a closed pipe, or a stream that can't encode the text, must not disturb the run."""

    def __init__(self, stream: TextIO | None) -> None:
        self.stream = stream
        self.encoding = getattr(stream, "encoding", None) or "utf-8"
        self.is_terminal = bool(stream and stream.isatty()) and os.environ.get("TERM") != "dumb"
        forced = os.environ.get("FORCE_COLOR", "") not in ("", "0")
        self.has_colour = (self.is_terminal or forced) and not os.environ.get("NO_COLOR")

    def line(self, *parts: Part) -> None:
        self.write(self.styled(*parts) + "\n")

    def block(self, text: str, *prefix: Part) -> None:
        """Each line of the text, after the prefix."""
        if text:
            lines = strip_ansi(text).removesuffix("\n").split("\n")
            self.write("".join(self.styled(*prefix, line).rstrip() + "\n" for line in lines))

    def styled(self, *parts: Part) -> str:
        """One harmless line, in colour where that is wanted."""
        pieces = []
        for part in parts:
            text, style = (part, "") if isinstance(part, str) else part
            text = _visible(text).replace("\n", " ")
            pieces.append(f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if style and self.has_colour else text)
        return _without_commands("".join(pieces))

    def encodable(self, text: str) -> str:
        return text.encode(self.encoding, "backslashreplace").decode(self.encoding)

    def write(self, text: str) -> None:
        """Only for text that is known to be harmless."""
        if self.stream is None:
            return
        try:
            self.stream.write(self.encodable(text))
            self.stream.flush()
        except BlockingIOError:
            pass  # a slow reader of a non-blocking pipe loses text, but may take the next
        except (OSError, ValueError):
            # Python flushes once more as it exits, and would turn the failure into status 120.
            with suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.stream.fileno())
            self.stream = None
