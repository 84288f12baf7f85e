import base64
import contextlib
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.cluster.client.api import Api
from harness.cluster.client.kubeconfig import Kubeconfig
from harness.cluster.client.transport import proxy_for
from harness.cluster.errors import ApiError
from harness.masking.masker import Masker

PROXY = "http://proxy.test:3128"


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize(
    ("host", "exempt", "is_proxied"),
    [
        ("api.example.test", "", True),
        ("api.example.test", "other.test, example.test", False),
        ("api.example.test", ".example.test", False),
        ("api.example.test", "*.example.test", False),
        ("example.test", ".example.test", True),
        ("badexample.test", "example.test", True),
        ("api.example.test:6443", "api.example.test:6443", False),
        ("api.example.test:6443", "api.example.test:443", True),
        ("192.0.2.7", "192.0.2.0/24", False),
        ("192.0.2.7", "192.0.2.8", True),
        ("[2001:db8::1]:6443", "2001:db8::/32", False),
        ("api.example.test", "*", False),
        ("127.0.0.1:6443", "", False),
    ],
)
def test_the_variables_choose_a_proxy_as_for_kubectl(monkeypatch, host, exempt, is_proxied):
    monkeypatch.setenv("HTTP_PROXY", "http://only-for-http.test")
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", exempt)
    assert proxy_for(Kubeconfig("c", {"server": f"https://{host}"}, {})) == (PROXY if is_proxied else None)


def make_authority(folder):
    """As many clusters' are: a CA with no keyUsage."""
    folder.mkdir()
    (folder / "settings").write_text(
        "[req]\ndistinguished_name=name\n[name]\n[ca]\nbasicConstraints=critical,CA:TRUE\n"
        "[server]\nsubjectAltName=IP:127.0.0.1,DNS:kubernetes\n"
    )
    new = "req -config settings -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for command in (
        f"{new} -x509 -extensions ca -subj /CN=ca -keyout ca.key -out ca.crt",
        f"{new} -subj /CN=server -keyout server.key -out server.csr",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -set_serial 1 -out server.crt "
        "-extfile settings -extensions server",
    ):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
    return base64.b64encode((folder / "ca.crt").read_bytes()).decode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"{}")

    def do_CONNECT(self):
        self.server.logins.append(self.headers["Proxy-Authorization"])
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as onward:
            self.send_response(200)
            self.end_headers()
            threading.Thread(target=relay, args=(self.connection, onward), daemon=True).start()
            relay(onward, self.connection)

    def log_message(self, *_):
        pass


def relay(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(4096):
            target.sendall(data)


@contextlib.contextmanager
def serving(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.logins = []
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def ask(tmp_path):
    authority = make_authority(tmp_path / "ours")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ours/server.crt", tmp_path / "ours/server.key")
    with serving(tls) as server:

        def ask(settings):
            cluster = {
                "server": f"https://127.0.0.1:{server.server_port}",
                "certificate-authority-data": authority,
            }
            api = Api(Kubeconfig("c", cluster | settings, {}), tmp_path, Masker())
            with contextlib.closing(api):
                return api.get("/version", retry_seconds=0)

        yield ask


def test_a_ca_with_no_key_usage_is_accepted_and_the_server_is_still_verified(ask, tmp_path):
    another = {"certificate-authority-data": make_authority(tmp_path / "another")}
    assert ask({}) == ask({"tls-server-name": "kubernetes"}) == {}
    assert ask(another | {"insecure-skip-tls-verify": True}) == {}
    for wrong in (another, {"tls-server-name": "someone-else"}):
        with pytest.raises(ApiError, match="certificate verify failed"):
            ask(wrong)


def test_proxy_url_holds_whatever_no_proxy_says(ask, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    with serving() as proxy:
        assert ask({"proxy-url": f"http://me:p%40ss@127.0.0.1:{proxy.server_port}"}) == {}
    assert proxy.logins == [f"Basic {base64.b64encode(b'me:p@ss').decode()}"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"proxy-url": "socks5://127.0.0.1:1"}, "Use an HTTP proxy"),
        ({"certificate-authority-data": "bm8gY2VydGlmaWNhdGU="}, "cannot use the certificates"),
    ],
)
def test_a_setting_that_cannot_be_used_is_named(ask, settings, message):
    with pytest.raises(ApiError, match=message):
        ask(settings)
