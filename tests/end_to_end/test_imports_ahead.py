"""What a launcher imports ahead changes no result. Every case runs warm and cold, in one run of each."""

import json
import re
import shutil
import subprocess

import pytest

from tests.end_to_end.import_cases import AGAIN, CASES, FAKE_DRIVER, NATIVE, OWN, WARM
from tests.support import nbharness, stored_results, write_notebook, write_registry

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("imports-ahead")]

MARK = "\nimport posix\nLOADED_IN = posix.getpid()\n"
TELL = """
import os, sys
is_ahead = getattr(sys.modules['LIB'], 'LOADED_IN', os.getpid()) != os.getpid()
open(os.environ['NBHARNESS_OUTPUT_DIR'] + ('/warm' if is_ahead else '/own'), 'w').close()
"""


def compile_library(path, source):
    soname = f"-Wl,-soname,{path.name}"
    subprocess.run(
        ["cc", "-shared", "-fPIC", soname, "-xc", "-", "-o", path], input=source, text=True, check=True
    )


def printed(path):
    """By cell. A warning names the kernel's own file."""
    cells = []
    for cell in json.loads(path.read_bytes())["cells"]:
        texts = dict.fromkeys(("stdout", "stderr", None), "")
        for output in cell["outputs"]:
            parts = output.get("text") or output.get("data", {}).get("text/plain") or output.get("evalue")
            texts[output.get("name")] += "".join(parts)
        cells.append(re.sub(r"ipykernel_\d+|(CPU times|Wall time):[^\\]*", "", str(list(texts.values()))))
    return cells


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    folder = tmp_path_factory.mktemp("installed") / "site-packages"
    folder.mkdir()
    for name, case in CASES.items():
        (folder / f"lib_{name}.py").write_text(case.library.replace("LIB", f"lib_{name}") + MARK)
        if case.base:
            (folder / f"lib_{name}_base.py").write_text(case.base)
    for name, source in {
        "libswitch.so": NATIVE,
        "libswitch2.so": NATIVE,
        "libcuda.so.1": FAKE_DRIVER,
    }.items():
        compile_library(folder / name, source)
    return folder


def run_in(folder, site, *arguments):
    ended = nbharness(folder, "run", *arguments, env={"PYTHONPATH": str(site)})
    assert (folder / "reports/results.json").exists(), ended.stderr
    results = stored_results(folder / "reports")
    for result in results.values():
        outputs = result["attempts"][-1]["outputs"]
        result["start"] = (
            AGAIN if result["attempts"][1:] else outputs[0].rpartition("/")[2] if outputs else OWN
        )
        result["printed"] = printed(folder / "reports" / result["notebook"])
    return results


@pytest.fixture(scope="module")
def runs(site, tmp_path_factory):
    def run(*flags):
        folder, entries = tmp_path_factory.mktemp("project"), []
        for name, case in CASES.items():
            own = f"lib_{name}"
            write_notebook(
                folder / name / "n.ipynb", *(cell.replace("LIB", own) for cell in (*case.cells, TELL))
            )
            for file, text in case.files.items():
                (folder / name / file.replace("LIB", own)).write_text(text.replace("LIB", own))
            preload = [f"{own}_base", own] if case.base else [own]
            entries.append({"name": name, "path": f"{name}/n.ipynb", "preload": preload, **case.entry})
        write_registry(folder, {"notebooks": entries})
        return folder, run_in(folder, site, "--gpus", 1, *flags)

    (folder, warm), (_, cold) = run(), run("--cold-kernels")
    return {"warm": warm, "cold": cold, "folder": folder}


@pytest.mark.parametrize("name", CASES)
def test_the_result_is_that_of_a_cold_kernel(runs, name):
    warm, cold = runs["warm"][name], runs["cold"][name]
    assert (warm["status"], cold["status"]) == (CASES[name].status,) * 2, warm["reason"]
    assert warm["printed"] == cold["printed"]
    assert (warm["start"], cold["start"]) == (CASES[name].start, OWN)


def test_a_second_start_says_why_and_is_not_needed_in_the_next_run(runs, site):
    first = runs["warm"]["variable_in_a_cell"]["attempts"][0]
    assert first["requeued"].endswith("the import of lib_variable_in_a_cell depends on the variable MODE")
    for _ in range(2):
        assert run_in(runs["folder"], site, "variable_in_a_cell")["variable_in_a_cell"]["start"] == OWN


def test_a_preload_that_was_not_applied_is_a_warning(runs):
    assert "lib_thread, since its import starts threads" in runs["warm"]["thread"]["warnings"][0]


def test_what_a_hidden_import_read_is_in_the_footprint(runs):
    folder = runs["folder"] / ".nbharness/footprints"
    footprint = json.loads((folder / "other_variable.json").read_text())["footprint"]
    assert "MODE" in footprint["variables"]
    assert "lib_other_variable" in footprint["imports"]


def test_imports_are_found_with_no_configuration_and_reach_only_who_wants_them(tmp_path):
    site, project = tmp_path / "site-packages", tmp_path / "project"
    (site / "heavy").mkdir(parents=True)
    spin = "import time\nend = time.thread_time() + 0.25\nwhile time.thread_time() < end: pass"
    (site / "heavy/__init__.py").write_text(f"table = {{}}\ndef work():\n    import heavy.inner{MARK}")
    (site / "heavy/inner.py").write_text(spin + MARK)
    (site / "plugin.py").write_text(f"import heavy\nheavy.table['rocket'] = 1{MARK}")
    (site / "unseen.py").write_text(spin + MARK)
    notebooks = {
        **{f"{number}_inner": ("import heavy; heavy.work()", "heavy.inner") for number in range(1, 5)},
        **{f"5_helped_{letter}": ("import helper", "plugin") for letter in "ab"},
        "6_forgot": ("import heavy; heavy.table['rocket']", "heavy"),
        "6_too_soon": ("import heavy; heavy.table['rocket']\nimport plugin", "heavy"),
        **{f"7_unseen_{letter}": ("__import__('un' + 'seen')", "unseen") for letter in "ab"},
    }
    for name, (cell, module) in notebooks.items():
        write_notebook(project / f"{name}.ipynb", cell, TELL.replace("LIB", module))
    (project / "helper.py").write_text("import plugin")
    write_registry(project, {"notebooks": ["*.ipynb"]})

    first = run_in(project, site, "-j", 1)
    assert [name for name in first if first[name]["status"] != "passed"] == ["6_forgot", "6_too_soon"]
    assert [name for name in first if first[name]["start"] == WARM] == [
        *("2_inner", "3_inner", "4_inner", "5_helped_a", "5_helped_b")
    ]
    second = run_in(project, site, "-j", 1)
    assert [name for name in second if second[name]["start"] != WARM] == ["6_forgot", "6_too_soon"]


def test_what_only_pythonpath_finds_is_left_to_the_kernel_unless_it_is_preloaded(tmp_path):
    loose, project = tmp_path / "scripts", tmp_path / "project"
    loose.mkdir()
    libraries = {"settings": "", "asked": "", "weights": "import random\nvalue = random.random()"}
    for name, source in libraries.items():
        (loose / f"{name}.py").write_text(source + MARK)
        for letter in "abc":
            write_notebook(project / f"{name}_{letter}.ipynb", f"import {name}", TELL.replace("LIB", name))
    entries = [{"path": f"{name}_*.ipynb", "preload": [name] * (name != "settings")} for name in libraries]
    write_registry(project, {"notebooks": entries})

    results = run_in(project, loose, "-j", 1)
    assert [name for name in results if results[name]["start"] == WARM] == ["asked_a", "asked_b", "asked_c"]
    assert "takes random numbers" in results["weights_a"]["warnings"][0]
