"""A run with --keep-namespaces takes the place of what earlier ones kept, instead of waiting for its GPUs."""

from collections.abc import Callable, Sequence

from harness.cluster import namespaces, pods
from harness.cluster.context import LeaseContext
from harness.cluster.errors import ApiError
from harness.cluster.tenancy.inventory import take_inventory
from harness.cluster.tenancy.named import KEPT_FOR
from harness.model.plan import Notebook, Workload


def replace_kept(context: LeaseContext, notebooks: Sequence[Notebook], say: Callable[[str], None]) -> None:
    """Only what runs of this project, by this user on this machine, have left is deleted."""
    try:
        _replace_fresh(context, notebooks, say)
        for name in {notebook.workload.namespace.name for notebook in notebooks if notebook.workload}:
            if name:
                _replace_objects(context, name, say)
    except ApiError as error:
        context.warn(f"Could not delete what an earlier run kept: {error}. Run: nbharness cluster clean")


def _replace_fresh(context: LeaseContext, notebooks: Sequence[Notebook], say: Callable[[str], None]) -> None:
    api, project = context.api, namespaces.project_mark(context.root)
    names = {namespaces.notebook_mark(api, notebook.name) for notebook in notebooks}
    needed = max(_gpus(notebook.workload or Workload()) for notebook in notebooks)
    capacity = context.monitor.snapshot()
    holders = [
        pod for pod in capacity.other_pods if pod.node and pod.requests.get("gpus") and not pod.of_live_run
    ]
    offered = sum(node.allocatable.get("gpus", 0) for node in capacity.nodes)
    free = offered - sum(pod.requests["gpus"] for pod in holders)
    left = [
        (annotations.get(namespaces.NOTEBOOK, ""), namespace["metadata"]["name"])
        for namespace in namespaces.ours(api)
        if (annotations := namespace["metadata"].get("annotations") or {}).get(namespaces.PROJECT) == project
        and namespaces.is_of_dead_run(namespace, api.server_time())
        and not pods.is_leaving(namespace)
    ]
    for notebook, name in sorted(left, key=lambda pair: pair[0] not in names):
        held = sum(pod.requests["gpus"] for pod in holders if pod.name.startswith(f"{name}/"))
        if notebook in names or (held and max(free, 0) < needed <= offered):
            say(f"Deleting namespace {name}, which an earlier run kept for {notebook}")
            namespaces.delete(api, name, grace_seconds=1)
            free += held


def _gpus(workload: Workload) -> float:
    """A workload that states no size may be known to need one from history."""
    is_unsized = (workload.cpus, workload.memory, workload.gpus) == (None, None, None)
    return 1 if is_unsized else (workload.gpus or 0) * (workload.pods or 1)


def _replace_objects(context: LeaseContext, name: str, say: Callable[[str], None]) -> None:
    inventory, project = (
        take_inventory(context.api, name, context.ended),
        namespaces.project_mark(context.root),
    )
    kept = [
        top for top in inventory.tops() if (top.metadata.get("annotations") or {}).get(KEPT_FOR) == project
    ]
    for top in kept:
        say(f"Deleting {top} in namespace {name}, which an earlier run kept")
        top.delete(context.api, context.ended)
    for pod in inventory.pods_under(kept):
        pod.delete(context.api, context.ended, gracePeriodSeconds=1)
