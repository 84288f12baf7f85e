"""Objects and a small stand-in for the runner, as the cluster tests need them."""

import json
import os
import secrets
import shutil
import subprocess
import threading
import time
from types import SimpleNamespace

import pytest

from harness.cluster.shared import SharedCluster
from harness.masking.masker import Masker
from harness.model.capacity import ClusterCapacity
from harness.model.events import RunWarned
from harness.model.plan import MustComplete, Notebook, Workload
from harness.model.records import Status
from harness.model.verdict import ClusterLost, Verdict, combine
from tests.support import wait_until

IMAGE = os.environ.get("NBHARNESS_TEST_IMAGE", "busybox")
KERNEL_IMAGE = os.environ.get("NBHARNESS_TEST_KERNEL_IMAGE", "jupyter/base-notebook")  # Python and ipykernel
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


def server(worker=None, kind="Deployment", **pod_spec):
    pod_spec["containers"] = [worker or container()]
    template = {"metadata": {"labels": {"app": "web"}}, "spec": pod_spec}
    spec = {"selector": {"matchLabels": {"app": "web"}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "web"}, "spec": spec}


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

    def __init__(self, folder, spec, keep_cluster=False, secret_values=(), **options):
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
            **options,
        )

    def start(self):
        self.cluster.start()
        wait_until(lambda: self.told(ClusterCapacity | ClusterLost), 400)
        return self

    def told(self, kind):
        return [notice for notice in self.notices if isinstance(notice, kind)]

    @property
    def capacity(self):
        return self.told(ClusterCapacity)[-1]

    @property
    def warnings(self):
        return [notice.message for notice in self.told(RunWarned)]

    def lease(self, name="nb", must_complete=(), **workload):
        """Unlike in a registry, `must_complete` covers nothing unless it is given. None leaves it out."""
        wanted = must_complete and tuple(
            MustComplete(one) if isinstance(one, str) else one for one in must_complete
        )
        notebook = Notebook(name, f"{name}.ipynb", workload=Workload(must_complete=wanted, **workload))
        return self.cluster.lease(notebook, 1, lambda: self.notices.append(f"pods gone: {name}"), Owner())

    def open(self, name="nb", **workload):
        lease = self.lease(name, **workload)
        lease.open(self.stopped)
        return lease

    def verdict(self, lease, seconds=30):
        lease._owner.deadline = time.monotonic() + seconds
        return lease.await_completion(self.output / lease.namespace, self.stopped)

    def diagnose(self, lease, status=Status.FAILED, reason="cell 1: Oops", env=None, **fields):
        so_far = Verdict(status, reason, **fields)
        added = lease.diagnose(so_far, self.output / lease.namespace, env or {}, self.stopped)
        attempt = SimpleNamespace(**vars(combine([so_far, added.verdict])), **vars(added.findings))
        return attempt, json.loads((self.output / attempt.diagnostics).read_text())


def told(lease, kind):
    """The events of that kind which a lease has given to its attempt."""
    return [event for event in lease._owner.events if isinstance(event, kind)]


def ending(lease):
    return lease._owner.ending


class Owner:
    """Stands for a lease's attempt."""

    def __init__(self):
        self.deadline, self.is_crowded_out = float("inf"), False
        self.endings, self.events, self.waits = [], [], 0
        self.end, self.publish = self.endings.append, self.events.append

    def keep_waiting(self):
        self.waits += 1

    @property
    def ending(self):
        timeouts = [Verdict(Status.TIMEOUT)] if time.monotonic() > self.deadline else []
        return next(iter([*self.endings, *timeouts]), None)
