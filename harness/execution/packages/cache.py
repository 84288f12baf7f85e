"""Keeps built sets of packages by key. A set appears in one step, and is not changed afterwards."""

import contextlib
import os
import secrets
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

_UNUSED_SECONDS = 30 * 24 * 3600


def cached(cache: Path, key: str, build: Callable[[Path], None]) -> Path | None:
    """Return the folder that `build` has filled, now or earlier; None if the cache can't be written."""
    entry = cache / f"v1-{key}"
    if os.path.isdir(entry):
        with contextlib.suppress(OSError):
            os.utime(entry)
        return entry
    with contextlib.ExitStack() as stack:
        try:
            cache.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(entry.with_suffix(".lock")))  # a killed holder's lock goes with it
            if entry.is_dir():
                return entry
            _tidy(entry)
            # A name of its own, as the installer of a killed builder may still be writing to an earlier one.
            partial = _partial(entry)
            partial.mkdir()
        except (OSError, NotImplementedError):  # the latter on a disk that has no locks
            return None
        stack.callback(shutil.rmtree, partial, ignore_errors=True)
        build(partial)
        partial.rename(entry)
    return entry


def _partial(entry: Path) -> Path:
    return entry.with_suffix(f".{secrets.token_hex(4)}.partial")


def _tidy(entry: Path) -> None:
    """Remove what killed builders of this entry left, and whatever has long gone unused."""
    for other in list(entry.parent.glob("v1-*")):
        with contextlib.suppress(OSError):
            abandoned = other.name.startswith(entry.name) and other.suffix == ".partial"
            if abandoned or time.time() - other.stat().st_mtime > _UNUSED_SECONDS:
                if other.is_dir():
                    shutil.rmtree(other.rename(_partial(other)))  # never half there under its own name
                else:
                    other.unlink()
