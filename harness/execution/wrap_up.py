"""What follows an attempt however it ended: its teardown commands, and keeping its files."""

import asyncio
import contextlib
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.events import Attempt
from harness.execution.environment import Workspace, attempt_environment
from harness.execution.job import (
    ARTIFACTS_FOLDER,
    LOG_FILE,
    OUTPUT_FOLDER,
    TEARDOWN_SECONDS,
    Context,
    Job,
    Site,
)
from harness.execution.kept_files import Budget, keep_files
from harness.execution.kept_process import KeptProcess
from harness.execution.peer import describe_exit
from harness.execution.preparation import prepare_workspace
from harness.files import write_whole
from harness.masking import Masker
from harness.text import first_line
from harness.units import format_duration


def wrap_up(context: Context, job: Job) -> Attempt:
    """A call of its own, so that it also follows a worker's death, and the wait for a workload."""
    masker = Masker(job.masked_values)
    prepare_workspace(context.site, job)
    for command in job.notebook.teardown:
        asyncio.run(_tear_down(context.site, job, command, masker))
    collect_files(context.site, job, masker)
    return job.attempt


async def _tear_down(site: Site, job: Job, command: str, masker: Masker) -> None:
    kernel: dict[str, Any] = {"python": None, "extra": {}}
    with contextlib.suppress(OSError, ValueError):
        kernel = json.loads(Workspace(site, job).variables.read_text())
    env = attempt_environment(site, job, **kernel)
    cwd = site.root / job.notebook.cwd
    process = KeptProcess(["/bin/sh", "-c", command], cwd if cwd.is_dir() else site.root, env, masker)
    await process.start_cold(site.scratch.lifeline)
    in_time, _ = await asyncio.wait([process.ended], timeout=TEARDOWN_SECONDS)
    status = (await process.end()).status
    shown = masker.mask(command)
    if not in_time:
        limit = format_duration(TEARDOWN_SECONDS)
        job.attempt.warnings.append(f"teardown `{first_line(shown, 80)}` was ended after {limit}")
    elif status != 0:
        ending = "a kill" if status is None else describe_exit(status)
        job.attempt.warnings.append(f"teardown `{first_line(shown, 80)}` ended with {ending}")
    log = site.output / job.folder / LOG_FILE
    so_far = log.read_bytes() if log.exists() else b""
    write_whole(log, so_far + f"--- teardown: {shown}\n{process.output}".encode(errors="replace"))


def collect_files(site: Site, job: Job, masker: Masker) -> None:
    workspace, attempt, budget = Workspace(site, job), job.attempt, Budget()

    def keep(source: Path, patterns: Sequence[str] | None, name: str) -> list[str]:
        kept = keep_files(source, patterns, site.output / job.folder / name, masker, budget)
        attempt.warnings.extend(kept.warnings)
        return [f"{job.folder}/{name}/{file}" for file in kept.files]

    attempt.outputs = keep(workspace.output, None, OUTPUT_FOLDER)
    if job.notebook.artifacts:
        attempt.artifacts = keep(site.root / job.notebook.cwd, job.notebook.artifacts, ARTIFACTS_FOLDER)
    shutil.rmtree(workspace.folder, ignore_errors=True)
