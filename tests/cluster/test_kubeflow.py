"""The real Kubeflow SDK, through `nbharness run`, against small CRDs. The test plays Trainer's controller."""

import threading

from tests.cluster.support import ON_CONTROL_PLANE, crd, install_crd
from tests.support import nbharness, stored_results, write_notebook, write_registry

pytestmark = ON_CONTROL_PLANE
GROUP, VERSION = "trainer.kubeflow.org", "v1alpha1"
API = f"/apis/{GROUP}/{VERSION}"
NOTEBOOK = """
from kubeflow.trainer import CustomTrainerContainer, TrainerClient
from kubeflow.trainer.options import Name

trainer = CustomTrainerContainer(image={image!r})
TrainerClient().train(runtime="small", trainer=trainer, options=[Name({name!r})])
"""


def install_trainer(plane):
    install_crd(plane, crd(GROUP, "TrainJob", version=VERSION))
    install_crd(plane, crd(GROUP, "TrainingRuntime", version=VERSION, has_status=False))
    install_crd(plane, crd(GROUP, "ClusterTrainingRuntime", "Cluster", VERSION, has_status=False))
    template = {
        "metadata": {"labels": {f"{GROUP}/trainjob-ancestor-step": "trainer"}},
        "spec": {"template": {"spec": {"containers": [{"name": "node", "image": "none"}]}}},
    }
    runtime = {
        "apiVersion": f"{GROUP}/{VERSION}",
        "kind": "ClusterTrainingRuntime",
        "metadata": {"name": "small", "labels": {f"{GROUP}/framework": "jax"}},
        "spec": {
            "mlPolicy": {"numNodes": 1},
            "template": {"spec": {"replicatedJobs": [{"name": "node", "template": template}]}},
        },
    }
    plane.call("POST", f"{API}/clustertrainingruntimes", runtime)


def test_trainjobs_land_in_their_own_namespaces_and_a_failed_one_fails_must_complete(plane, tmp_path):
    install_trainer(plane)
    for name, job_name in [("good", "mnist"), ("bad", "mnist"), ("refused", "Not_A_Name")]:
        write_notebook(tmp_path / f"{name}.ipynb", NOTEBOOK.format(image=name, name=job_name))
    entry = {"path": "*.ipynb", "timeout": "2m", "workload": {"cpus": "100m", "must_complete": ["trainjobs"]}}
    write_registry(tmp_path, {"cluster": {"context": "test"}, "notebooks": [entry]})
    landed, finished = {}, threading.Event()

    def control():
        while len(jobs := plane.call("GET", f"{API}/trainjobs")["items"]) < 2:
            if finished.wait(0.2):
                return
        for job in jobs:
            image, namespace = job["spec"]["trainer"]["image"], job["metadata"]["namespace"]
            landed[image] = namespace
            condition = {
                "type": "Complete" if image == "good" else "Failed",
                "status": "True",
                "reason": "Told",
            }
            path = f"{API}/namespaces/{namespace}/trainjobs/mnist/status"
            plane.call("PATCH", path, {"status": {"conditions": [condition]}})

    threading.Thread(target=control, daemon=True).start()
    done = nbharness(tmp_path, "run", env={"KUBECONFIG": str(plane.kubeconfig)})
    finished.set()

    assert done.returncode == 1, done.stdout + done.stderr
    results = stored_results(tmp_path / "reports")
    assert [(results[name]["status"], results[name]["reason"]) for name in ("good", "bad")] == [
        ("passed", ""),
        ("failed", "TrainJob mnist failed: Told"),
    ]
    reason = results.pop("refused")["reason"]
    assert "Failed to create TrainJob" in reason and '"Not_A_Name" is invalid: metadata.name' in reason
    assert landed == {name: result["attempts"][0]["namespace"] for name, result in results.items()}
    assert landed["good"] != landed["bad"] and not set(landed.values()) & set(plane.our_namespaces())
