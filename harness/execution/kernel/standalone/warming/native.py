"""The native libraries that an import loads."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import os
import struct
from collections.abc import Iterable

from .journal import Step


def loaded() -> set[str]:
    with open("/proc/self/maps", "rb") as maps:
        return {
            os.fsdecode(line[line.index(b"/") : -1]) for line in maps if b" r-xp " in line and b"/" in line
        }


def any_names(variable: str, libraries: Iterable[str]) -> bool:
    """They read variables unseen, as they are loaded. One that holds a variable's name may read it."""
    return any(_names(library, os.fsencode(variable)) for library in libraries)


@functools.lru_cache(maxsize=None)
def _names(library: str, variable: bytes) -> bool:
    """If it can't be read, it may."""
    with contextlib.suppress(OSError, ValueError, struct.error), open(library, "rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        at, end = _constants(data)
        while (at := data.find(variable + b"\0", at + 1, end)) >= 0:
            if not data[at - 1 : at].isalnum() and data[at - 1 : at] not in b"_ ":
                return True
        return False
    return True


def _constants(data: mmap.mmap) -> tuple[int, int]:
    """Where the section .rodata of a 64-bit ELF file is. Code for GPUs can be a hundred times as large."""
    (table,), (size, count, of_names) = (
        struct.unpack_from("Q", data, 0x28),
        struct.unpack_from("HHH", data, 0x3A),
    )
    sections = [struct.unpack_from("I20xQQ", data, table + index * size) for index in range(count)]
    for name, start, length in sections:
        if data[(at := sections[of_names][1] + name) : at + 8] == b".rodata\0":
            return start - 1, start + length
    return 0, len(data)


def skip_exit_handlers_of_torch(steps: Iterable[Step]) -> None:
    """They take a fifth of a second to unregister its operators, and its own workers exit without them.

    C runs exit handlers backwards, so those of libraries that are loaded from now on still run.
    """
    if {step.package for step in steps if step.libraries} <= {"numpy", "torch"}:
        with contextlib.suppress(AttributeError):  # only glibc has on_exit
            libc = ctypes.CDLL(None)
            libc.on_exit(libc["_exit"], None)
            libc["__cxa_atexit"](libc.fflush, None, None)
