"""Objects and a small stand-in for the runner, as the cluster tests need them."""

import json
import os
import secrets
import shutil
import subprocess
import threading
import time

import pytest

from harness.cluster.shared import ClusterUnavailable, SharedCluster
from harness.masking.masker import Masker
from harness.model.capacity import ClusterCapacity
from harness.model.events import Attempt, RunWarned, Status
from harness.model.plan import Notebook, Workload
from tests.support import wait_until

IMAGE = os.environ.get("NBHARNESS_TEST_IMAGE", "busybox")
GPU = "nvidia.com/gpu"
ON_CONTROL_PLANE = [pytest.mark.slow, pytest.mark.xdist_group("control-plane")]


def skip_without_kind(alternative=""):
    if (
        not shutil.which("kind")
        or subprocess.run(["kind", "get", "clusters"], capture_output=True).returncode
    ):
        pytest.skip(f"needs running pods: {alternative}install kind and start a container engine")


def kind_settings(**settings):
    """An image named by NBHARNESS_TEST_IMAGE is loaded from the engine; the default one is pulled."""
    node_image = os.environ.get("NBHARNESS_TEST_NODE_IMAGE")
    return {
        "name": f"nbharness-test-{secrets.token_hex(3)}",
        "images": (IMAGE,) if "NBHARNESS_TEST_IMAGE" in os.environ else (),
        **({"node_image": node_image} if node_image else {}),
        **settings,
    }


def container(script="true", name="main", requests=None, **fields):
    limits = {key: value for key, value in (requests or {}).items() if "/" in key}
    return {
        "name": name,
        "image": IMAGE,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sh", "-c", script],
        "resources": {"requests": requests or {}, "limits": limits},
    } | fields


def pod(name, *containers, **spec):
    spec = {"restartPolicy": "Never", "containers": list(containers) or [container()]} | spec
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def job(name, *containers, **spec):
    spec = {"backoffLimit": 0, "template": {"spec": pod(name, *containers)["spec"]}} | spec
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def crd(group, kind, scope="Namespaced", version="v1", has_status=True, short_names=()):
    plural = f"{kind.lower()}s"
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "subresources": {"status": {}} if has_status else {},
    }
    names = {"kind": kind, "plural": plural, "shortNames": list(short_names)}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {"group": group, "scope": scope, "names": names, "versions": [served]},
    }


def install_crd(plane, definition):
    plane.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    spec = definition["spec"]

    def is_served():
        listed = plane.call("GET", f"/apis/{spec['group']}/{spec['versions'][0]['name']}") or {}
        return spec["names"]["plural"] in [resource["name"] for resource in listed.get("resources", [])]

    wait_until(is_served)


class Run:
    """Drives a SharedCluster as the runner does, and keeps what it was told, in order."""

    def __init__(self, folder, spec, keep_cluster=False, secret_values=()):
        self.output, self.scratch = folder / "output", folder / f"scratch-{secrets.token_hex(4)}"
        self.scratch.mkdir(0o700)
        self.notices = []
        self.masker = Masker(secret_values)
        self.stopped = threading.Event()
        self.cluster = SharedCluster(
            spec,
            root=folder,
            run_id=secrets.token_hex(6),
            scratch=self.scratch,
            output=self.output,
            keep_cluster=keep_cluster,
            masker=self.masker,
            notify=self.notices.append,
        )

    def start(self):
        self.cluster.start()
        wait_until(lambda: self.told(ClusterCapacity | ClusterUnavailable), 400)
        return self

    def told(self, kind):
        return [notice for notice in self.notices if isinstance(notice, kind)]

    @property
    def capacity(self):
        return self.told(ClusterCapacity)[-1]

    @property
    def warnings(self):
        return [notice.message for notice in self.told(RunWarned)]

    def lease(self, name="nb", **workload):
        notebook = Notebook(name, f"{name}.ipynb", workload=Workload(**workload))
        return self.cluster.lease(notebook, 1, lambda: self.notices.append(f"pods gone: {name}"))

    def open(self, name="nb", **workload):
        lease = self.lease(name, **workload)
        lease.open(self.stopped)
        return lease

    def verdict(self, lease, seconds=30):
        return lease.await_completion(time.time() + seconds, self.stopped)

    def diagnose(self, lease, status=Status.FAILED, reason="cell 1: Oops", env=None, **fields):
        attempt = Attempt(1, time.time(), status, reason, **fields)
        lease.diagnose(attempt, self.output / lease.namespace, env or {}, self.stopped)
        return attempt, json.loads((self.output / attempt.diagnostics).read_text())
