"""One run of notebooks whose kernels are in pods that really run."""

import pytest

from harness.model.footprint import read_footprint
from tests.cluster.kernel_pod.cells import API, LOCKED_DOWN, in_a_pod, kernels_objects, submits
from tests.cluster.real_pods import ON_REAL_PODS, SECRET, Finished
from tests.cluster.support import container, job
from tests.execution.packages.wheels import write_wheel
from tests.support import code

pytestmark = ON_REAL_PODS

GETS_ALL = """
import glob, helper
assert (helper.ANSWER, open("made-by-setup").read(), os.environ["MODE"], rate) == (42, "yes\\n", "ci", 0.5)
assert token == os.environ["TOKEN"] and "PYTHONPATH" not in os.environ and os.getuid() == 4321
assert not os.path.exists("holds-the-secret.txt") and out == os.environ["NBHARNESS_OUTPUT_DIR"]
assert "inline" in os.environ["MPLBACKEND"]
print("live", token)
pod = api("GET", own_pod)
assert token not in json.dumps(pod) and "MODE" not in json.dumps(pod)
assert pod["metadata"]["labels"]["team"] == "ml"
requests = pod["spec"]["containers"][0]["resources"]["requests"]
assert requests == {"cpu": "50m", "memory": "64Mi", "nvidia.com/gpu": "1"}
assert api("GET", "/api/v1/namespaces/default/pods") == 403
assert json.load(open(os.environ["KUBECONFIG"]))["contexts"][0]["context"]["namespace"] == namespace
rows = [row.split() for table in glob.glob("/proc/net/tcp*") for row in open(table)]
assert {row[1].partition(":")[0] for row in rows if row[3] == "0A"} <= {"0100007F"}
"""
WRITES = """
open(f"{out}/large.bin", "wb").write(bytes(range(256)) * 12000)
os.makedirs("plots/deep"); open("plots/deep/loss.txt", "w").write(token); open("other.txt", "w")
open(f"{out}/settings.txt", "w").write(os.environ["STORE_PASSWORD"])
os.symlink("/etc/passwd", "plots/leak.txt")
"""
READS = """
import os
assert open(os.environ["NBHARNESS_INPUT_DIR"] + "/whole/large.bin", "rb").read() == bytes(range(256)) * 12000
"""
RESTARTS = "import IPython; x = 1; IPython.Application.instance().kernel.do_shutdown(True)"
EVICTS = """
eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": socket.gethostname()}}
if is_first:
    api("POST", own_pod + "/eviction", eviction)
    time.sleep(600)
"""
PODS_OWN = [
    {"name": "STORE_PASSWORD", "value": "only-the-p0d-has-it"},
    {"name": "MPLBACKEND", "value": "Agg"},
]
FOR_EVER = "import time; pause = 600; time.sleep(pause)"


@pytest.fixture(scope="module")
def run(api, kubeconfig, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    (folder / "helper.py").write_text("ANSWER = 42\n")
    (folder / "holds-the-secret.txt").write_text(SECRET)
    for name in ("required", "wanted"):
        write_wheel(folder / "wheels", name, "1.0")
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "wheels"}
    parameters = {"rate": 0.5, "token": {"from_env": "TOKEN"}, "out": {"from_env": "NBHARNESS_OUTPUT_DIR"}}
    entries = [
        in_a_pod(
            folder,
            "installs",
            "%pip install wanted",
            "import required, wanted",
            "!pip install absent | tail -n 1",
            container=LOCKED_DOWN,
            requirements=["required"],
            env=offline,
        ),
        in_a_pod(folder, "submits", API, submits(job("train", container("exit 3")))),
        in_a_pod(folder, "evicted", API, EVICTS),
        in_a_pod(folder, "deleted", API, "api('DELETE', own_pod); time.sleep(600)"),
        in_a_pod(
            folder, "hoards", "hoard = b'x' * 2**30", container={"resources": {"limits": {"memory": "200Mi"}}}
        ),
        in_a_pod(folder, "bad-image", "pass", pod={"image": "localhost/absent:1"}),
        in_a_pod(folder, "no-python", "pass", python="python9"),
        in_a_pod(folder, "no-ipykernel", "pass", env={"PYTHONPATH": "hides"}),
        in_a_pod(folder, "no-account", "pass", pod={"service_account": "absent"}),
        in_a_pod(folder, "too-large", "pass", gpus=9),
        # Last, since its `setup` writes in the project. It runs again if an earlier pod would get that file.
        in_a_pod(
            folder,
            "whole",
            code("rate = token = out = None", "parameters"),
            API,
            GETS_ALL,
            WRITES,
            container=LOCKED_DOWN | {"env": PODS_OWN},
            pod={"labels": {"team": "ml"}},
            memory="64Mi",
            gpus=1,
            parameters=parameters,
            env={"MODE": "ci"},
            setup=["echo yes > made-by-setup"],
            artifacts=["plots"],
        ),
        in_a_pod(
            folder,
            "dependant",
            READS,
            RESTARTS,
            "assert 'x' not in dir()",
            FOR_EVER,
            depends_on=["whole"],
            cell_timeout=5,
        ),
    ]
    (folder / "hides").mkdir()
    (folder / "hides/sitecustomize.py").write_text(
        "import sys; sys.path[:] = [p for p in sys.path if '-packages' not in p]"
    )
    return Finished(folder, kubeconfig, {"notebooks": entries}, "-v", "--cov", "helper")


def test_all_arrives_in_a_locked_down_pod_and_nothing_private_is_stored_there(run):
    assert run.results["whole"]["status"] == "passed", run.results["whole"]["attempts"][-1]["failure"]
    assert "whole | live ***" in run.done.stdout


def test_what_it_reads_is_unknown_but_it_need_not_run_alone(run):
    footprint = read_footprint((run.output / run.results["whole"]["notebook"]).parent)
    assert "in a pod" in footprint.unknown and not footprint.alone and "made-by-setup" in footprint.written


def test_the_files_that_are_sent_count_as_read(run):
    assert "helper.py" in read_footprint(run.output / "notebooks/hoards/attempt-1").read


def test_artifacts_come_back_masked_and_without_what_a_link_leads_to(run):
    result = run.results["whole"]
    (artifact,) = result["attempts"][-1]["artifacts"]
    assert artifact.endswith("artifacts/plots/deep/loss.txt") and (run.output / artifact).read_text() == "***"
    assert result["warnings"] == ['Not kept, being a link that leads out of the folder: "plots/leak.txt"']
    assert not (run.output.parent / "plots").exists()


def test_a_secret_that_only_the_pod_has_is_masked_in_the_files_that_come_back(run):
    (kept,) = (file for file in run.results["whole"]["attempts"][-1]["outputs"] if "settings" in file)
    assert (run.output / kept).read_text() == "***"


def test_coverage_is_of_this_machines_files(run):
    assert 'filename="helper.py" complexity="0" line-rate="1"' in (run.output / "coverage.xml").read_text()


def test_a_dependant_gets_its_inputs_restarts_and_times_out_with_its_variables(run):
    attempt = run.results["dependant"]["attempts"][0]
    assert attempt["reason"] == "cell 4: over its cell_timeout of 5s"
    assert attempt["failure"]["frames"][0]["variables"][0]["value"] == "600"
    assert attempt["peak_memory"] > 2**24 and attempt["resources"]["cpus"] < 0.1


def test_installs_need_neither_pip_nor_a_writable_image_and_one_that_fails_is_noticed(run):
    assert run.results["installs"]["reason"].startswith("cell 3: the install failed: ERROR: No matching")


def test_what_it_starts_must_complete_and_its_own_pod_is_not_measured_with_that(run):
    result = run.results["submits"]
    assert result["status"] == "failed" and "Job train failed" in result["reason"]
    assert result["attempts"][0]["pod_requests"] == [{}]


def test_an_eviction_is_named_and_earns_another_attempt(run):
    first, second = run.results["evicted"]["attempts"]
    assert first["status"] == "error" and second["status"] == "passed"
    assert first["reason"].startswith("cell 2: its kernel's pod was evicted: ")


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("deleted", "error", "cell 2: its kernel's pod was deleted"),
        ("hoards", "failed", "out of memory"),
        ("bad-image", "failed", "its kernel's pod cannot pull image localhost/absent:1"),
        ("no-python", "failed", 'its kernel\'s pod has no "python9" in its image'),
        ("no-ipykernel", "failed", "has no ipykernel"),
        ("no-account", "failed", 'serviceaccount "absent" not found'),
        ("too-large", "skipped", "its pods need 9 GPUs"),
    ],
)
def test_it_ends_with_its_cause_long_before_its_timeout(run, name, status, words):
    result = run.results[name]
    assert (result["status"], words in result["reason"]) == (status, True), result["reason"]


def test_nothing_is_left_and_the_report_holds_no_secret(run, api):
    assert not [one for one in kernels_objects(api) if one["metadata"]["namespace"] in run.namespaces]
    assert not [
        file for file in run.output.rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes()
    ]
