"""Each library that is warmed unasked behaves in a forked kernel as it does in a cold one."""

from dataclasses import replace

import pytest

from harness.execution.job import LauncherSpec
from harness.execution.kernel.warming import LIBRARIES, launchers_for
from harness.model.plan import Notebook
from tests.execution.kernel.kernels import evaluate, kernel_of, machine, messages_of, run

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("preloading")]

# For each library: its imports, and code whose output and `state` depend on how it was imported.
USES = {
    "numpy": (
        ["numpy"],
        """
        numpy.random.seed(0); print(numpy.random.rand(2), numpy.log(numpy.zeros(1))); numpy.info(numpy.e)
        state = numpy.get_printoptions(), numpy.geterr()
        """,
    ),
    "scipy": (
        ["scipy.linalg", "scipy.stats", "scipy.optimize", "scipy.special"],
        """
        print(scipy.linalg.svdvals([[1, 2], [3, 4]]), scipy.stats.norm.rvs(random_state=1))
        scipy.optimize.minimize(lambda x: x[0] ** 2, [1], method="Nelder-Mead", options={"disp": True})
        state = scipy.special.geterr()
        """,
    ),
    "pandas": (
        ["pandas"],
        """
        frame = pandas.DataFrame([range(30)] * 70); display(frame); print(frame); frame.info()
        options = pandas._config.config._global_config
        state = {key: value for key, value in options.items() if key != "compute"}
        """,
    ),
    "matplotlib": (
        ["matplotlib.pyplot"],
        """
        matplotlib.pyplot.plot([1, 3, 2])
        state = dict(matplotlib.rcParams), matplotlib.is_interactive()
        """,
    ),
    "mpl_toolkits": (
        ["mpl_toolkits.mplot3d", "matplotlib.pyplot"],
        "state = matplotlib.pyplot.axes(projection='3d').plot([0, 1], [0, 1], [1, 0])[0].get_color()",
    ),
    "sklearn": (
        ["sklearn.cluster", "sklearn.linear_model"],
        """
        display(sklearn.cluster.KMeans(2, random_state=0, verbose=1).fit([[0], [1], [5]]).labels_)
        sklearn.linear_model.LogisticRegression(max_iter=1).fit([[0], [1], [9]], [0, 1, 0])
        state = sklearn.get_config()
        """,
    ),
    "seaborn": (
        ["seaborn"],
        "seaborn.set_theme(); seaborn.histplot([1, 2, 2]); state = seaborn.axes_style()",
    ),
}
COMMON = """
import logging, os, warnings
print(state, [(*one[:2], one[2].__name__, one[3]) for one in warnings.filters], logging.root.handlers)
print(sorted(item for item in os.environ.items() if not item[0].startswith("NBHARNESS_")))
"""


async def shown_by(kernel, *cells):
    """What the cells show, with each stream's pieces joined."""
    streams, displays = {"stdout": "", "stderr": ""}, []
    for cell in cells:
        for message in await messages_of(kernel, cell):
            content = message["content"]
            if message["msg_type"] == "stream":
                streams[content["name"]] += content["text"].replace(str(kernel.process.pid), "PID")
            elif message["msg_type"] in ("display_data", "execute_result"):
                displays.append(content["data"])
    return streams["stdout"].splitlines(), streams["stderr"], displays


def test_every_library_has_a_case():
    assert USES.keys() == LIBRARIES.keys()


@pytest.mark.parametrize("library", USES)
def test_a_warmed_library_shows_what_a_cold_one_does(tmp_path, library):
    modules, code = USES[library]
    notebook = Notebook("n", "n.ipynb", leading_imports=tuple(modules))

    async def look(context):
        async with kernel_of(context, notebook) as kernel:
            was_there = await evaluate(kernel, f"{library!r} in __import__('sys').modules")
            return was_there, await shown_by(kernel, f"import {', '.join(modules)}", code, COMMON)

    with machine(tmp_path, launchers_for([notebook] * 9)[0]) as context:
        cold, warm = run(look(replace(context, launchers={}))), run(look(context))
    assert (warm[0], cold[0]) == (True, False)
    assert warm[1] == cold[1]


@pytest.mark.parametrize(
    "source", ["print('hello')", "import warnings; warnings.warn('hello', DeprecationWarning, 2)"]
)
def test_a_library_that_prints_or_warns_at_import_is_left_to_the_notebook(tmp_path, monkeypatch, source):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/numpy.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))

    async def look(context):
        async with kernel_of(context, Notebook("n", "n.ipynb", leading_imports=("numpy",))) as kernel:
            return "hello" in str(await shown_by(kernel, "import numpy")), kernel.warnings

    with machine(tmp_path, LauncherSpec(None, ("numpy",), is_automatic=True)) as context:
        assert run(look(context)) == (True, [])
