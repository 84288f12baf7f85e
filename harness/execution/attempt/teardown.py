"""What follows an attempt however it ended: its teardown commands, and keeping its files."""

import asyncio
import contextlib
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.execution.attempt.artifacts import Budget, collect_matching
from harness.execution.attempt.preparation import prepare_workspace
from harness.execution.job import (
    ARTIFACTS_FOLDER,
    LOG_FILE,
    OUTPUT_FOLDER,
    TEARDOWN_SECONDS,
    Context,
    Job,
    WorkerConfig,
)
from harness.execution.kernel.environment import Workspace, attempt_environment
from harness.execution.kernel.supervised import SupervisedProcess
from harness.files import write_whole
from harness.masking.masker import Masker
from harness.model.findings import Findings, StepResult
from harness.model.verdict import Verdict, warned
from harness.text import first_line
from harness.units import describe_exit, format_duration


def tear_down(context: Context, job: Job) -> StepResult:
    """A call of its own, so that it also follows a worker's death, and the wait for a workload."""
    masker = Masker(job.masked_values)
    prepare_workspace(context.config, job)
    warnings: list[str] = []
    for command in job.notebook.teardown:
        warnings += asyncio.run(_run_command(context.config, job, command, masker))
    files = collect_files(context.config, job, masker)
    return StepResult(warned(files.verdict, warnings), files.findings)


async def _run_command(config: WorkerConfig, job: Job, command: str, masker: Masker) -> list[str]:
    """Return its warnings."""
    warnings = []
    kernel: dict[str, Any] = {"python": None, "extra": {}}
    with contextlib.suppress(OSError, ValueError):
        kernel = json.loads(Workspace(config, job).variables.read_text())
    env = attempt_environment(config, job, **kernel)
    cwd = config.root / job.notebook.cwd
    process = SupervisedProcess(["/bin/sh", "-c", command], cwd if cwd.is_dir() else config.root, env, masker)
    await process.start_cold(config.scratch.lifeline)
    in_time, _ = await asyncio.wait([process.ended], timeout=TEARDOWN_SECONDS)
    status = (await process.end()).status
    shown = masker.mask(command)
    if not in_time:
        limit = format_duration(TEARDOWN_SECONDS)
        warnings.append(f"teardown `{first_line(shown, 80)}` was ended after {limit}")
    elif status != 0:
        ending = "a kill" if status is None else describe_exit(status)
        warnings.append(f"teardown `{first_line(shown, 80)}` ended with {ending}")
    log = config.output / job.folder / LOG_FILE
    so_far = log.read_bytes() if log.exists() else b""
    write_whole(log, so_far + f"--- teardown: {shown}\n{process.output}".encode(errors="replace"))
    return warnings


def collect_files(config: WorkerConfig, job: Job, masker: Masker) -> StepResult:
    workspace, budget, warnings = Workspace(config, job), Budget(), list[str]()

    def collect(source: Path, patterns: Sequence[str] | None, name: str) -> list[str]:
        found = collect_matching(source, patterns, config.output / job.folder / name, masker, budget)
        warnings.extend(found.warnings)
        return [f"{job.folder}/{name}/{file}" for file in found.files]

    findings = Findings(outputs=collect(workspace.output, None, OUTPUT_FOLDER))
    if job.notebook.artifacts:
        findings.artifacts = collect(config.root / job.notebook.cwd, job.notebook.artifacts, ARTIFACTS_FOLDER)
    shutil.rmtree(workspace.folder, ignore_errors=True)
    return StepResult(Verdict(warnings=tuple(warnings)), findings)
