"""Real servers on loopback, as the registry's services."""

import socket
import sys

import pytest

from tests.processes import WatchedRun
from tests.support import stored_results, write_notebook, write_registry

pytestmark = pytest.mark.slow

FETCHES = (
    "import urllib.request; assert urllib.request.urlopen(f'http://127.0.0.1:{port}/notebooks.yaml').read()"
)
KILLS = "import os; os.kill(int(open('starts').read()), 9)"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_services_start_once_come_back_explain_themselves_and_end_with_the_run(tmp_path):
    port = free_port()
    write_notebook(tmp_path / "fetches.ipynb", FETCHES)
    write_notebook(tmp_path / "kills.ipynb", KILLS, "import time; time.sleep(1)")
    web = {"path": "fetches.ipynb", "services": ["web"], "parameters": {"port": port}}
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        services = {
            "web": {
                "run": f"echo $$ >>starts; sleep 1; exec {sys.executable} -m http.server -b 127.0.0.1 {port}",
                "port": port,
            },
            "broken": {"run": "echo no such service $TOKEN; exit 7", "port": free_port()},
            "taken": {"run": "sleep 999", "port": squatter.getsockname()[1]},
            "unused": {"run": "touch unused"},
        }
        notebooks = [
            {"name": "a", **web},
            {"name": "b", **web},
            {"path": "kills.ipynb", "depends_on": ["a", "b"]},
        ]
        notebooks += [{"name": "later", **web, "depends_on": ["kills"]}]
        notebooks += [
            {**web, "name": name, "services": [name], "secrets": ["TOKEN"]} for name in ("broken", "taken")
        ]
        write_registry(tmp_path, {"services": services, "notebooks": notebooks})
        with WatchedRun(tmp_path, "-j", 4, env={"TOKEN": "hunter2"}) as run:
            assert run.driver.wait(180) == 3, run.output
            assert run.leftovers() == []
    results = stored_results(tmp_path / "reports")
    assert {name for name, result in results.items() if result["status"] != "passed"} == {"broken", "taken"}
    assert len((tmp_path / "starts").read_text().split()) == 2 and not (tmp_path / "unused").exists()
    assert results["broken"]["reason"] == (
        'the service "broken" did not get ready: it ended with exit status 7\nno such service ***'
    )
    assert "already listening" in results["taken"]["reason"]
