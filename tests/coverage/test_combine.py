"""What real kernels measure, combined."""

import shutil
import sysconfig
import venv
from pathlib import Path
from xml.etree import ElementTree

import coverage
import pytest

from harness.coverage.combine import combine_coverage
from harness.model.plan import Notebook
from tests.execution.kernel.kernels import evaluate, kernel_of, machine, run

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("coverage")]

LIBRARY = "def sign(x):\n    if x > 0:\n        return 1\n    if x < 0:\n        return -1\n    return 0\n"


def without_coverage(folder):
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/python*/site-packages"))
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if "coverage" not in path.name and path.suffix != ".pth":
            (packages / path.name).symlink_to(path)
    return str(folder / "bin/python")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("coverage") / "project"
    (root / "src/lib").mkdir(parents=True)
    (root / "docs").mkdir()
    (root / "src/lib/__init__.py").write_text(LIBRARY)
    (root / "src/lib/unused.py").write_text("x = 1\n")
    (root / "src/lib/omitted.py").write_text("x = 1\n")
    (root / ".coveragerc").write_text("[run]\nbranch = true\nparallel = true\nomit = src/lib/omitted.py\n")
    cases = [
        ("preloaded", {"preload": ("lib",)}, "lib", 1),
        ("cold", {"env": {"TZ": "UTC"}}, "src/lib", -1),
        ("bare", {"python": without_coverage(root.parent / "bare")}, "lib", 0),
        ("misnamed", {}, "nonesuch", 0),
    ]

    async def work(context):
        for name, fields, source, argument in cases:
            async with kernel_of(context, Notebook(name, "n", cwd="docs", **fields), cov=(source,)) as kernel:
                await evaluate(kernel, f"import lib; lib.sign({argument})")
            assert kernel.warnings == []

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(root / "src"))
        with machine(root, Notebook("n", "n", preload=("lib",))) as context:
            run(work(context))
    return root


def lines_of(root):
    data = coverage.CoverageData(str(root / "reports/.coverage"))
    data.read()
    return sorted(data.lines(str(root / "src/lib/__init__.py")))


def test_warm_and_cold_kernels_add_up_with_the_projects_settings(project):
    total = combine_coverage(project / "reports", project, ["preloaded", "cold"])
    assert lines_of(project) == [1, 2, 3, 4, 5]
    assert (round(total.percent, 1), total.warnings) == (72.7, ())  # 5 of 7 lines, and 3 of 4 branches
    files = [one.get("filename") for one in ElementTree.parse(project / "reports/coverage.xml").iter("class")]
    assert files == ["src/lib/__init__.py", "src/lib/unused.py"]


def test_an_interpreter_without_coverage_counts_its_lines(project):
    total = combine_coverage(project / "reports", project, ["preloaded", "bare"])
    assert lines_of(project) == [1, 2, 3, 4, 6]
    assert round(total.percent, 1) == 71.4
    assert "branches are not counted" in total.warnings[0]


def test_data_from_a_copy_on_another_machine_counts_for_this_one(project, tmp_path):
    here = shutil.copytree(project, tmp_path / "here")
    assert combine_coverage(here / "reports", here, ["cold"]).percent
    assert lines_of(here) == [1, 2, 4, 5]


def test_damaged_data_and_a_wrong_name_are_warnings(project, tmp_path):
    here = shutil.copytree(project, tmp_path / "here")
    next(here.glob("reports/cold/coverage/*.sqlite*")).write_text("damaged" * 100)
    total = combine_coverage(here / "reports", here, ["cold", "misnamed"])
    assert total.percent is None
    assert "is left out" in total.warnings[0] and "measured nothing" in total.warnings[1]
