"""Real libraries that were imported ahead behave as they do in a cold kernel."""

from dataclasses import replace

import pytest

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
        ["matplotlib.pyplot", "seaborn"],
        "seaborn.set_theme(); seaborn.histplot([1, 2, 2]); state = seaborn.axes_style()",
    ),
    "absl": (["absl.logging"], "absl.logging.warning('hello'); state = absl.logging.get_verbosity()"),
    "kubeflow": (
        ["kubeflow.trainer", "kubernetes"],
        "import os; state = kubernetes.config.KUBE_CONFIG_DEFAULT_LOCATION == os.environ['KUBECONFIG']",
    ),
}
BEFORE = {"seaborn": "import matplotlib.pyplot; print('rocket' in matplotlib.colormaps)"}
COMMON = """
import logging, os, warnings
print(state, logging.root.handlers, *warnings.filters, sep='\\n')
print(sorted(item for item in os.environ.items() if not item[0].startswith(("NBHARNESS_", "KUBE", "TMP"))))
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


@pytest.mark.parametrize("library", USES)
def test_a_library_that_was_imported_ahead_shows_what_a_cold_one_does(tmp_path, library):
    modules, code = USES[library]
    notebook = Notebook("n", "n.ipynb", imports=tuple(modules))
    is_hidden = f"{library!r} in __import__('importlib')._bootstrap._find_and_load.hidden.records"

    async def look(context):
        async with kernel_of(context, notebook, kubeconfig="its own") as kernel:
            assert not context.launchers or await evaluate(kernel, is_hidden)
            return await shown_by(
                kernel, BEFORE.get(library, "pass"), f"import {', '.join(modules)}", code, COMMON
            )

    with machine(tmp_path, notebook, notebook) as context:
        assert run(look(context)) == run(look(replace(context, launchers={})))
