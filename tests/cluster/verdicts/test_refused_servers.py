"""Servers whose pods are refused, under Kubernetes' real controllers."""

import pytest

from harness.cluster.verdicts import watchdog
from harness.model.plan import ClusterSpec
from harness.model.records import Status
from tests.cluster.real_pods import ON_REAL_PODS
from tests.cluster.support import Run, server
from tests.support import wait_until

pytestmark = ON_REAL_PODS
NO_ACCOUNT = 'serviceaccount "absent" not found'


@pytest.fixture(scope="module")
def run(kubeconfig, tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("servers"), ClusterSpec(kubeconfig=kubeconfig))
    yield run.start()
    run.cluster.close(0.3)


@pytest.mark.parametrize(
    ("kind", "quota", "cause"),
    [
        ("Deployment", "pods", "exceeded quota: none"),
        ("Deployment", "count/replicasets.apps", "exceeded quota: none"),
        *((kind, None, NO_ACCOUNT) for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")),
    ],
)
def test_it_fails_with_the_clusters_cause(run, api, monkeypatch, kind, quota, cause):
    monkeypatch.setattr(watchdog, "DEFAULT_STUCK_SECONDS", 0.3)  # a stated one would cover more
    lease = run.open(f"{kind} {quota}", must_complete=None)
    core, apps = (f"{group}/v1/namespaces/{lease.namespace}" for group in ("/api", "/apis/apps"))
    if quota:
        limit = {"metadata": {"name": "none"}, "spec": {"hard": {quota: "0"}}}
        api.call("POST", f"{core}/resourcequotas", limit)
        wait_until(lambda: api.get(f"{core}/resourcequotas/none")["status"].get("used"))
    account = "default" if quota else "absent"
    api.call("POST", path := f"{apps}/{kind.lower()}s", server(kind=kind, serviceAccountName=account))
    is_in_events = kind in ("StatefulSet", "DaemonSet")
    wait_until(lambda: cause.split()[-1] in str(api.items(f"{core}/events" if is_in_events else path)))
    verdict = run.verdict(lease)
    assert verdict.status is Status.FAILED
    assert verdict.reason.startswith(f"{kind} web got no pod in 0.3s: ") and cause in verdict.reason
