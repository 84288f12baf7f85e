"""Text notebooks, and parameters that take a roundabout way, in one real run."""

import json

import pytest

from tests.support import code, nbharness, stored_results, write_notebook, write_registry
from tests.text_notebooks import MYST, PERCENT, README

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("parameters-and-text")]

SHOW = "print('got', region)"
ROUNDABOUT = {
    "fallback": ['try:\n  region\nexcept NameError:\n  region = "eu"', SHOW],
    "above": ['region = "eu"', code("a = 1", "parameters"), "region = region.lower()", SHOW],
    "child": ["%run -i child.py"],
    "stale": [code('region = "xx"', "injected-parameters"), code('region = "eu"', "parameters"), SHOW],
}
FAILING = MYST + "\n```{code-cell}\n:tags: [a]\n\nx = 1\nx / 0\n```\n"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    for name, cells in ROUNDABOUT.items():
        write_notebook(root / f"{name}.ipynb", *cells)
    for name, text in {
        "child.py": SHOW,
        "script.py": PERCENT,
        "page.md": FAILING,
        "README.md": README,
    }.items():
        (root / name).write_text(text)
    write_registry(
        root, "{defaults: {parameters: {region: us, n: {0: 1}}}, notebooks: ['*.ipynb', '*.py', '*.md']}"
    )
    done = nbharness(root, "run", env={"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(root)})
    return root / "reports", done.stdout


def printed(reports, name):
    (file,) = reports.glob(f"notebooks/{name}/attempt-1/*.ipynb")
    cells = json.loads(file.read_text())["cells"]
    return "".join("".join(output.get("text", "")) for cell in cells for output in cell.get("outputs", ()))


@pytest.mark.parametrize("name", ROUNDABOUT)
def test_the_given_value_arrives(run, name):
    assert printed(run[0], name) == "got us\n"


def test_text_notebooks_run_with_their_parameters(run):
    statuses = {name: notebook["status"] for name, notebook in stored_results(run[0]).items()}
    assert statuses == dict.fromkeys([*ROUNDABOUT, "script"], "passed") | {"page": "failed"}
    assert printed(run[0], "script").startswith("{0: 1}\n")


def test_an_error_points_at_its_line_in_the_text_file(run):
    line = FAILING.split("\n").index("x / 0") + 1
    assert f"file=page.md,line={line}," in run[1]
    assert f"page.md:{line}" in run[1]
