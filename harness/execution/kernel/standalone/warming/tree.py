"""A launcher's processes. Each imports some modules, and forks kernels, and branches that import more.

The plan's "tree" is the first branch: {"listener", "modules", "env", "users", "is_eager", "branches"}. The
listener is a descriptor, on which callers wait for a kernel with the modules of that branch and those above
it. A branch is forked when its first caller comes. If an import spoils it, it ends, and is forked again
without that module. Its callers only wait a little longer.
"""

from __future__ import annotations

import contextlib
import gc
import json
import os
import select
import signal
import socket
import sqlite3
import sys
import time
from collections import Counter
from typing import TYPE_CHECKING, Any

from .. import process_tree
from ..watching.touches import LATE, TIMED, Table
from .journal import Unforkable

if TYPE_CHECKING:
    from .kernel import WarmKernel

IMPORT_SECONDS = 300  # then it counts as hung
IDLE_SECONDS = 60  # then a branch gives its memory back
WORTHWHILE_USERS = 1.5  # expected, for a late import, which holds up all who wait for the branch
AT_RISK_SECONDS = 0.5  # of imports, which would be lost if the next one spoilt the process


def listeners_of(plan: dict[str, Any]) -> list[int]:
    own = [] if plan["listener"] is None else [plan["listener"]]
    return own + [listener for branch in plan["branches"] for listener in listeners_of(branch)]


class Branch:
    def __init__(self, kernel: WarmKernel, plan: dict[str, Any], table: str) -> None:
        self._kernel, self._plan, self._table = kernel, plan, table
        self._last_row = 0  # of the table
        self._late: Counter[str] = Counter()  # how many kernels have imported each late
        self._timed: Counter[str] = Counter()  # and how many at all
        self._can_end = False
        self._supervisors: set[int] = set()
        self._running: dict[int, tuple[dict[str, Any], int]] = {}  # branches, each with the pipe of its news
        self._woken = self._wake = -1

    def serve(self) -> socket.socket:
        """Returns only in a fork, which supervises that caller's kernel."""
        self._begin()
        while True:
            plan = self._plan
            busy = [id(branch) for branch, _ in self._running.values()]
            idle = [branch for branch in plan["branches"] if id(branch) not in busy]
            if eager := next((branch for branch in idle if branch.pop("is_eager", False)), None):
                self._fork_branch(eager)
                continue
            waiting = self._wait(listeners_of({**plan, "branches": idle}))
            if waiting and (late := self._late_imports(idle)):
                self._hand_over(late, idle)
            elif plan["listener"] in waiting:
                if caller := self._fork_supervisor():
                    return caller
            elif waiting:
                self._fork_branch(next(one for one in idle if waiting[0] in listeners_of(one)))

    def _begin(self) -> None:
        process_tree.adopt_orphans()
        self._woken, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        gc.freeze()  # the collector would write to every shared page
        gc.enable()

    def _wait(self, listeners: list[int]) -> list[int]:
        poll = select.poll()
        for descriptor in (*listeners, self._woken):
            poll.register(descriptor, select.POLLIN)
        may_end = self._can_end and not (self._supervisors or self._running)
        ready = [descriptor for descriptor, _ in poll.poll(1000 * IDLE_SECONDS if may_end else None)]
        if not ready:
            os._exit(0)
        if self._woken in ready:
            os.read(self._woken, 4096)
            self._bury()
            return []
        return ready

    def _bury(self) -> None:
        """What a killed process leaves is ended."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, status = ended
                if os.WIFSTOPPED(status):  # a stopped supervisor would never end its kernel
                    os.kill(pid, signal.SIGCONT)
                    continue
                self._supervisors.discard(pid)
                if pid in self._running:
                    self._hear_last_words(self._running.pop(pid)[1], status)
                if status:
                    process_tree.kill_descendants({*self._supervisors, *self._running})

    def _hear_last_words(self, pipe: int, status: int) -> None:
        with open(pipe, "rb", buffering=0) as news:
            os.set_blocking(pipe, False)
            module, reason = json.loads((news.read() or b'["", ""]').splitlines()[-1])
        if module:
            self._kernel.journal.skipped[module] = reason or "ends the process, or hangs"
            print(
                f"{module} is not imported ahead, since it {self._kernel.journal.skipped[module]}", flush=True
            )
        elif os.WIFEXITED(status) and status:  # a fault of ours, which would come again: all start cold
            os._exit(1)

    def _fork(self) -> int:
        pid = os.fork()
        if not pid:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for descriptor in (self._woken, self._wake, *(pipe for _, pipe in self._running.values())):
                os.close(descriptor)
            self._supervisors, self._running = set(), {}
        return pid

    def _fork_supervisor(self) -> socket.socket | None:
        listener = socket.socket(fileno=self._plan["listener"])
        caller = listener.accept()[0]
        listener.detach()
        if supervisor := self._fork():
            self._supervisors.add(supervisor)
            self._plan["users"] -= 1
            caller.close()
            return None
        for descriptor in listeners_of(self._plan):
            os.close(descriptor)
        return caller

    def _fork_branch(self, plan: dict[str, Any]) -> None:
        parent, (pipe, news) = os.getpid(), os.pipe()
        if pid := self._fork():
            os.close(news)
            self._running[pid] = plan, pipe
            return
        process_tree.die_with_parent(parent)
        for descriptor in {pipe, *listeners_of(self._plan)} - set(listeners_of(plan)):
            os.close(descriptor)
        self._plan, self._can_end = plan, True
        os.environ.update({name: value for name, value in plan["env"].items() if value is not None})
        for name in [name for name, value in plan["env"].items() if value is None]:
            os.environ.pop(name, None)
        rest = self._import(plan["modules"], news)
        os.close(news)
        self._begin()
        if rest:
            self._hand_over(rest, plan["branches"])

    def _import(self, modules: list[str], news: int) -> list[str]:
        """Return those that are left to a further process."""
        gc.disable()
        due = [name for name in modules if name not in self._kernel.journal.skipped]
        began = time.process_time()
        while due and (due[0] in sys.modules or time.process_time() - began < AT_RISK_SECONDS):
            module = due.pop(0)
            os.write(news, json.dumps([module, ""]).encode() + b"\n")
            signal.alarm(IMPORT_SECONDS)
            try:
                self._kernel.load(module)
            except (Unforkable, Exception) as why:
                reason = str(why) if isinstance(why, Unforkable) else f"could not be followed: {why!r}"
                os.write(news, json.dumps([module, reason[:500]]).encode() + b"\n")
                os._exit(1)
        signal.alarm(0)
        os.write(news, b'["", ""]\n')
        return due

    def _hand_over(self, modules: list[str], branches: list[dict[str, Any]]) -> None:
        """All that this process has not given to a branch yet goes to a new one, with these modules too."""
        plan = self._plan
        heir = {**plan, "modules": modules, "env": {}, "branches": branches, "is_eager": True}
        others = [branch for branch in plan["branches"] if not any(branch is one for one in branches)]
        self._plan = {"listener": None, "users": 0, "branches": [*others, heir]}

    def _late_imports(self, idle: list[dict[str, Any]]) -> list[str]:
        """Heavy parts of our packages that those import only when they are used, as kernels have found."""
        users = _users({**self._plan, "branches": idle})
        journal = self._kernel.journal
        if not journal.records or users < 2 or self._plan["listener"] is None:
            return []
        with contextlib.suppress(sqlite3.Error), contextlib.closing(Table(self._table)) as table:
            seen, self._last_row = self._last_row, table.last_row()
            self._late.update(row.key for row in table.since(seen, LATE))
            self._timed.update(row.key.partition(" ")[0] for row in table.since(seen, TIMED))
        return [
            name
            for name, count in self._late.items()
            if (package := name.partition(".")[0]) in journal.records
            and users * count / (max(self._timed[package], count) + 1) >= WORTHWHILE_USERS
            and name not in sys.modules
            and name not in journal.skipped
        ]


def _users(plan: dict[str, Any]) -> int:
    return int(plan["users"] + sum(map(_users, plan["branches"])))
