"""An API server whose watches lag, as they do when its cache falls behind. Other answers are prompt."""

import contextlib
import http.client
import json
import queue
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextlib.contextmanager
def lagging_relay(plane, path, seconds):
    """Yield a kubeconfig. An event comes `seconds` late, and not at all if its watch ends before that."""
    tls = ssl.create_default_context(cafile=plane.certificate)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def relay(self):
            upstream = http.client.HTTPSConnection("127.0.0.1", plane.port, context=tls)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with contextlib.closing(upstream), contextlib.suppress(OSError):
                upstream.request(self.command, self.path, body, dict(self.headers))
                answer = upstream.getresponse()
                self.send_response(answer.status)
                self.send_header("Transfer-Encoding", "chunked")
                self.end_headers()
                for chunk in late(answer) if "watch=true" in self.path else [answer.read()]:
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
                self.wfile.write(b"0\r\n\r\n")

        do_GET = do_POST = do_PATCH = do_DELETE = relay

        def log_message(self, *_):
            pass

    def late(answer):
        lines, ended = queue.SimpleQueue(), threading.Event()

        def read():
            with contextlib.suppress(Exception):  # closed under it
                for line in answer:
                    lines.put((time.monotonic() + seconds, line))
            ended.set()
            lines.put((0, b""))

        threading.Thread(target=read, daemon=True).start()
        for due, line in iter(lines.get, (0, b"")):
            if ended.wait(max(0, due - time.monotonic())):
                return
            yield line

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # clients hang up on watches
        threading.Thread(target=server.serve_forever, daemon=True).start()
        document = json.loads(plane.write_kubeconfig(path).read_text())
        document["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{server.server_port}"}
        path.write_text(json.dumps(document))
        try:
            yield path
        finally:
            server.shutdown()
