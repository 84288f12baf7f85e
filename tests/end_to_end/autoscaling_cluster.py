"""Ray's real autoscaler, which adds nodes on this machine. Run as a program, in a private network.

It starts with a head of 1 CPU, may add a node of 4, and runs the registry of the folder that it is given.
"""

import json
import os
import sys
from pathlib import Path

from tests.end_to_end.two_nodes import ADDRESS, private_cluster, start_node
from tests.support import nbharness, wait_until

HEAD_ID = "f" * 51 + "00000"  # the one that Ray's provider of local nodes expects
PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
CONFIG = {
    "cluster_name": "local",
    "max_workers": 1,
    "provider": {
        "type": "external",
        "module": PROVIDER,
        "head_node_id": HEAD_ID,
        **dict.fromkeys(("launch_multiple", "disable_node_updaters", "disable_launch_config_check"), True),
    },
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 1}, "node_config": {}, "max_workers": 0},
        "large": {"resources": {"CPU": 4}, "node_config": {}, "max_workers": 1},
    },
    "head_node_type": "ray.head.default",
    "auth": {},
    "file_mounts": {},
    "cluster_synced_files": [],
    "docker": {},
    **{f"{step}_commands": [] for step in ("initialization", "setup", "head_setup", "worker_setup")},
    **{f"{role}_start_ray_commands": [] for role in ("head", "worker")},
}


def main(folder):
    config = folder / "autoscaling.yaml"
    config.write_text(json.dumps(CONFIG))
    with private_cluster() as temp:
        os.environ |= {
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
            "RAY_FAKE_CLUSTER": "1",
            "RAY_enable_autoscaler_v2": "1",
            "RAY_CLOUD_INSTANCE_ID": HEAD_ID,
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID,
        }
        start_node(
            "head", "--head", "--port=6379", "--include-dashboard=false", f"--autoscaling-config={config}"
        )
        log = temp / "ray/session_latest/logs/monitor.log"
        wait_until(lambda: log.exists() and "RAY_RUNNING" in log.read_text(), 30)
        print(nbharness(folder, "run", "--ray-address", ADDRESS).stdout)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
