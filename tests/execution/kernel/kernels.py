"""Real kernels and launchers, with no attempt around them."""

import ast
import asyncio
import contextlib
import itertools
import textwrap

import psutil

from harness.execution.job import Context, Job, WorkerConfig
from harness.execution.kernel.choice import choose_kernel
from harness.execution.kernel.connection import Kernel
from harness.execution.kernel.environment import Workspace, attempt_environment
from harness.execution.kernel.launchers import Launchers, pid_file
from harness.execution.kernel.warming import launchers_for
from harness.execution.rpc.scratch import ScratchOwner
from harness.masking.masker import Masker

_keys = itertools.count()


@contextlib.contextmanager
def machine(root, *notebooks, usual_threads=None):
    """The context that an attempt gets from an agent with the launchers for these notebooks."""
    specs = launchers_for(notebooks, root, imports_ahead=True)
    with contextlib.closing(ScratchOwner()) as owner:
        config = WorkerConfig(root, root / "reports", owner.scratch, root / "layers", specs, usual_threads)
        launchers = Launchers(config)
        try:
            yield Context(config, launchers.sockets, print, None)
        finally:
            for process in launchers.processes:
                process.kill()
                process.wait()


def launcher_of(context):
    return psutil.Process(int(pid_file(next(iter(context.launchers.values()))).read_text()))


@contextlib.asynccontextmanager
async def kernel_of(context, notebook, **fields):
    job = Job(notebook, 1, f"k{next(_keys)}", notebook.name, **fields)
    choice = choose_kernel(notebook, {}, context.config.root)
    env = attempt_environment(context.config, job, choice.python, choice.env)
    env.pop("PYTEST_CURRENT_TEST", None)
    Workspace(context.config, job).folder.mkdir(exist_ok=True)  # a kernel that misses it is in a container
    kernel = Kernel(context, job, choice, env, Masker(()))
    await kernel.launch()
    try:
        await kernel.greet()
        yield kernel
    finally:
        kernel.close_channels()
        await kernel.end()


async def messages_of(kernel, code):
    """Run a cell. As the product does, wait for its reply too, or the next request may be missed."""
    request, messages = kernel.client.execute(textwrap.dedent(code)), []
    while True:
        message = await kernel.client.iopub_channel.get_msg()
        content = message["content"]
        assert message["msg_type"] != "error", "\n".join(content["traceback"])
        messages.append(message)  # whatever its parent: a warmed import's output would have none
        if content.get("execution_state") == "idle" and message["parent_header"].get("msg_id") == request:
            await kernel._reply(request)
            return messages


async def evaluate(kernel, code):
    """Run a cell, and return the literal that it ends in."""
    for message in await messages_of(kernel, code):
        if message["msg_type"] == "execute_result":
            return ast.literal_eval(message["content"]["data"]["text/plain"])
    return None


def run(work):
    return asyncio.run(asyncio.wait_for(work, 180))
