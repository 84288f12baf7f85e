"""--pdb on a notebook with a namespace, through a real pseudo-terminal and a real API server."""

import pexpect

from tests.cluster.notebooks import submitting
from tests.cluster.support import ON_CONTROL_PLANE, pod
from tests.support import NBHARNESS, plain_environment, stored_results, write_registry

pytestmark = ON_CONTROL_PLANE


def test_the_namespace_is_alive_at_the_prompt_and_ctrl_c_ends_the_run_in_order(plane, tmp_path):
    unplaced = pod("train", schedulerName="none")
    write_registry(tmp_path, {"notebooks": [submitting(tmp_path, "a", unplaced, "1 / 0")]})
    program, *arguments = *NBHARNESS, "run", "--pdb", "--kubeconfig", str(plane.kubeconfig)
    env = plain_environment(TERM="xterm")
    with pexpect.spawn(program, arguments, cwd=tmp_path, env=env, timeout=120, encoding="utf-8") as child:
        child.expect_exact("ipdb> ")
        child.sendline(
            "p namespace, [pod.metadata.name for pod in core.list_namespaced_pod(namespace).items]"
        )
        child.expect(r"\('([\w-]+)', \['train'\]\)")
        namespace = child.match[1]

        def is_active():
            found = plane.call("GET", f"/api/v1/namespaces?fieldSelector=metadata.name={namespace}")["items"]
            return any(one["status"]["phase"] == "Active" for one in found)

        assert is_active()
        child.sendintr()
        child.expect(pexpect.EOF)
    assert child.exitstatus == 130
    assert stored_results(tmp_path / "reports")["a"]["status"] == "failed"
    assert not is_active()
