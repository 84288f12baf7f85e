"""Turns each system call into operations on files, and into the other facts of a footprint."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import socket
import stat
import struct
import sys
from collections.abc import Callable
from typing import Any

from .claims import Claims, Refused, Stale
from .files import Files
from .seccomp import Listener
from .touches import BIND, IMPORT, LATE, PACKAGE, READ, TIMED, UNKNOWN, UNWATCHED, VARIABLE
from .zones import INSTALLED, WATCHED, Zones

MESSAGE = b"/dev/null/nbharness/"  # lookups.py talks to us by asking for a path that begins like this
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_REMOVEDIR, _RENAME_EXCHANGE = 0xFFFFFF9C, 0x100, 0x200, 2
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# Each older call as its newer form, which starts from a folder's descriptor.
_MODERN: dict[str, Callable[..., tuple[Any, ...]]] = {
    "open": lambda path, flags, mode, *_: ("openat", _AT_FDCWD, path, flags, mode),
    "creat": lambda path, mode, *_: ("openat", _AT_FDCWD, path, os.O_CREAT | os.O_TRUNC, mode),
    "truncate": lambda path, *_: ("openat", _AT_FDCWD, path, os.O_WRONLY, 0),
    "stat": lambda path, *_: ("newfstatat", _AT_FDCWD, path, 0, 0),
    "lstat": lambda path, *_: ("readlinkat", _AT_FDCWD, path),
    "statx": lambda at, path, flags, *_: ("newfstatat", at, path, 0, flags),
    "access": lambda path, *_: ("faccessat", _AT_FDCWD, path),
    "faccessat2": lambda at, path, *_: ("faccessat", at, path),
    "chdir": lambda path, *_: ("faccessat", _AT_FDCWD, path),
    "readlink": lambda path, *_: ("readlinkat", _AT_FDCWD, path),
    "execve": lambda path, *_: ("execveat", _AT_FDCWD, path),
    "mkdir": lambda path, mode, *_: ("mkdirat", _AT_FDCWD, path, mode),
    "rmdir": lambda path, *_: ("unlinkat", _AT_FDCWD, path, _AT_REMOVEDIR),
    "unlink": lambda path, *_: ("unlinkat", _AT_FDCWD, path, 0),
    "chmod": lambda path, mode, *_: ("fchmodat", _AT_FDCWD, path, mode),
    "fchmodat2": lambda at, path, mode, *_: ("fchmodat", at, path, mode),
    "symlink": lambda _, path, *__: ("symlink", _AT_FDCWD, path),
    "symlinkat": lambda _, at, path, *__: ("symlink", at, path),
    "link": lambda old, new, *_: ("linkat", _AT_FDCWD, old, _AT_FDCWD, new),
    "rename": lambda old, new, *_: ("renameat2", _AT_FDCWD, old, _AT_FDCWD, new, 0),
    "renameat": lambda at, old, to, new, *_: ("renameat2", at, old, to, new, 0),
}
_ONLY_LOOKING = frozenset(["newfstatat", "faccessat", "readlinkat"])
_WITH_PATH = _ONLY_LOOKING.union(one(*[0] * 6)[0] for one in _MODERN.values())
_PACKAGE = re.compile(r"/(?:site|dist)-packages/(\w+)(?![^/]*-info/(?!METADATA|PKG-INFO))")
_CONTAINER_TOOLS = ("docker", "podman", "nerdctl")
# Python asks three times about a folder of its path, and then lists it to find modules.
_STATS_BEFORE_AN_IMPORT = 3


class Watcher:
    def __init__(self, descriptor: int, settings: dict[str, Any], tell: Callable[..., None]) -> None:
        self._listener, self._settings, self._tell = Listener(descriptor), settings, tell
        self._unwatched: set[bytes] = set()  # folders in which a read has nothing new to tell
        self._stats: dict[int, tuple[str, int]] = {}  # each thread's last path, and how often in a row
        self._importing: dict[int, str] = {}  # the folder that a thread has opened to find modules
        self._quiet: set[int] = set()  # threads whose listings lookups.py accounts for
        self._project = os.fsencode(settings["project"])
        self._is_starting = settings["is_ipykernel"]

    def run(self) -> None:
        """Whatever goes wrong here, the call goes on, and the footprint is unknown."""
        calls, settings = self._listener.calls(), self._settings
        try:
            self._claims = Claims(settings, self._tell)
            self._zones = Zones(settings["project"], settings["ignored"], settings["env"])
            self._files = Files(self._claims, self._zones)
            for thread, name, arguments in calls:
                self._handle(thread, name, arguments)
        except Exception as error:
            self._tell(unwatched=f"watching it failed with {error!r}")
            for _ in calls:
                pass

    def _handle(self, thread: int, name: str, arguments: tuple[int, ...]) -> None:
        while True:
            try:
                return self._interpret(thread, name, arguments)
            except Stale:
                self._files.forget()
            except Refused:
                return self._listener.refuse()
            except OSError as error:  # mostly the call itself is about to fail in the same way
                if error.errno in (errno.EPERM, errno.EACCES) and not self._is_readable(thread):
                    self._claims.claim(UNKNOWN, "one of its programs forbids being watched")
                return None

    def _is_readable(self, thread: int) -> bool:
        return os.access(f"/proc/{thread}/cwd", os.F_OK) or not os.path.exists(f"/proc/{thread}")

    def _interpret(self, thread: int, name: str, arguments: tuple[int, ...]) -> None:
        if name in _MODERN:
            name, *arguments = _MODERN[name](*arguments)  # type: ignore[assignment]
        elif name == "openat2":
            how = struct.unpack("QQ", self._listener.read(thread, arguments[2], 16))
            name, arguments = "openat", (*arguments[:2], *how)
        if name not in _WITH_PATH:
            return self._without_path(thread, name, arguments)
        written = self._listener.text(thread, arguments[1])
        if name in _ONLY_LOOKING or (name == "openat" and not arguments[2] & _WRITING):
            if written.rpartition(b"/")[0] in self._unwatched or not written:  # most calls end here
                return None
            if written.startswith(MESSAGE):
                return self._take_message(thread, *os.fsdecode(written[len(MESSAGE) :]).split("\n"))
            if self._is_starting and written.startswith(b"/") and not written.startswith(self._project):
                return None  # IPython looks for its own settings
            if name != "openat" and (b"\n" in written or b"<" in written):
                return None  # HTML() asks whether its text is a file's name
            path = self._absolute(thread, arguments[0], written)
            return self._read(thread, name, path, arguments) if self._is_watched(path, written) else None
        return self._change(thread, name, self._absolute(thread, arguments[0], written), arguments)

    def _absolute(self, thread: int, at: int, written: bytes) -> str:
        path, descriptor = os.fsdecode(written), at & 0xFFFFFFFF
        if path.startswith("/"):
            return path
        start = os.readlink(f"/proc/{thread}/" + ("cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}"))
        return f"{start}/{path}"

    def _is_watched(self, path: str, written: bytes) -> bool:
        """What is installed counts by its package."""
        plain = os.path.normpath(path).replace("//", "/")
        if self._zones.of(plain) == WATCHED:
            return True
        if package := _PACKAGE.search(plain):
            self._claims.claim(PACKAGE, package[1])
        folder = plain.rpartition("/")[0]
        is_settled = not folder.endswith(("-packages", "-info")) and self._zones.inside(folder) != WATCHED
        if is_settled and written.startswith(b"/") and not self._zones.has_rule_inside(folder):
            self._unwatched.add(written.rpartition(b"/")[0])
        return False

    def _read(self, thread: int, name: str, path: str, arguments: tuple[int, ...]) -> None:
        last, count = self._stats.pop(thread, ("", 0))
        if name == "openat":
            self._files.open(path, arguments[2], 0)
            is_import = last == path and count >= _STATS_BEFORE_AN_IMPORT
            self._importing[thread] = os.path.realpath(path) if is_import else ""
            return
        follows = name == "faccessat" or (name == "newfstatat" and not arguments[3] & _AT_SYMLINK_NOFOLLOW)
        self._files.look(path, follows)
        self._stats[thread] = path, count + 1 if last == path else 1

    def _change(self, thread: int, name: str, path: str, arguments: tuple[int, ...]) -> None:
        files = self._files
        if name == "openat":
            files.open(path, arguments[2], arguments[3] & 0o7777)
        elif name == "execveat":
            self._execute(path)
        elif name == "mkdirat":
            files.make(path, is_folder=True, permissions=arguments[2] & 0o7777)
        elif name == "symlink":
            files.make(path)
        elif name == "unlinkat":
            files.remove(path, is_folder=bool(arguments[2] & _AT_REMOVEDIR))
        elif name == "fchmodat":
            files.change_mode(path, arguments[2] & 0o7777)
        else:
            target = self._absolute(thread, arguments[2], self._listener.text(thread, arguments[3]))
            if name == "linkat":
                files.look(path, mode=READ)
                files.make(target)
            else:
                files.rename(path, target)
                if arguments[4] & _RENAME_EXCHANGE:
                    files.rename(target, path)

    def _execute(self, path: str) -> None:
        name = os.path.basename(path)
        if self._is_starting and name.startswith(("python", "uname")):
            return  # a cold kernel itself
        real, kind = self._files.look(path, mode=READ)
        if kind != stat.S_IFREG:
            return
        if name in _CONTAINER_TOOLS:
            self._claims.claim(UNKNOWN, f"it runs {name}, whose containers cannot be watched")
        if self._zones.of(real) == INSTALLED:
            self._claims.claim(IMPORT, name)  # a package may have brought it
        if os.geteuid() and _gains_privileges(real):
            self._claims.ask_once(UNWATCHED, name)

    def _without_path(self, thread: int, name: str, arguments: tuple[int, ...]) -> None:
        if name.startswith("getdents"):
            if not self._is_starting and thread not in self._quiet:
                folder = os.readlink(f"/proc/{thread}/fd/{arguments[0] & 0xFFFFFFFF}")
                self._files.list(folder, "*.py" if self._importing.get(thread) == folder else "*")
        elif name == "bind":
            address = self._listener.read(thread, arguments[1], 4)
            family, port = int.from_bytes(address[:2], sys.byteorder), int.from_bytes(address[2:], "big")
            if family in (socket.AF_INET, socket.AF_INET6) and port:
                self._claims.claim(BIND, f"port {port}")
        else:
            self._claims.claim(UNKNOWN, f"it uses {name}, which hides what it reads")

    def _take_message(self, thread: int, kind: str, *words: str) -> None:
        if kind == "loaded":
            self._is_starting = False
            self._claims.claim(IMPORT, *words)
        elif kind == "modules":
            folder, is_top_level, *names = words
            self._files.list(os.path.realpath(folder), *(f"{name}.*" for name in names))
            self._claims.claim(IMPORT, *names * bool(is_top_level))
        elif kind in ("quiet", "loud"):
            self._quiet.add(thread) if kind == "quiet" else self._quiet.discard(thread)
        elif kind in (VARIABLE, UNKNOWN, TIMED, LATE):
            self._claims.claim(kind, *words)


def _gains_privileges(program: str) -> bool:
    """A watched process of an ordinary user can gain none, so sudo would fail in it."""
    with contextlib.suppress(OSError):
        if os.stat(program).st_mode & (stat.S_ISUID | stat.S_ISGID):
            return True
        return bool(os.getxattr(program, "security.capability"))
    return False
