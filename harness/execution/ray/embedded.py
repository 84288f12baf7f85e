"""Starts a private Ray: on loopback alone, with its token, and contacting nothing. Otherwise it refuses."""

import contextlib
import logging
import os
import re
import sys
import time
from pathlib import Path

import psutil
import ray

from harness import threads
from harness.errors import InfrastructureError
from harness.execution.kernel.standalone import process_tree
from harness.execution.ray.messages import RaySettings
from harness.execution.ray.offline.sitecustomize import is_loopback
from harness.execution.ray.trimming import trim
from harness.limits import MIB

log = logging.getLogger(__name__)

OLDEST_RAY = (2, 52)  # the first with tokens
RECHECK_SECONDS = (1, 2, 4, 8, 16)  # the parts that a patch did not leave out come up late


def start_embedded(settings: RaySettings, folder: Path, logs: Path) -> None:
    """Call it on the main thread: Ray's processes die with the thread that started them."""
    if risk := _risk_before_start():
        raise _refusal(risk)
    for part in ("gcs_server", "raylet"):
        (logs / f"ray-{os.getpid()}-{part}.log").symlink_to(folder / f"session_latest/logs/{part}.err")
    trim()
    ray.init(
        address="local",
        num_cpus=int(settings.machine.cpus),
        num_gpus=int(settings.machine.gpus),
        include_dashboard=False,
        log_to_driver=False,
        object_store_memory=80 * MIB,
        _memory=int(settings.machine.memory),
        _temp_dir=str(folder),
    )
    if risk := _open_socket():
        process_tree.kill_descendants()
        raise _refusal(risk)
    threads.start("loopback check", _keep_checking)


def _refusal(risk: str) -> InfrastructureError:
    return InfrastructureError(
        f"Ray {ray.__version__} is not used, since {risk}. "
        "Install another version of Ray, or use --ray-address, or --jobs 1, which needs no Ray without GPUs"
    )


def _risk_before_start() -> str:
    if tuple(map(int, re.findall(r"\d+", ray.__version__)[:2])) < OLDEST_RAY:
        return "versions before {}.{} have no token, so any user of this machine could use them".format(
            *OLDEST_RAY
        )
    if not hasattr(sys.modules.get("sitecustomize"), "refuse_other_hosts"):
        return "this Python ignores PYTHONPATH, through which Ray is kept from contacting other hosts"
    try:
        address = ray.util.get_node_ip_address()
    except OSError:  # it looked for a route outwards
        address = "a public address"
    return "" if is_loopback(address) else f"it would listen on {address}, and not on loopback alone"


def _open_socket() -> str:
    """Ray's native code is beyond the audit hook, so its sockets are looked at."""
    for pid in (os.getpid(), *process_tree.descendants(os.getpid())):
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            for socket in process.net_connections("tcp"):
                end = socket.laddr if socket.status == psutil.CONN_LISTEN else socket.raddr
                if end and not is_loopback(end.ip):
                    return f"its {process.name()} opened a socket for {end.ip}, which is not loopback"
    return ""


def _keep_checking() -> None:
    for seconds in RECHECK_SECONDS:
        time.sleep(seconds)
        if risk := _open_socket():
            print(_refusal(risk), file=sys.stderr, flush=True)
            process_tree.end_descendants()
            os._exit(1)
