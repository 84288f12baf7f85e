"""For tests with pods that really run. The fixtures `kubeconfig` and `api` give their cluster."""

import json

import pytest

from harness.cluster import namespaces
from harness.cluster.monitor import usable_node
from tests.cluster.control_plane import path_with_tools
from tests.support import nbharness, stored_results, write_registry

ON_REAL_PODS = [pytest.mark.slow, pytest.mark.xdist_group("real-pods")]
SECRET = "correct-horse-battery"


def gpus_of(api):
    return max(
        node.allocatable.get("gpus", 0) for node in map(usable_node, api.items("/api/v1/nodes")) if node
    )


def names_of_ours(api):
    return {namespace["metadata"]["name"] for namespace in namespaces.ours(api)}


class Finished:
    def __init__(self, folder, kubeconfig, registry, *flags):
        write_registry(folder, {"defaults": {"timeout": "150s", "cpus": 0.05}} | registry)
        env = {"PATH": path_with_tools(), "TOKEN": SECRET}
        self.done = nbharness(folder, "run", "--kubeconfig", kubeconfig, *flags, env=env, timeout=600)
        self.output = folder / "reports"
        assert (self.output / "results.json").exists(), self.done.stderr
        self.results = stored_results(self.output)
        self.namespaces = {a["namespace"] for result in self.results.values() for a in result["attempts"]}

    def diagnostics(self, name):
        return json.loads((self.output / self.results[name]["attempts"][-1]["diagnostics"]).read_text())
