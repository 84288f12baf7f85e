"""Which libraries are imported ahead for which notebooks."""

import itertools
import random
from pathlib import Path

import pytest

from harness.execution.job import LauncherSpec
from harness.execution.kernel.warming import launchers_for, usable_launchers
from harness.model.plan import Learned, Notebook

PLOTS = ("numpy", "pandas", "matplotlib.pyplot")
AHEAD = {"matplotlib", "matplotlib.pyplot", "numpy", "pandas"}


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("PYTHONPATH", "COVERAGE_PROCESS_START", "COVERAGE_PROCESS_CONFIG"):
        monkeypatch.delenv(name, raising=False)


_names = map(str, itertools.count())


def importing(*modules, **fields):
    return Notebook(next(_names), "n.ipynb", imports=modules, **fields)


def planned(*notebooks, imports_ahead=True):
    return launchers_for(notebooks, Path(), imports_ahead)


def best(notebook, *others):
    return usable_launchers(notebook, planned(notebook, *others))[0]


def test_notebooks_share_what_they_all_import():
    assert set(best(importing(*PLOTS), importing(*reversed(PLOTS))).modules) == AHEAD


def test_a_single_notebook_and_trivial_ones_get_only_the_plain_launcher():
    assert planned(importing(*PLOTS), *(importing() for _ in range(9))) == (LauncherSpec(None),)
    assert planned(importing(*PLOTS), importing(*PLOTS), imports_ahead=False) == (LauncherSpec(None),)


def test_different_submodules_share_their_library():
    others = importing("sklearn.cluster"), importing("sklearn.tree", "sklearn.tree.DecisionTreeClassifier")
    assert best(importing("sklearn.svm"), *others).modules == ("sklearn",)


def test_what_comes_before_a_setting_has_a_launcher_of_its_own():
    one, other = (importing("numpy", "pandas", library_settings=(("numpy", 1),)) for _ in range(2))
    usable = usable_launchers(one, planned(one, other))
    assert [spec.modules for spec in usable] == [("numpy", "pandas"), ("numpy",), ()]


def test_what_was_timed_counts_for_more_than_size():
    slow = [importing("tqdm", learned=Learned(imports={"tqdm": 9.0})) for _ in range(2)]
    both = importing("tqdm", "pandas")
    assert planned(*slow, both, importing("pandas"), importing("pandas"))[1].modules == ("tqdm",)


def test_a_stated_preload_is_imported_even_for_one_notebook():
    assert best(importing(preload=("own",)), importing(*PLOTS)).modules == ("own",)


def test_shared_variables_are_set_for_the_import_and_those_of_the_start_need_their_own_launcher():
    shared = [importing(*PLOTS, env={"A": "1", "B": str(number), "TZ": "UTC"}) for number in range(2)]
    spec = best(*shared, importing(*PLOTS))
    assert (dict(spec.env), dict(spec.root.env)) == ({"A": "1", "TZ": "UTC"}, {"TZ": "UTC"})


@pytest.mark.parametrize("seed", range(20))
def test_no_notebook_gets_a_module_that_it_does_not_import(seed):
    choose = random.Random(seed)
    modules = [*PLOTS, "seaborn", "scipy.stats", "scipy.linalg", "sklearn.svm"]
    notebooks = [importing(*choose.sample(modules, choose.randrange(5))) for _ in range(30)]
    launchers = planned(*notebooks)
    assert sum(spec.users for spec in launchers) == len(notebooks)
    for notebook in notebooks:
        own = {*notebook.imports, *(name.partition(".")[0] for name in notebook.imports)}
        assert all(own >= {*spec.modules} for spec in usable_launchers(notebook, launchers))


def test_coverage_from_the_start_means_cold_kernels(monkeypatch):
    monkeypatch.setenv("COVERAGE_PROCESS_START", ".coveragerc")
    assert planned(importing(), importing()) == ()
