"""A program in the pod, which looks to its attempt as a `SupervisedProcess` does."""

import asyncio
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.execution.kernel.supervised import Ending
from harness.execution.kernel.usage import Usage
from harness.execution.pod.link import Link
from harness.execution.process_output import ProcessOutput
from harness.masking.masker import Masker

END_SECONDS = 10.0


class PodProcess:
    pid = 0  # it has none on this machine

    def __init__(self, link: Link, masker: Masker) -> None:
        self.ended: asyncio.Future[Ending] = asyncio.get_running_loop().create_future()
        self._link = link
        self._output = ProcessOutput(masker)

    @property
    def output(self) -> str:
        return self._output.text()

    async def start(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> None:
        self._link.on_output, self._link.on_end = self._output.write, self._take_end
        await self._link.call("pod_end", "start", list(argv), str(cwd), dict(env))

    def interrupt(self) -> None:
        if not self.ended.done():
            self._link.tell("pod_end", "send_signal", signal.SIGINT)

    async def end(self) -> Ending:
        if not self.ended.done():
            self._link.tell("pod_end", "send_signal", signal.SIGKILL)
            if not (await asyncio.wait([self.ended], timeout=END_SECONDS))[0]:
                self._take_end(None)
        return self.ended.result()

    def _take_end(self, ending: dict[str, Any] | None) -> None:
        if not self.ended.done():
            self._output.finish()
            self.ended.set_result(Ending(**ending or {"status": None}))


class PodUsage(Usage):
    """The far end does the measuring."""

    def __init__(self, link: Link) -> None:
        super().__init__()
        self._link = link

    def _processes(self, kernel: int) -> list[Any]:
        self.cpu_seconds = max(self.cpu_seconds, self._link.usage["cpu_seconds"])
        return []

    def _memory(self, processes: list[Any]) -> int:
        return int(self._link.usage["memory"])
