"""Runs the programs that build a layer."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

_MESSAGE_CHARACTERS = 8000


class LayerFailed(Exception):
    """The message is the installer's."""


def run_tool(command: list[str], cwd: Path, env: Mapping[str, str], stdin: str = "") -> str:
    """Return what it printed."""
    try:
        done = subprocess.run(
            command, cwd=cwd, env=env, input=stdin, capture_output=True, encoding="utf-8", errors="replace"
        )
    except OSError as error:
        raise LayerFailed(f"{error.filename or command[0]}: {error.strerror}") from error
    if done.returncode:
        raise LayerFailed(
            _shortened(done.stderr.strip()) or f"{command[0]} ended with status {done.returncode}"
        )
    return done.stdout


def _shortened(message: str) -> str:
    """Whole lines only: half of a secret would escape masking."""
    if len(message) <= _MESSAGE_CHARACTERS:
        return message
    head = message[: _MESSAGE_CHARACTERS // 4].rpartition("\n")[0]
    tail = message[-_MESSAGE_CHARACTERS * 3 // 4 :].partition("\n")[2]
    return f"{head}\n[... cut ...]\n{tail}"
