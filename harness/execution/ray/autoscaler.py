"""Whether a cluster's autoscaler would add a node for a kernel that fits none of the present ones."""

import logging
import pkgutil
import time
from collections.abc import Collection
from typing import Any

from ray.util import placement_group, remove_placement_group

from harness.execution.ray.groups import bundle_of
from harness.model.capacity import Resources

log = logging.getLogger(__name__)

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
    """The last one of a version 2 autoscaler. None without one, through ray://, or in a Ray that hides it."""
    try:
        store = pkgutil.resolve_name("ray._private.worker:global_worker.gcs_client")
        status = pkgutil.resolve_name("ray.core.generated.autoscaler_pb2:GetClusterStatusReply")
        state = status.FromString(store.get_cluster_status(timeout_s=10)).autoscaling_state
    except (ImportError, AttributeError) as error:
        log.info("the autoscaler cannot be asked, so only the present nodes count: %r", error)
        return None
    return state if state.autoscaler_state_version else None
