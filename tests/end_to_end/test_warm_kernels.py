"""A notebook cannot tell a forked kernel from a cold one."""

import json

import pytest

from tests.support import nbharness, stored_results, write_notebook, write_registry

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("warm-kernels")]

LOOKS_AROUND = """
    import gc, json, locale, os, random, signal, sys, warnings
    modules = sorted({name.partition(".")[0] for name in sys.modules})
    import matplotlib, matplotlib.pyplot as plt, multiprocessing, numpy, own_generator, pandas, psutil
    plt.plot([1, 2])
    own = ("NBHARNESS_", "PWD")
    seen = {
        "path": sys.path,
        "executable": sys.executable,
        "argv": sys.argv[:2] + sys.argv[3:],
        "flags": list(sys.flags),
        "cwd": os.getcwd(),
        "env": {key: value for key, value in os.environ.items() if not key.startswith(own)}
        | {"PATH": os.environ["PATH"].partition("/installs/bin:")[2]},
        "signals": {int(n): getattr(h := signal.getsignal(n), "__name__", str(h)) for n in signal.Signals},
        "blocked": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
        "nice": os.nice(0),
        "leads_session": os.getsid(0) == os.getpid(),
        "locale": locale.setlocale(locale.LC_ALL),
        "collects": gc.isenabled(),
        "names": sorted(name for name in globals() if not name.startswith("_")),
        "seeded": own_generator.seeded.random(),
        "spawns_from": multiprocessing.process.ORIGINAL_DIR,
        "history": len(In),
        "backend": matplotlib.get_backend(),
        "line_width": matplotlib.rcParams["lines.linewidth"],
        "figure": [list(matplotlib.rcParams["figure.figsize"]), matplotlib.rcParams["figure.dpi"]],
        "columns": pandas.get_option("display.max_columns"),
        "left_by_another": hasattr(sys, "left_here"),
    }
    sys.left_here = True
    own = {
        "random": [random.random(), numpy.random.rand(), own_generator.free.random()],
        "modules": modules,
        "forked": "serve" in psutil.Process().cmdline(),
    }
    with open(os.environ["NBHARNESS_OUTPUT_DIR"] + "/seen.json", "w") as file:
        json.dump({"seen": seen, **own}, file)
"""
PRELOAD = ["numpy.random", "pandas", "matplotlib.pyplot", "multiprocessing", "own_generator"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("warm")
    write_notebook(folder / "look.ipynb", LOOKS_AROUND)
    write_notebook(folder / "styled/look.ipynb", LOOKS_AROUND)
    (folder / "styled/matplotlibrc").write_text("lines.linewidth: 7")
    (folder / "lib").mkdir()
    (folder / "lib/own_generator.py").write_text(
        "from random import Random\nfree, seeded = Random(), Random(1)"
    )
    entries = {
        "plain": {},
        "plain-again": {},
        "preloaded": {"preload": PRELOAD},
        "preloaded-again": {"preload": PRELOAD},
        "styled": {"preload": PRELOAD, "path": "styled/look.ipynb"},
        "bad-preload": {"preload": ["nonesuch"]},
    }
    notebooks = [{"name": name, "path": "look.ipynb", **entry} for name, entry in entries.items()]
    write_registry(folder, {"defaults": {"cpus": 1}, "notebooks": notebooks})

    def run(output, *arguments):
        ended = nbharness(folder, "run", "-o", output, *arguments, env={"PYTHONPATH": str(folder / "lib")})
        assert ended.returncode == 0, ended.stdout
        return {
            name: result
            | json.loads((folder / output / result["attempts"][0]["outputs"][0]).read_text())
            | {"executed": (folder / output / result["notebook"]).read_text()}
            for name, result in stored_results(folder / output).items()
        }

    return run("warm") | {"cold": run("cold", "plain", "--cold-kernels")["plain"]}


@pytest.mark.parametrize("name", ["plain", "plain-again", "preloaded", "preloaded-again"])
def test_warm_kernel_sees_what_a_cold_one_does(runs, name):
    assert (runs[name]["forked"], runs["cold"]["forked"]) == (True, False)
    assert runs[name]["seen"] == runs["cold"]["seen"]
    assert "image/png" in runs[name]["executed"]


def test_no_module_of_the_harness_is_loaded(runs):
    assert not {"harness", "ray", "nbclient", "papermill", "numpy"} & set(runs["plain"]["modules"])


def test_each_kernel_has_its_own_random_state(runs):
    numbers = [number for run in runs.values() for number in run["random"]]
    assert len(set(numbers)) == len(numbers)


def test_what_is_preloaded_is_hidden_and_gives_way_to_a_file_of_settings(runs):
    assert "pandas" not in runs["preloaded"]["modules"]
    assert runs["styled"]["seen"]["line_width"] == 7


def test_a_preload_that_fails_is_a_warning(runs):
    assert "nonesuch, since its import raised ModuleNotFoundError" in runs["bad-preload"]["warnings"][0]
