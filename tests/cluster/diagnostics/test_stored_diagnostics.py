from harness.report.stored_diagnostics import read_diagnostics
from tests.support import REPOSITORY


def test_diagnostics_of_version_1_can_be_read():
    diagnostics = read_diagnostics(REPOSITORY / "tests/fixtures/v1/cluster.json")
    assert diagnostics.version == 1 and "exited 3" in diagnostics.cause
    assert diagnostics.pods[0].containers[0].state == "exited 3"
    assert diagnostics.events and diagnostics.objects and diagnostics.system_pods and diagnostics.commands
