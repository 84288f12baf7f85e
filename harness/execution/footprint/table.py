"""The machine's table of touches, and the requests by which the scheduler's decisions reach it."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from harness.execution.job import AgentTask, Context, WorkerConfig
from harness.execution.kernel.standalone.watching import backups, seccomp
from harness.execution.kernel.standalone.watching.touches import Table
from harness.model.events import Event
from harness.text import last_line


@contextlib.contextmanager
def open_table(config: WorkerConfig) -> Iterator[Table]:
    with contextlib.closing(Table(str(config.table))) as table:
        yield table


def create_table(config: WorkerConfig) -> None:
    config.table.mkdir(exist_ok=True)
    with open_table(config) as table:
        table.create()


def carrier_of(job_key: str) -> str:
    """What is carried in for an attempt is undone with it, but is no part of its footprint."""
    return f"{job_key} carrier"


def footprint_key(config: WorkerConfig, path: str) -> str:
    root, project = _real(config.root), _real(config.project or config.root)
    return os.path.relpath(path, root) if f"{path}/".startswith(f"{project.rstrip('/')}/") else path


_real = cache(os.path.realpath)


def why_unwatchable() -> str:
    """Only trying tells, since a container's rules may forbid it."""
    trial = subprocess.run([sys.executable, "-I", "-S", seccomp.__file__], capture_output=True, text=True)
    return trial.stdout or last_line(trial.stderr) if trial.stdout or trial.returncode else ""


@dataclass(frozen=True)
class Answer(AgentTask[Event, None]):
    """To a process of the job that waits before it touches what another notebook has."""

    question: str
    is_allowed: bool

    def run(self, context: Context) -> None:
        with open_table(context.config) as table:
            table.answer(self.question, self.is_allowed)


@dataclass(frozen=True)
class Undo(AgentTask[Event, dict[str, str]]):
    """Returns, by the job's key, what could not be put back."""

    jobs: tuple[str, ...]

    def run(self, context: Context) -> dict[str, str]:
        owners = {name: key for key in self.jobs for name in (key, carrier_of(key))}
        with open_table(context.config) as table:
            troubles = backups.undo(table, list(owners))
        return {
            owners[
                touch.attempt
            ]: f"{footprint_key(context.config, touch.key)} could not be put back: {cause}"
            for touch, cause in troubles
        }


@dataclass(frozen=True)
class DiscardBackups(AgentTask[Event, None]):
    jobs: tuple[str, ...]

    def run(self, context: Context) -> None:
        with open_table(context.config) as table:
            backups.discard(table, [name for key in self.jobs for name in (key, carrier_of(key))])
