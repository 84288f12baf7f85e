"""Starts a private Ray on loopback. All use of Ray's private names for that is here."""

import contextlib
import inspect
import os
import sys
from pathlib import Path
from typing import Any

import ray
from ray import _raylet
from ray._private import node, services, utils

from harness import threads
from harness.execution.kernel.standalone import process_tree
from harness.execution.ray.messages import RaySettings
from harness.limits import MIB

AGENT_PORTS = (
    "METRICS_AGENT_PORT_NAME",
    "METRICS_EXPORT_PORT_NAME",
    "DASHBOARD_AGENT_LISTEN_PORT_NAME",
    "RUNTIME_ENV_AGENT_PORT_NAME",
)
NOT_LISTENING = -1


def _replace(owner: object, name: str, stand_in: object) -> None:
    getattr(owner, name)  # a Ray without this name is to fail here, not to start in full
    setattr(owner, name, stand_in)


def _trim() -> None:
    """Start the control store and the raylet alone.

    The dashboard asks cloud metadata addresses even when it is switched off. The raylet's two
    agents take seconds to start, outlive a killed driver, and serve nothing that we use.
    """
    for starter in ("start_api_server", "start_monitor", "start_log_monitor"):
        _replace(node.Node, starter, lambda *_, **__: None)
    _replace(utils, "get_dashboard_dependency_error", ImportError)
    # The raylet ends with its agents, so each is a shell that waits on the raylet's pipe.
    _replace(
        services, "_build_python_executable_command_memory_profileable", lambda *_: ["sh", "-c", "read _"]
    )
    start_raylet = services.start_raylet

    def start_raylet_without_agents(*arguments: Any, **keywords: Any) -> Any:
        given = inspect.signature(start_raylet).bind(*arguments, **keywords).arguments
        core: Any = _raylet
        for port in AGENT_PORTS:  # the raylet waits to be told these
            core.persist_port(given["session_dir"], given["node_id"], getattr(core, port), NOT_LISTENING)
        return start_raylet(*arguments, **keywords)

    _replace(services, "start_raylet", start_raylet_without_agents)


def start_embedded(settings: RaySettings, folder: Path) -> None:
    """Call it on the main thread: Ray's processes die with the thread that started them."""
    _trim()
    _end_with_each_part()
    ray.init(
        address="local",
        num_cpus=int(settings.machine.cpus),
        num_gpus=None if settings.find_gpus else int(settings.machine.gpus),
        include_dashboard=False,
        log_to_driver=False,
        object_store_memory=80 * MIB,
        _memory=int(settings.machine.memory),
        _temp_dir=str(folder),
    )


def _end_with_each_part() -> None:
    """Ray itself would take up to a minute to give up on a part that died."""
    start_process = services.start_ray_process

    def watch(pid: int, part: str) -> None:
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, 0)
        print(f"its {part} died", file=sys.stderr, flush=True)
        process_tree.end_descendants()
        os._exit(1)

    def start_watched(command: list[str], process_type: str, *arguments: Any, **keywords: Any) -> Any:
        started = start_process(command, process_type, *arguments, **keywords)
        threads.start(process_type, lambda: watch(started.process.pid, process_type))
        return started

    _replace(services, "start_ray_process", start_watched)
