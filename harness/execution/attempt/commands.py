"""The `setup` and `teardown` commands of an entry: each in `cwd`, with the kernel's variables."""

import asyncio
from collections.abc import Mapping

from harness.execution.job import Job, WorkerConfig
from harness.execution.kernel.supervised import SupervisedProcess
from harness.masking.masker import Masker
from harness.text import first_line
from harness.units import describe_exit, format_duration


class Command:
    def __init__(
        self, config: WorkerConfig, job: Job, line: str, env: Mapping[str, str], masker: Masker
    ) -> None:
        cwd = config.root / job.notebook.cwd
        self._process = SupervisedProcess(
            ["/bin/sh", "-c", line], cwd if cwd.is_dir() else config.root, env, masker
        )
        self._lifeline = config.scratch.lifeline
        self.line = masker.mask(line)
        self.name = f"`{first_line(self.line, 80)}`"

    @property
    def output(self) -> str:
        return self._process.output

    async def run(self, seconds: float | None = None) -> str:
        """Return how it failed, or nothing. Whatever it started ends with it, also when this is cancelled."""
        await self._process.start_cold(self._lifeline)
        try:
            in_time, _ = await asyncio.wait([self._process.ended], timeout=seconds)
        finally:
            status = (await self._process.end()).status
        if seconds and not in_time:
            return f"was ended after {format_duration(seconds)}"
        return "" if status == 0 else f"ended with {'a kill' if status is None else describe_exit(status)}"
