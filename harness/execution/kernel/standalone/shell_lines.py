"""Splits a shell line into its commands, and makes the shell tell the status of each.

A line's own status is only that of its last command, so `python train.py | tee log` would hide a crash.
"""

from __future__ import annotations

import contextlib
import os
import re
import shlex
from typing import Any

# Any other character, such as a bracket or a single &, is shell programming that is left as it is.
_TOKEN = r"""(?sx)
    (?P<comment> (?<![^\s;]) \#[^\n]* )
  | (?P<operator> && | \|\| | \|(?!&) | ;(?!;) | \n )
  | '[^']*' | "(?: \\. | \$\([^()]*\) | [^"\\`$] | \$(?!\() )*" | \\. | `[^`]*` | \$\([^()]*\) | \$\{[^{}]*\}
  | [<>]& | &> | >\| | <(?!<) | [^'"\\`()&|;<\n]
"""
_COMPOUND = r"(case|select|function|time|coproc|alias|\{|!|\[\[)(\s|$)"
_OPENS_BODY = r"((then|do|else)(\s+|$))*"
_OPENS_HEAD, _CLOSES = r"(if|elif|for|while|until)(\s|$)", r"(fi|done)(\s|[<>]|$)"
_STEERS_ITSELF = r"\$\{?[?_!]|PIPESTATUS|\btrap\b|\bset +\+\w*e"
_TRACES = r"\bset +(-\w*[xv]|-o +xtrace)"
_SHELLS = ("sh", "bash", "dash", "ash", "ksh", "zsh")


def split(line: str) -> list[dict[str, Any]] | None:
    """Return each command's `text`, `span` and following `operator`; or None for a shell program."""
    commands: list[dict[str, Any]] = []
    token, position, start, end = re.compile(_TOKEN), 0, None, 0
    while position <= len(line):
        match = token.match(line + "\n", position)
        if not match:
            return None
        position = match.end()
        if match["operator"] and start is not None:
            operator = match[0].replace("\n", ";")
            commands.append({"text": line[start:end], "span": (start, end), "operator": operator})
            start = None
        elif not (match["operator"] or match["comment"]) and match[0].strip(" \t") not in ("", "\\\n"):
            start, end = match.start() if start is None else start, position
    return _without_keywords(commands)


def _without_keywords(parts: list[dict[str, Any]]) -> list[dict[str, Any]] | None:
    """Of a loop or an `if`, only the body's commands count, since its head is a condition."""
    commands, is_in_head = [], False
    for part in parts:
        text = re.sub(f"^{_OPENS_BODY}", "", part["text"])
        is_in_head = bool(re.match(_OPENS_HEAD, text)) or (is_in_head and text == part["text"])
        closes = re.match(_CLOSES, text)
        if (closes and part["operator"] not in ";|") or (not is_in_head and re.match(_COMPOUND, text)):
            return None
        if text and not is_in_head and not closes:
            commands.append({**part, "text": text, "span": (part["span"][1] - len(text), part["span"][1])})
    return commands


class WatchedLine:
    """Run `text` in place of the line, and then ask for its `commands`. The statuses go through `record`."""

    def __init__(self, line: str, shell: str, record: str) -> None:
        self.text, self._line, self._record = line, line, record
        self._commands = split(line)
        note = (
            f'_nb() {{ set -- $? "$1"; printf "%s\\0%s\\0" "$1" "$2" >>{shlex.quote(record)}; return $1; }}; '
        )
        if os.path.basename(shell) not in _SHELLS or re.search(_STEERS_ITSELF, line):
            return
        if re.search(_TRACES, line):  # its trace would show every note, where a trap shows only a failure's
            self._commands = None
        if self._commands is None and os.path.basename(shell) == "bash":
            self.text = f"{note}trap '_nb \"$BASH_COMMAND\"' ERR; {line}"
        elif self._commands and (len(self._commands) > 1 or re.search(r"\b(fi|done)\b", line)):
            for number, command in reversed(list(enumerate(self._commands))):
                start, end = command["span"]
                goes_on = " && :" * (command["operator"] == "|")  # or `set -e` would end it before it tells
                told = f"{{ {command['text']}{goes_on}; _nb {number}; }}"
                self.text = self.text[:start] + told + self.text[end:]
            self.text = note + self.text

    def commands(self, status: int) -> list[dict[str, Any]]:
        """Each has a `status`, or None if it did not run or tell. The argument is the whole line's."""
        fields: list[str] = []
        if self.text != self._line:
            with contextlib.suppress(OSError), open(self._record, "rb") as record:
                os.unlink(self._record)
                fields = os.fsdecode(record.read()).split("\0")
        told: dict[str, int] = {}
        # A loop's later round mends a failure only if it tries again, as in `command && break`.
        mendable = [str(at) for at, one in enumerate(self._commands or ()) if one["operator"] == "&&"]
        for ending, name in zip(fields[::2], fields[1::2]):
            told[name] = int(ending) if name in mendable else told.get(name) or int(ending)
        found: list[dict[str, Any]]
        if self._commands is None:
            found = [{"text": text, "operator": ";", "status": failure} for text, failure in told.items()]
        else:
            found = [{**one, "status": told.get(str(number))} for number, one in enumerate(self._commands)]
        if status and not any(one["status"] == status for one in found):  # as after `exit 1`
            untold = [one["text"] for one in found if one["status"] is None]
            found.append({"text": "; ".join(untold) or self._line, "operator": ";", "status": status})
        return found
