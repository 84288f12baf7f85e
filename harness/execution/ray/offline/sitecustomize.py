"""Keeps a Python process of an embedded Ray from contacting anything but loopback.

Ray asks cloud metadata addresses and looks for a route to a public one, even with its dashboard and usage
statistics off. An audit hook stops that in any version, since it depends on none of Ray's names.
"""

import errno
import ipaddress
import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from typing import Any

_TO_AN_ADDRESS = frozenset(("socket.connect", "socket.sendto", "socket.sendmsg"))
_LOOK_UPS = frozenset(("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host == "localhost"


def refuse_other_hosts(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _TO_AN_ADDRESS and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in _LOOK_UPS:
        host = arguments[0]
    else:
        return
    if host and not is_loopback(os.fsdecode(host) if isinstance(host, bytes) else str(host)):
        raise OSError(errno.ENETUNREACH, f"nbharness keeps its Ray from contacting {host}")


if __name__ == "sitecustomize":
    sys.addaudithook(refuse_other_hosts)
    # This file hides the installation's own, on which some, such as Nix, depend.
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    if (hidden := PathFinder.find_spec("sitecustomize", others)) and hidden.loader:
        hidden.loader.exec_module(module_from_spec(hidden))
