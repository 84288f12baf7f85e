"""The switch that runs the end-to-end tests of execution with their kernels in pods. See CONTRIBUTING.md.

The tests need bash and many packages. So the pods mount this machine's programs, read-only, from their node.
They run as a user whom the image does not know, under a read-only root.
"""

import json
import os
import sys

import pytest
from ruamel.yaml import YAML

# Where the cluster's node has this machine's root: "/" if it is this machine.
ON_THE_NODE = os.environ.get("NBHARNESS_TEST_IN_PODS")
LENT = ("/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", sys.base_prefix, sys.prefix)


def on_host_only(why):
    return pytest.mark.skipif(bool(ON_THE_NODE), reason=f"NBHARNESS_TEST_IN_PODS is set, and {why}")


def placing_kernels(folder, env=None):
    """Return the flags for a run of the folder's registry, which is changed if the switch is on."""
    if not ON_THE_NODE:
        return []
    (folder / ".kernel-pod.json").write_text(json.dumps(_template(env or {})))
    registry = folder / "notebooks.yaml"
    text = registry.read_text()
    is_json = text.startswith('{"')
    content = json.loads(text) if is_json else YAML(typ="safe", pure=True).load(text)
    pod = {"pod": {"template": ".kernel-pod.json"}, "python": sys.executable}
    content["defaults"] = pod | content.get("defaults", {})
    if is_json:
        registry.write_text(json.dumps(content))
    else:
        YAML(typ="safe", pure=True).dump(content, registry)
    return ["--kubeconfig", os.environ["NBHARNESS_TEST_KUBECONFIG"]]


def _template(env):
    named = [value for value in env.values() if os.path.isabs(value) and os.path.isdir(value)]
    for folder in named:
        os.chmod(folder, 0o755)
    lent = dict(enumerate(dict.fromkeys(filter(os.path.exists, [*LENT, *named]))))
    variables = {"PATH": f"{sys.prefix}/bin:/usr/bin:/bin", "LANG": "C.UTF-8", **env}
    container = {
        "image": os.environ.get("NBHARNESS_TEST_IMAGE", "busybox"),
        "imagePullPolicy": "IfNotPresent",
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "resources": {"requests": {"cpu": "400m", "memory": "64Mi"}},
        "securityContext": {"runAsUser": 4321, "readOnlyRootFilesystem": True},
        "volumeMounts": [{"name": f"v{n}", "mountPath": path, "readOnly": True} for n, path in lent.items()],
    }
    volumes = [
        {"name": f"v{n}", "hostPath": {"path": ON_THE_NODE.rstrip("/") + os.path.realpath(path)}}
        for n, path in lent.items()
    ]
    return {"kind": "Pod", "spec": {"containers": [container], "volumes": volumes}}
