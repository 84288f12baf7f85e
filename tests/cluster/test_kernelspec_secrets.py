"""With a workload, an attempt's files are kept by another process than the one that chose its kernel."""

import json
import sys

from tests.cluster.support import ON_CONTROL_PLANE
from tests.support import nbharness, write_notebook, write_registry

pytestmark = ON_CONTROL_PLANE


def test_a_kernelspecs_secret_is_masked_in_the_kept_files(plane, tmp_path):
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {"argv": argv, "language": "python", "env": {"SPEC_TOKEN": "only-the-sp3c-has-it"}}
    (tmp_path / "kernels/own").mkdir(parents=True)
    (tmp_path / "kernels/own/kernel.json").write_text(json.dumps(spec))
    write_notebook(tmp_path / "a.ipynb", "!printenv SPEC_TOKEN > $NBHARNESS_OUTPUT_DIR/token.txt")
    write_registry(tmp_path, {"notebooks": [{"path": "a.ipynb", "kernel": "own", "workload": True}]})
    nbharness(tmp_path, "run", "--kubeconfig", plane.kubeconfig, env={"JUPYTER_PATH": str(tmp_path)})
    (kept,) = tmp_path.glob("reports/**/token.txt")
    assert kept.read_text() == "***\n"
