"""Answers that a real API server cannot be made to give on cue, from a scripted one."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.cluster.client.api import Api
from harness.cluster.client.kubeconfig import Kubeconfig
from harness.cluster.client.watch import Watch
from harness.cluster.errors import ApiError
from harness.masking.masker import Masker
from tests.support import wait_until

pytestmark = pytest.mark.slow
SILENCE = (0, None)


@pytest.fixture
def scripted(tmp_path):
    answers, paths, done = [], [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            status, body = answers.pop(0) if answers else SILENCE
            if not status:
                done.wait()
                return
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode() + b"\n")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        kubeconfig = Kubeconfig("test", {"server": f"http://127.0.0.1:{server.server_port}"}, {})
        yield Api(kubeconfig, tmp_path, Masker()), answers, paths
        done.set()
        server.shutdown()


def item(name, version="1"):
    return {"metadata": {"name": name, "uid": name, "resourceVersion": version}}


def test_throttling_and_server_errors_are_tried_again(scripted):
    api, answers, _ = scripted
    answers += [(429, {}), (503, {}), (500, {}), (200, {"ok": True})]
    assert api.get("/x") == {"ok": True}


def test_a_refusal_is_not_tried_again(scripted):
    api, answers, paths = scripted
    answers.append((422, {"message": "bad name"}))
    with pytest.raises(ApiError, match="bad name"):
        api.get("/x")
    assert len(paths) == 1


def test_a_silent_server_times_out(scripted):
    with pytest.raises(ApiError, match=r"does not answer .*timed out"):
        scripted[0].get("/x", seconds=0.1, retry_seconds=0.3)


def test_a_watch_resumes_where_it_was_and_lists_again_after_410(scripted):
    api, answers, paths = scripted
    answers += [
        (200, {"metadata": {"resourceVersion": "1"}, "items": [item("a")]}),
        (200, {"type": "ADDED", "object": item("b", "2")}),
        (200, {"type": "ERROR", "object": {"code": 410}}),
        (200, {"metadata": {"resourceVersion": "9"}, "items": [item("b"), item("c")]}),
    ]
    seen = []
    watch = Watch(
        api, "/x", lambda found, is_deleted: seen.append("+-"[is_deleted] + found["metadata"]["name"])
    )
    watch.start()
    wait_until(lambda: len(paths) == 5)
    watch.stop()
    assert seen == ["+a", "+b", "+b", "+c", "-a"]
    assert "resourceVersion=2" in paths[2] and "resourceVersion=9" in paths[4]
