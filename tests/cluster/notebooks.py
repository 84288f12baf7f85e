"""Cells for notebooks that use a cluster as users' do, knowing nothing of nbharness."""

from tests.support import write_notebook

PRELUDE = """
import time
from kubernetes import client, config

config.load_kube_config()
namespace = config.list_kube_config_contexts()[1]["context"]["namespace"]
core, batch = client.CoreV1Api(), client.BatchV1Api()

def submit(item):
    create = {"Pod": core.create_namespaced_pod, "Job": batch.create_namespaced_job}[item["kind"]]
    create(namespace, item)

def await_pod(is_there):
    while not (found := [pod for pod in core.list_namespaced_pod(namespace).items if is_there(pod)]):
        time.sleep(0.3)
    return found[0].metadata.name

def await_phase(phase):
    return await_pod(lambda pod: pod.status.phase == phase)

def await_status(text):
    return await_pod(lambda pod: text in str(pod.status))

def log_of(name):
    return core.read_namespaced_pod_log(name, namespace, _preload_content=False).data.decode()
"""


def submitting(folder, name, item, *cells, **entry):
    """Write a notebook that submits the item and then runs the cells; return its registry entry."""
    write_notebook(folder / f"{name}.ipynb", PRELUDE, f"submit({item!r})", *cells)
    return {"path": f"{name}.ipynb", "workload": {"cpus": "10m"}} | entry
