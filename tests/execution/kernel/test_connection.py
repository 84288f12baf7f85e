"""Starting and ending kernels on the set-ups that people have, and with our own processes stopped."""

import asyncio
import json
import os
import socket
import sys
import sysconfig
import venv
from pathlib import Path

import psutil
import pytest

from harness.execution.kernel.address import Address
from harness.execution.kernel.connection import CallFailed
from harness.model.plan import Notebook
from harness.model.verdict import KernelUnusable
from tests.execution.kernel.kernels import evaluate, kernel_of, launcher_of, machine, run

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("kernel-connection")]

PLAIN = Notebook("n", "n.ipynb")
IS_FORKED = "'serve' in __import__('psutil').Process().cmdline()"


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    with machine(tmp_path_factory.mktemp("connection"), PLAIN) as made:
        yield made


def environment_at(folder):
    """A virtual environment that borrows our packages. Return its Python and its own packages' folder."""
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/python*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin/python", packages


def install_kernelspec(prefix, name, *argv):
    folder = prefix / "share/jupyter/kernels" / name
    folder.mkdir(parents=True)
    (folder / "kernel.json").write_text(
        json.dumps({"argv": argv, "display_name": name, "language": "python"})
    )


def answer(root, notebook, code):
    async def work(context):
        async with kernel_of(context, notebook) as kernel:
            return await evaluate(kernel, code)

    with machine(root, notebook) as context:
        return run(work(context))


def test_a_call_answers_or_raises_and_leaves_no_trace(context):
    async def work():
        async with kernel_of(context, PLAIN) as kernel:
            assert await kernel.call("thread_pools", "visible_cpus") == len(os.sched_getaffinity(0))
            with pytest.raises(CallFailed, match=r"AttributeError.*nonesuch"):
                await kernel.call("thread_pools", "nonesuch")
            ours = "import sys; len(In), [name for name in sys.modules if 'nbharness' in name]"
            assert await evaluate(kernel, ours) == (2, [])

    run(work())


def test_a_stopped_launcher_still_forks_and_a_stopped_supervisor_still_ends_its_kernel(context):
    async def work():
        launcher_of(context).suspend()
        async with kernel_of(context, PLAIN) as kernel:
            assert await evaluate(kernel, IS_FORKED)
            process = psutil.Process(kernel.process.pid)
            launcher_of(context).suspend()
            process.parent().suspend()
        assert not process.is_running()

    run(work())


def test_a_death_is_noticed_below_a_stopped_supervisor_of_a_cold_kernel(context):
    async def work():
        async with kernel_of(context, Notebook("n", "n.ipynb", env={"TZ": "UTC"})) as kernel:
            process = psutil.Process(kernel.process.pid)
            process.parent().suspend()
            process.kill()
            assert (await asyncio.shield(kernel.process.ended)).status == -9

    run(work())


def test_a_killed_kernel_leaves_no_shared_memory(context):
    takes = """
        import joblib, numpy, os, psutil
        from multiprocessing.shared_memory import SharedMemory
        memory = SharedMemory(create=True, size=10)
        pool = joblib.Parallel(2, max_nbytes=1).__enter__()
        pool(joblib.delayed(len)(numpy.ones(100)) for _ in "ab")
        [memory.name, *(name for name in os.listdir("/dev/shm") if str(os.getpid()) in name)]
    """

    async def work():
        async with kernel_of(context, PLAIN) as kernel:
            return await evaluate(kernel, takes)

    names = run(work())
    assert any("joblib" in name or "loky" in name for name in names)
    assert not set(names) & set(os.listdir("/dev/shm"))


def test_a_shim_chooses_the_interpreter_by_the_notebooks_folder_and_its_variables_stay(tmp_path):
    python, _ = environment_at(tmp_path / "own")
    (tmp_path / "project").mkdir()
    (tmp_path / "project/.python-version").write_text(str(python))
    shim = tmp_path / "python"
    shim.write_text(
        f'#!/bin/sh\nexport SHIMMED=1\nexec "$(cat .python-version || echo {sys.executable})" "$@"\n'
    )
    shim.chmod(0o755)
    notebook = Notebook("n", "n.ipynb", cwd="project", python=str(shim))
    look = f"import os, sys; sys.executable, os.getenv('SHIMMED'), {IS_FORKED}"
    assert answer(tmp_path, notebook, look) == (str(python), "1", True)


@pytest.mark.parametrize("hook", ["sitecustomize.py", "hook.pth"])
def test_a_start_up_hook_runs_in_the_kernels_own_process_and_folder(tmp_path, hook):
    python, packages = environment_at(tmp_path / "own")
    (packages / hook).write_text("import os, sys; sys.hooked = os.getcwd(), os.getpid()\n")
    look = "import os, sys; sys.hooked == (os.getcwd(), os.getpid())"
    assert answer(tmp_path, Notebook("n", "n.ipynb", python=str(python)), look)


def test_a_kernelspec_in_the_notebooks_environment_is_found_and_may_speak_only_tcp(tmp_path):
    python, _ = environment_at(tmp_path / "own")
    program = tmp_path / "own/bin/tcp-kernel"
    program.write_text(f'#!/bin/sh\ngrep -q \'"tcp"\' "$1" && exec {python} -m ipykernel_launcher -f "$1"\n')
    program.chmod(0o755)
    install_kernelspec(tmp_path / "own", "own", "tcp-kernel", "{connection_file}")
    env = {"IPYTHONDIR": str(tmp_path / "ipython")}
    notebook = Notebook("n", "n.ipynb", python=str(python), kernel="own", env=env)

    async def work(context):
        async with kernel_of(context, notebook) as kernel:
            assert await evaluate(kernel, "token = 'hunter2-secret'\n1") == 1
            await evaluate(kernel, "get_ipython().history_manager.writeout_cache()")

    with machine(tmp_path) as context:
        run(work(context))
    history = list((tmp_path / "ipython").rglob("history.sqlite*"))
    assert history and not any(b"hunter2-secret" in path.read_bytes() for path in history)


def test_nobody_else_gets_a_reserved_port(tmp_path):
    address = Address(tmp_path / "kernel", over_ipc=False)
    with socket.socket() as other, pytest.raises(OSError, match="in use"):
        other.bind(("127.0.0.1", address.info["shell_port"]))
    address.release()
    assert not list(tmp_path.iterdir())


def test_too_old_an_ipykernel_is_refused_with_the_remedy(tmp_path, monkeypatch):
    startup = tmp_path / "pretend.py"
    startup.write_text("import ipykernel; ipykernel.version_info, ipykernel.__version__ = (5, 5), '5.5'")
    monkeypatch.setenv("PYTHONSTARTUP", str(startup))
    with pytest.raises(KernelUnusable, match=r"has ipykernel 5\.5, and nbharness needs 6\.0 or later"):
        answer(tmp_path, PLAIN, "1")


def test_a_relative_pythonpath_starts_from_the_notebooks_folder(tmp_path, monkeypatch):
    (tmp_path / "docs/src").mkdir(parents=True)
    (tmp_path / "docs/src/own.py").touch()
    monkeypatch.setenv("PYTHONPATH", "src")
    found = answer(tmp_path, Notebook("n", "n.ipynb", cwd="docs"), "import own; own.__file__")
    assert Path(found) == tmp_path / "docs/src/own.py"
