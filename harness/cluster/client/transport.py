"""TLS and proxies as kubectl has them. The Kubernetes client's own differ from one version to the next."""

import ipaddress
import os
import ssl
from typing import Any
from urllib.parse import unquote, urlsplit

import urllib3
from urllib3.util.ssl_ import create_urllib3_context

from harness.cluster.client.kubeconfig import Kubeconfig
from harness.cluster.errors import AccessDenied

CONNECTIONS = 64


def open_pool(
    kubeconfig: Kubeconfig, ca_file: str | None, cert_file: str | None, key_file: str | None
) -> urllib3.PoolManager:
    options: dict[str, Any] = {"maxsize": CONNECTIONS}
    if kubeconfig.server.startswith("https:"):
        is_verified = not kubeconfig.cluster.get("insecure-skip-tls-verify")
        context = create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if is_verified else ssl.CERT_NONE)
        # From Python 3.13 the default is strict, and refuses a CA without keyUsage, which Go accepts.
        context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        try:
            context.load_verify_locations(ca_file) if ca_file else context.load_default_certs()
            if cert_file:
                context.load_cert_chain(cert_file, key_file)
        except OSError as error:
            raise AccessDenied(
                f'cannot use the certificates of "{kubeconfig.context}": {error}', 401
            ) from None
        if not is_verified:
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        options |= {"ssl_context": context, "cert_reqs": context.verify_mode}
        if name := kubeconfig.cluster.get("tls-server-name"):
            options["server_hostname"] = name
    proxy = proxy_for(kubeconfig)
    return _through(proxy, options) if proxy else urllib3.PoolManager(**options)


def proxy_for(kubeconfig: Kubeconfig) -> str | None:
    """`proxy-url` always holds. The variables do not, for loopback or for what NO_PROXY names."""
    if named := kubeconfig.cluster.get("proxy-url"):
        return str(named)
    server = urlsplit(kubeconfig.server)
    proxy = _variable(f"{server.scheme}_proxy")
    port = server.port or (443 if server.scheme == "https" else 80)
    exempt = _variable("no_proxy").lower().replace(",", " ").split()
    if (
        not proxy
        or kubeconfig.is_on_loopback
        or any(_names(one, server.hostname or "", port) for one in exempt)
    ):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _names(entry: str, host: str, port: int) -> bool:
    """By Go's rules: an address, a CIDR range, or a domain with its subdomains, each perhaps with a port."""
    if entry == "*":
        return True
    entry = entry.removesuffix(f":{port}").strip("[]") if entry.count(":") == 1 or "]" in entry else entry
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        domain = entry.removeprefix("*")
        return host.endswith(domain) if domain.startswith(".") else f".{host}".endswith(f".{domain}")


def _through(proxy: str, options: dict[str, Any]) -> urllib3.PoolManager:
    parts = urlsplit(proxy)
    if parts.scheme not in ("http", "https"):
        raise AccessDenied(f'the cluster\'s proxy is of the kind "{parts.scheme}". Use an HTTP proxy', 401)
    login = unquote(f"{parts.username}:{parts.password or ''}") if parts.username else None
    return urllib3.ProxyManager(proxy, proxy_headers=urllib3.make_headers(proxy_basic_auth=login), **options)
