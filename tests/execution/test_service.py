"""The wait for a service's port."""

import asyncio
import socket

import pytest

from harness.execution.service import RunService
from harness.model.plan import Service


@pytest.mark.parametrize("turns", range(1, 16))
def test_the_wait_for_a_port_ends_at_whichever_moment_it_is_cancelled(turns):
    async def work(port):
        waiting = asyncio.create_task(RunService(Service("s", "true", port), None, ())._until_ready())
        for _ in range(turns):
            await asyncio.sleep(0)
        waiting.cancel()
        await asyncio.wait([waiting], timeout=5)
        return waiting.cancelled()

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert asyncio.run(work(deaf.getsockname()[1]))
