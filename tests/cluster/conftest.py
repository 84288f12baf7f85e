import pytest

from harness.cluster import shared
from harness.model.plan import ClusterSpec
from tests.cluster.control_plane import Relay, control_plane, missing_programs
from tests.cluster.support import GPU, Run


@pytest.fixture(autouse=True)
def outside_a_pod(monkeypatch, tmp_path):
    monkeypatch.setattr(shared, "INSIDE_A_POD", tmp_path / "service-account")


@pytest.fixture(scope="session")
def plane():
    if missing := missing_programs():
        pytest.skip(f"needs {', '.join(missing)}; `make test` installs them where micromamba or conda exists")
    with control_plane() as plane:
        size = {"cpu": "4", "memory": "8Gi"}
        plane.add_node("cpu", size | {"example.com/fpga": "1"})
        plane.add_node(
            "gpu", size | {GPU: "2"}, taints=[{"key": GPU, "value": "yes", "effect": "NoSchedule"}]
        )
        plane.add_node("cordoned", size, unschedulable=True)
        plane.add_node("reserved", size, taints=[{"key": "team", "effect": "NoSchedule"}])
        plane.add_node("down", size, ready=False, taints=[{"key": "down", "effect": "NoExecute"}])
        yield plane


@pytest.fixture
def start_run(plane, tmp_path):
    """Each run is closed as if interrupted, so that no test waits for its namespaces to go."""
    runs = []

    def start(kubeconfig=plane.kubeconfig, secret_values=(), **spec):
        runs.append(Run(tmp_path, ClusterSpec(kubeconfig=kubeconfig, **spec), secret_values=secret_values))
        return runs[-1].start()

    yield start
    for run in runs:
        run.cluster.close(0.3)


@pytest.fixture
def run(start_run):
    return start_run()


@pytest.fixture
def relay(plane, tmp_path):
    with Relay(plane.port) as relay:
        relay.kubeconfig = plane.write_kubeconfig(tmp_path / "relayed", port=relay.port)
        yield relay
