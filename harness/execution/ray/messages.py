"""What the driver and the process that holds Ray tell each other. This module imports no Ray."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field

from harness.model.capacity import Resources


@dataclass(frozen=True)
class RaySettings:
    address: str | None  # None for an embedded Ray
    machine: Resources  # what an embedded Ray offers
    find_gpus: bool = False
    needs: frozenset[Resources] = frozenset()  # of the kernels
    folders: tuple[str, ...] = ()  # what other machines need, relative to the registry
    secret_variables: tuple[str, ...] = ()
    masked_values: tuple[str, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class RayMachines:
    present: dict[str, Resources]
    possible: tuple[Resources, ...] = ()  # what an autoscaler could add


@dataclass(frozen=True)
class Placement:
    machine: str
    gpu_ids: list[str]
    remote_node: str | None = None  # Ray's id, unless it is the driver's machine


def ray_environment(base: Mapping[str, str], settings: RaySettings) -> dict[str, str]:
    """Ray reads these at import. It gets no secret, so none can reach its logs."""
    env = {key: value for key, value in base.items() if key not in settings.secret_variables}
    env |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
    if settings.address:
        return env
    return {key: value for key, value in env.items() if not key.startswith("RAY_")} | {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this is what keeps it on loopback
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),  # else it writes one to ~/.ray
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        "RAY_enable_metrics_collection": "0",
        "RAY_memory_monitor_refresh_ms": "0",  # it could kill only our reservations, never a kernel
        "RAY_raylet_report_resources_period_milliseconds": "20",
    }
