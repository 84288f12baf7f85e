import os
from pathlib import Path

import pytest

from harness.cluster import shared
from harness.cluster.client.api import Api
from harness.cluster.client.kubeconfig import read_kubeconfig
from harness.masking.masker import Masker
from harness.model.plan import ClusterSpec, KindSpec
from tests.cluster.control_plane import Relay, control_plane, missing_programs
from tests.cluster.real_pods import gpus_of
from tests.cluster.support import GPU, Run, kind_settings, skip_without_kind
from tests.support import wait_until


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

    def start(kubeconfig=plane.kubeconfig, secret_values=(), replaces_kept=(), **spec):
        spec = ClusterSpec(kubeconfig=kubeconfig, **spec)
        runs.append(Run(tmp_path, spec, secret_values=secret_values, replaces_kept=replaces_kept))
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


@pytest.fixture(scope="session")
def kubeconfig(tmp_path_factory):
    """Of a cluster whose pods run: that of NBHARNESS_TEST_KUBECONFIG, else a new Kind cluster."""
    if named := os.environ.get("NBHARNESS_TEST_KUBECONFIG"):
        yield Path(named).absolute()
        return
    skip_without_kind("set NBHARNESS_TEST_KUBECONFIG, or ")
    folder = tmp_path_factory.mktemp("kind")
    run = Run(folder, ClusterSpec(kind=KindSpec(**kind_settings())))
    try:
        (folder / "kubeconfig").write_text(run.start().open().kubeconfig)
        yield folder / "kubeconfig"
    finally:
        run.cluster.close(None)


@pytest.fixture(scope="session")
def api(kubeconfig, tmp_path_factory):
    api = Api(read_kubeconfig(kubeconfig, None), tmp_path_factory.mktemp("keys"), Masker())
    if "NBHARNESS_TEST_KUBECONFIG" not in os.environ:  # the scheduler needs only the number
        node = api.items("/api/v1/nodes")[0]["metadata"]["name"]
        headers = {"Content-Type": "application/merge-patch+json"}
        api.call(
            "PATCH", f"/api/v1/nodes/{node}/status", {"status": {"capacity": {GPU: "2"}}}, headers=headers
        )
        wait_until(lambda: gpus_of(api))
    return api
