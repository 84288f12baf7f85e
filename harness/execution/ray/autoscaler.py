"""Whether a cluster's autoscaler would add a node for a kernel that fits none of the present ones."""

import time
from collections.abc import Collection
from typing import Any

import ray
from ray.core.generated import autoscaler_pb2
from ray.util import placement_group, remove_placement_group

from harness.execution.ray.groups import bundle_of
from harness.model.capacity import Resources

NOTICED_SECONDS = 2.0  # by then an order is in the state that the autoscaler reads
ANSWER_SECONDS = 20.0  # it looks every 5 s


def obtainable(needs: Collection[Resources]) -> tuple[Resources, ...]:
    """Ray does not publish an autoscaler's node types, so each size is ordered, to see if it is refused."""
    if not needs or not _report():
        return ()
    orders = {need: placement_group([bundle_of(need)]) for need in needs}
    time.sleep(NOTICED_SECONDS)
    before, deadline = _report(), time.monotonic() + ANSWER_SECONDS
    while (report := _report()) == before and time.monotonic() < deadline:
        time.sleep(0.25)
    refused = " ".join(order.details for order in report.infeasible_gang_resource_requests) if report else ""
    for order in orders.values():
        remove_placement_group(order)
    return tuple(need for need, order in orders.items() if order.id.hex() not in refused)


def _report() -> Any:
    """The last one of a version 2 autoscaler. None without one, or through ray://."""
    store = getattr(ray._private.worker.global_worker, "gcs_client", None)
    if store is None:
        return None
    reply = vars(autoscaler_pb2)["GetClusterStatusReply"].FromString(store.get_cluster_status(timeout_s=10))
    return reply.autoscaling_state if reply.autoscaling_state.autoscaler_state_version else None
