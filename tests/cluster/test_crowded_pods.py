"""`workload: true` is safe on the first run, with real pods that want the same GPUs."""

import pytest

from tests.cluster.notebooks import PRELUDE
from tests.cluster.real_pods import ON_REAL_PODS, gpus_of
from tests.cluster.support import GPU, container, pod
from tests.crowds import outcomes, suite
from tests.support import nbharness

pytestmark = ON_REAL_PODS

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


def test_workloads_of_unknown_size_that_fight_over_gpus_all_pass(api, kubeconfig, tmp_path):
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
