"""A kernel's native thread pools follow its share of the machine, unless the user has chosen a size."""

import asyncio
import os

import pytest

from harness.execution.kernel.share import share_variables
from harness.execution.kernel.standalone.thread_pools import VARIABLES, visible_cpus
from harness.model.plan import Notebook
from tests.execution.kernel.kernels import evaluate, kernel_of, machine, run

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("thread-pools")]

MANY = visible_cpus() + 1  # no library's default
PRELOAD = ("sklearn.cluster",)
LOOK = """
    import joblib, os, sklearn.cluster, threadpoolctl, time
    def sizes():
        pools = threadpoolctl.threadpool_info()
        of = lambda api: sorted({pool["num_threads"] for pool in pools if pool["user_api"] == api})
        return {"blas": of("blas"), "openmp": of("openmp")}
    sizes()
"""


def notebook(**fields):
    return Notebook("n", "n.ipynb", **fields)


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in (*VARIABLES, "OPENBLAS_NUM_THREADS"):
            patch.delenv(name, raising=False)
        with machine(
            tmp_path_factory.mktemp("pools"), notebook(preload=PRELOAD), usual_threads=MANY + 2
        ) as made:
            yield made


async def settled(kernel, size):
    """Resize, and wait until the kernel has taken it in."""
    kernel.resize_pools(size)
    await kernel.client.control_channel.get_msg()


@pytest.mark.parametrize(
    "fields", [{"preload": PRELOAD}, {}, {"env": {"TZ": "UTC"}}], ids=["preloaded", "warm", "cold"]
)
def test_pools_start_at_the_share_and_follow_it_in_the_middle_of_a_cell(context, fields):
    async def work():
        async with kernel_of(context, notebook(**fields), threads=1) as kernel:
            assert await evaluate(kernel, LOOK) == {"blas": [1], "openmp": [1]}
            assert await evaluate(kernel, "joblib.cpu_count()") == 1
            began = context.config.root / f"began-{kernel.process.pid}"
            waiting = (
                f"open({began.name!r}, 'w').close()\nwhile sizes()['blas'] == [1]: time.sleep(0.01)\nsizes()"
            )
            cell = asyncio.create_task(evaluate(kernel, waiting))
            while not began.exists():
                await asyncio.sleep(0.01)
            await settled(kernel, MANY)
            await cell
            assert await evaluate(kernel, "sizes()") == {"blas": [MANY], "openmp": [MANY]}
            assert await evaluate(kernel, "os.popen('echo $OMP_NUM_THREADS').read()") == f"{MANY}\n"
            await settled(kernel, 1)
            assert await evaluate(kernel, "sizes()") == {"blas": [1], "openmp": [1]}
        assert (kernel.threads, kernel.warnings) == ([1, MANY, 1], [])

    run(work())


def test_a_kernel_that_had_the_whole_machine_shrinks_but_keeps_what_a_cell_chose(context):
    async def work():
        async with kernel_of(context, notebook(preload=PRELOAD), threads=visible_cpus()) as kernel:
            assert await evaluate(kernel, LOOK) == {"blas": [visible_cpus()], "openmp": [visible_cpus()]}
            assert await evaluate(kernel, "'OMP_NUM_THREADS' in os.environ") is False
            await evaluate(kernel, f"threadpoolctl.threadpool_limits({MANY}, 'blas');")
            await evaluate(kernel, "%env RAYON_NUM_THREADS=7")
            await settled(kernel, 1)
            assert await evaluate(kernel, "sizes()") == {"blas": [MANY], "openmp": [1]}
            assert await evaluate(kernel, "os.environ['RAYON_NUM_THREADS']") == "7"

    run(work())


def test_the_users_variable_wins_and_is_what_the_page_says(context):
    async def work():
        async with kernel_of(context, notebook(env={"OMP_NUM_THREADS": "1"}), threads=MANY) as kernel:
            await evaluate(kernel, "import numpy, threadpoolctl")
            await settled(kernel, MANY + 1)
            assert await evaluate(kernel, "threadpoolctl.threadpool_info()[0]['num_threads']") == 1
        assert kernel.threads == [1]

    run(work())


def test_joblib_divides_the_share_among_its_workers(context):
    ask = "import joblib, os; joblib.Parallel(2)(joblib.delayed(os.getenv)('OMP_NUM_THREADS') for _ in 'a')"

    async def work():
        async with kernel_of(context, notebook(cpus=6), threads=6) as kernel:
            assert await evaluate(kernel, ask) == ["3"]

    run(work())


def test_numba_fits_the_share_and_may_still_be_given_more(context):
    async def work():
        async with kernel_of(context, notebook(), threads=1) as kernel:
            assert await evaluate(kernel, "import numba; numba.get_num_threads()") == 1
            await settled(kernel, visible_cpus())
            assert await evaluate(kernel, "numba.get_num_threads()") == visible_cpus()
            await settled(kernel, 1)
            assert await evaluate(kernel, "numba.get_num_threads(), numba.njit(lambda: 5)()") == (1, 5)
            await evaluate(kernel, f"numba.set_num_threads({visible_cpus()})")
        assert kernel.warnings == []

    run(work())


@pytest.mark.parametrize(
    ("version", "cell", "expected"),
    [
        ("0.6.0", "", {"XLA_CLIENT_MEM_FRACTION": "0.45"}),
        ("0.4.20", "", {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.45"}),
        ("0.6.0", "%env XLA_PYTHON_CLIENT_MEM_FRACTION=.1", {"XLA_PYTHON_CLIENT_MEM_FRACTION": ".1"}),
    ],
)
def test_jax_finds_its_fraction_under_one_name_only(context, version, cell, expected):
    folder = context.config.root / f"jax-{version}"
    folder.mkdir(exist_ok=True)
    (folder / "jax.py").write_text("import jaxlib")
    (folder / "jaxlib.py").write_text(f"__version__ = {version!r}")
    look = "import jax, os; {k: v for k, v in os.environ.items() if k.endswith(('_FRACTION', '_DEVICES'))}"

    async def work():
        async with kernel_of(context, notebook(gpus=0.5, cwd=folder.name), gpu_ids=("3",)) as kernel:
            await evaluate(kernel, cell)
            cards = {"CUDA_VISIBLE_DEVICES": "3"}
            assert await evaluate(kernel, look) == expected | cards

    run(work())


def test_a_whole_card_and_the_users_fraction_are_left_alone():
    assert share_variables(notebook(gpus=1), None, os.environ) == {}
    assert share_variables(notebook(gpus=0.5), None, {"XLA_PYTHON_CLIENT_MEM_FRACTION": ".2"}) == {}
