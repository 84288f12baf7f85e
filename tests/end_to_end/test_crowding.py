"""Notebooks that pass alone pass together, on their first run and with no sizes stated.

They meet through files, not by the clock, so that they crowd each other however slow the machine is.
"""

import subprocess

import pytest

from harness.limits import MIB
from tests.cgroups import memory_limit
from tests.cluster.notebooks import PRELUDE
from tests.cluster.support import GPU, container, pod
from tests.cluster.test_real_pods import api, gpus_of, kubeconfig  # noqa: F401
from tests.support import (
    NBHARNESS,
    code,
    nbharness,
    plain_environment,
    stored_results,
    write_notebook,
    write_registry,
)

pytestmark = pytest.mark.slow

MEETING = """
import os, pathlib, time

def arrive(place):
    pathlib.Path(f"{place}.{os.environ['NBHARNESS_NAME']}.{os.getpid()}").touch()

def pids_at(place):
    return [path.suffix[1:] for path in pathlib.Path().glob(f"{place}.*.*")]

def meet(place, count, unless=lambda: False):
    arrive(place)
    while len(pids_at(place)) < count and not unless():
        time.sleep(0.05)

def one_has_gone():
    return not all(os.path.exists(f"/proc/{pid}") for pid in pids_at("start"))
"""


def suite(folder, **notebooks):
    """Each notebook is its entry's keys and its cells."""
    for name, (_, *cells) in notebooks.items():
        write_notebook(folder / f"{name}.ipynb", MEETING, *cells)
    entries = [{"path": f"{name}.ipynb"} | keys for name, (keys, *_) in notebooks.items()]
    write_registry(folder, {"defaults": {"timeout": "200s"}, "notebooks": entries})


def outcomes(folder):
    """Each notebook's status, and why its attempts were queued again."""
    return {
        name: (result["status"], *filter(None, (attempt["requeued"] for attempt in result["attempts"])))
        for name, result in stored_results(folder / "reports").items()
    }


def test_a_smoke_run_does_not_size_the_real_one(tmp_path):
    suite(tmp_path, train=({}, code("smoke = False", "parameters"), "time.sleep(5 * smoke)"))

    def size(*arguments):
        table = nbharness(tmp_path, "run", "--dry-run", *arguments).stdout
        return next(line for line in table.splitlines() if " train " in line).partition(" train ")[2].strip()

    assert nbharness(tmp_path, "run", "-p", "smoke", "true").returncode == 0
    assert size("-p", "smoke", "true").startswith("0.")
    assert size() == "1 CPU"


def test_a_starved_timeout_is_run_again_and_a_hang_beside_it_is_not(tmp_path):
    pin = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    wait_in_short_cells = ["arrive('start')", *["time.sleep(len(pids_at('start')) < 2)"] * 60]
    spin, hurried = "while not one_has_gone(): pass", {"cell_timeout": "4s"}
    suite(
        tmp_path,
        starved=(hurried, pin, *wait_in_short_cells, spin),
        hog=({}, pin, "meet('start', 2)", spin),
        hung=(hurried, "time.sleep(200)"),
    )

    done = nbharness(tmp_path, "run", "-j", "3")

    found = outcomes(tmp_path)
    assert (found["hog"], found["hung"]) == (("passed",), ("timeout",)), done.stdout
    status, reason = found["starved"]
    assert status == "passed" and "for a CPU, beside" in reason and "hog" in reason


def test_two_hungry_notebooks_pass_in_a_cgroup_that_holds_one_and_then_take_turns(tmp_path):
    cells = {}, "meet('start', 2)", "data = b'x' * (800 << 20)", "meet('full', 2, one_has_gone)"
    suite(tmp_path, a=cells, b=cells)
    with memory_limit(1536 * MIB) as limited:
        if not limited:
            pytest.skip("needs the right to make a memory cgroup")

        def run(*arguments):
            command = [*limited, *NBHARNESS, "run", "-j", "2", *arguments]
            env = plain_environment()
            return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=400)

        done, forecast = run(), run("--dry-run").stdout
    assert done.returncode == 0, done.stdout
    reasons = [reason for _, *requeues in outcomes(tmp_path).values() for reason in requeues]
    assert reasons and all("killed for lack of memory" in reason for reason in reasons)
    assert "Kernels: 2 CPUs, 1.5Gi of memory" in forecast and "of memory, which holds" in forecast


# It gives up only on a pod that has no node, which a slow machine doesn't cause.
IMPATIENT = """
waited = 0
while not (found := core.read_namespaced_pod("train", namespace)).spec.node_name:
    waited += "Unschedulable" in str(found.status)
    if waited > 10:
        arrive("gave-up")
        raise TimeoutError("the job did not start")
    time.sleep(0.3)
while not pids_at("gave-up"):
    time.sleep(0.1)
"""


@pytest.mark.xdist_group("real-pods")
def test_workloads_of_unknown_size_that_fight_over_gpus_all_pass(api, kubeconfig, tmp_path):  # noqa: F811
    if gpus_of(api) != 2:
        pytest.skip("needs a node that advertises two GPUs")

    def submit(name, gpus):
        idle = container("trap exit TERM; sleep 300 & wait", requests={GPU: str(gpus)})
        return f"submit({pod(name, idle)!r})"

    greedy = {"workload": True}, PRELUDE, "meet('start', 2)", submit("train", 2), IMPATIENT
    unplaced = "core.list_namespaced_pod(namespace, field_selector='spec.nodeName=').items"
    placed = f"while {unplaced}: time.sleep(0.3)"
    gang = (
        {"workload": True, "depends_on": ["a", "b"]},
        *(PRELUDE, submit("node-0", 1), placed, "meet('half', 2)", submit("node-1", 1), placed),
    )
    suite(tmp_path, a=greedy, b=greedy, left=gang, right=gang)

    done = nbharness(tmp_path, "run", "--kubeconfig", kubeconfig, timeout=600)

    found = outcomes(tmp_path)
    assert [status for status, *_ in found.values()] == ["passed"] * 4, done.stdout
    waits = [reason for name in "ab" for reason in found[name][1:]]
    assert waits and all("its pods were kept waiting" in reason for reason in waits)
    [tangle] = [*found["left"][1:], *found["right"][1:]]
    assert "half placed" in tangle
