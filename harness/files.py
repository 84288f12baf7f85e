"""Writing files whole, under names that every disk and artifact store accepts."""

import hashlib
import os
import re
import secrets
from pathlib import Path

_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?")


def write_whole(path: Path, content: str | bytes) -> None:
    """Replace the file in one step, so that a kill or a full disk never leaves half of it."""
    data = content.encode("utf-8", "replace") if isinstance(content, str) else content
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(4)}.partial")
    try:
        partial.write_bytes(data)
        os.replace(partial, path)
    except OSError as error:
        error.filename, error.filename2 = str(path), None
        raise
    finally:
        partial.unlink(missing_ok=True)


def folder_name(name: str) -> str:
    """Return a portable name for one folder. Different names give different ones, also ignoring case."""
    plain = re.sub(r"[^a-z0-9_.-]+", "-", name.lower())[-60:].strip(".-")
    if plain == name and name and not _WINDOWS_DEVICE.fullmatch(name):
        return name
    digest = hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()[:8]
    return f"{plain.replace('.', '-') or 'notebook'}-{digest}"
