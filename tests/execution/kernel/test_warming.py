"""Which libraries are imported ahead for which notebooks."""

import pytest

from harness.execution.job import LauncherSpec
from harness.execution.kernel.warming import launchers_for, usable_launchers
from harness.model.plan import CellRule, Notebook

PLOTS = ("os", "numpy", "pandas", "matplotlib.pyplot")
WARMED = ("matplotlib", "matplotlib.pyplot", "numpy", "pandas")


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("PYTHONPATH", "COVERAGE_PROCESS_START", "COVERAGE_PROCESS_CONFIG"):
        monkeypatch.delenv(name, raising=False)


def importing(*modules, **fields):
    return Notebook("n", "n.ipynb", leading_imports=modules, **fields)


def warmed(notebook, among, preloading=True):
    return usable_launchers(notebook, launchers_for([notebook, *among]), preloading)[0].preload


def test_notebooks_share_what_they_all_import_first():
    assert warmed(importing(*PLOTS), [importing(*reversed(PLOTS))]) == WARMED


def test_a_single_notebook_and_trivial_ones_get_only_the_plain_launcher():
    assert launchers_for([importing(*PLOTS)]) == (LauncherSpec(None),)
    assert launchers_for([importing(*PLOTS), *[importing("os")] * 10]) == (LauncherSpec(None),)


@pytest.mark.parametrize(
    "notebook",
    [
        importing(),
        importing("numpy"),
        importing("own_settings", *PLOTS),
        importing(*PLOTS, env={"A": "1"}),
        importing(*PLOTS, filterwarnings=("error",)),
        importing(*PLOTS, setup=("make",)),
        importing(*PLOTS, cells=(CellRule(contains="pandas", skip=True),)),
    ],
)
def test_nothing_is_imported_for_a_notebook_that_might_notice(notebook):
    assert set(warmed(notebook, [importing(*PLOTS)] * 20)) <= {"numpy"} & set(notebook.leading_imports[:1])


def test_different_submodules_share_their_library():
    others = [importing("sklearn.cluster"), importing("sklearn.tree", "sklearn.tree.DecisionTreeClassifier")]
    assert warmed(importing("sklearn.svm"), others) == ("numpy", "sklearn")


def test_a_stated_preload_comes_first_and_coverage_gets_none():
    stated = importing(*PLOTS, preload=("own",))
    assert warmed(stated, [importing(*PLOTS)] * 3) == ("own",)
    assert warmed(stated, [importing(*PLOTS)] * 3, preloading=False) == ()


def test_coverage_from_the_start_means_cold_kernels(monkeypatch):
    monkeypatch.setenv("COVERAGE_PROCESS_START", ".coveragerc")
    assert launchers_for([importing()] * 5) == ()
