"""Linux's seccomp notifications: chosen system calls of a process tree wait until we have seen them."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import os
import select
import struct
import sys
from collections.abc import Iterator

_NEWER = "io_uring_setup=425 openat2=437 faccessat2=439 fchmodat2=452"
# For each processor: its audit number, the number of seccomp itself, and the calls that are watched.
_MACHINES = {
    "x86_64": (
        0xC000003E,
        317,
        "openat=257 newfstatat=262 stat=4 lstat=6 statx=332 open=2 access=21 bind=49 execve=59 truncate=76 "
        "getdents=78 chdir=80 rename=82 mkdir=83 rmdir=84 creat=85 link=86 unlink=87 symlink=88 readlink=89 "
        "chmod=90 pivot_root=155 mount=165 getdents64=217 mkdirat=258 unlinkat=263 renameat=264 linkat=265 "
        "symlinkat=266 readlinkat=267 fchmodat=268 faccessat=269 renameat2=316 execveat=322",
    ),
    "aarch64": (
        0xC00000B7,
        277,
        "openat=56 newfstatat=79 statx=291 mkdirat=34 unlinkat=35 symlinkat=36 linkat=37 renameat=38 "
        "mount=40 pivot_root=41 truncate=45 faccessat=48 chdir=49 fchmodat=53 getdents64=61 readlinkat=78 "
        "bind=200 execve=221 renameat2=276 execveat=281",
    ),
}
_ARCHITECTURE, _SECCOMP, _CALLS = _MACHINES.get(os.uname().machine, (0, 0, ""))
NAMES = {int(call.split("=")[1]): call.split("=")[0] for call in f"{_CALLS} {_NEWER}".split()}
FOREIGN = "a call of another architecture"

_LOAD, _IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_AT_EMPTY_PATH = 0x1000
_UNWATCHED_FOLDER = 0x7FFFFFF0  # as a descriptor, which Linux ignores beside an absolute path
_NO_SLOWER_SPECULATION, _NEW_LISTENER, _WAIT_KILLABLE = 4, 8, 32
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_PR_SET_NO_NEW_PRIVS = 38
_NOTICE, _REPLY = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_libc = ctypes.CDLL(None, use_errno=True)


def _program() -> bytes:
    def step(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
        return struct.pack("HBBI", code, if_true, if_false, value)

    notify, allow = step(_RETURN, _NOTIFY), step(_RETURN, _ALLOW)
    steps = [step(_LOAD, 4), step(_IF_EQUAL, _ARCHITECTURE, 1), notify, step(_LOAD, 0)]
    for number, name in NAMES.items():
        if name == "newfstatat":  # which is also how glibc asks about a file that is open already
            steps += [step(_IF_EQUAL, number, 0, 6), step(_LOAD, 40), step(_IF_EQUAL, _AT_EMPTY_PATH, 3)]
            steps += [step(_LOAD, 16), step(_IF_EQUAL, _UNWATCHED_FOLDER, 1), notify, allow]
        elif name == "openat":
            steps += [step(_IF_EQUAL, number, 0, 4), step(_LOAD, 16), step(_IF_EQUAL, _UNWATCHED_FOLDER, 1)]
            steps += [notify, allow]
        else:
            steps += [step(_IF_EQUAL, number, 0, 1), notify]
    return b"".join([*steps, allow])


def install() -> int:
    """Have this process and all that it starts watched. Return the descriptor for a `Listener`."""
    release = tuple(int(part) for part in os.uname().release.split("-")[0].split(".")[:2] if part.isdigit())
    if sys.platform != "linux" or not _CALLS or release < (5, 5) or sys.maxsize < 2**32:
        raise OSError(errno.ENOSYS, "that needs Linux 5.5 or later, on x86-64 or ARM64")
    code = ctypes.create_string_buffer(_program())
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(code))
    flags = _NO_SLOWER_SPECULATION | _NEW_LISTENER | (_WAIT_KILLABLE if release >= (5, 19) else 0)
    descriptor: int = _libc.syscall(_SECCOMP, 1, flags, program)
    if descriptor < 0 and ctypes.get_errno() == errno.EACCES:  # the price of being no administrator
        _libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        descriptor = _libc.syscall(_SECCOMP, 1, flags, program)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), f"seccomp is refused: {os.strerror(ctypes.get_errno())}")
    return descriptor


class Listener:
    """Each call that `calls` yields waits until the next is asked for, and then goes on or fails."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._buffer = ctypes.create_string_buffer(64 * 1024)
        self._ours = (ctypes.c_size_t * 2)(ctypes.addressof(self._buffer), 0)
        self._theirs = (ctypes.c_size_t * 2)()
        self._error = 0
        with contextlib.suppress(OSError):  # from Linux 6.6, we take over the caller's core at once
            fcntl.ioctl(descriptor, _SET_FLAGS, 1)

    def calls(self) -> Iterator[tuple[int, str, tuple[int, ...]]]:
        """Yield the thread, the call's name and its arguments, until no watched process is left."""
        blank, descriptor, hang_up = bytes(_NOTICE.size), self._descriptor, select.poll()
        hang_up.register(descriptor, select.POLLHUP)
        while True:
            notice = bytearray(blank)  # unlike bytes, it lets other threads run during the ioctl
            try:
                fcntl.ioctl(descriptor, _RECEIVE, notice)
                fields, self._error = _NOTICE.unpack(notice), 0
                yield fields[1], NAMES[fields[3]] if fields[4] == _ARCHITECTURE else FOREIGN, fields[6:]
                fcntl.ioctl(descriptor, _SEND, _REPLY.pack(fields[0], 0, -self._error, not self._error))
            except (FileNotFoundError, InterruptedError):  # the caller was interrupted, or has ended
                if hang_up.poll(0):
                    return

    def refuse(self) -> None:
        self._error = errno.ECANCELED

    def read(self, thread: int, address: int, size: int) -> bytes:
        """Raise OSError if that memory is not there, or not ours to read."""
        self._theirs[0] = address
        self._ours[1] = self._theirs[1] = size
        count = _libc.process_vm_readv(thread, self._ours, 1, self._theirs, 1, 0)
        if count < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return self._buffer[:count]  # type: ignore[return-value]

    def text(self, thread: int, address: int) -> bytes:
        text, end, _ = self.read(thread, address, 256).partition(b"\0")
        return text if end else self.read(thread, address, len(self._buffer)).partition(b"\0")[0]


def obstacle() -> str:
    """Why nothing can be watched on this machine, or nothing. This process stays watched, so end it."""
    try:
        descriptor = install()
        mark = ctypes.create_string_buffer(b"mark", 512)
        done, told = os.pipe()
        child = os.fork()
        if not child:
            os.close(told)
            os.read(done, 1)
            os._exit(0)
        Listener(descriptor).text(child, ctypes.addressof(mark))
    except OSError as error:
        return str(error.strerror)
    return ""


if __name__ == "__main__":
    os.write(1, obstacle().encode())
    os._exit(0)
