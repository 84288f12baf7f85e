"""Where a kernel listens: Unix sockets in our private folder, or else ports on loopback."""

import json
import secrets
import socket
import sys
from pathlib import Path
from typing import Any

from harness.execution.kernel.environment import write_private

CHANNELS = ("shell", "iopub", "stdin", "control", "hb")
LOOPBACK = "127.0.0.1"


class Address:
    """Writes a connection file, and keeps what it names for this kernel until `release`."""

    def __init__(self, stem: Path, over_ipc: bool) -> None:
        self._stem = stem
        self._held: list[socket.socket] = []
        ports = [] if over_ipc else self._reserve_ports()
        self.is_tcp = bool(ports)
        self.file = stem.with_suffix(".json")
        self.info: dict[str, Any] = {
            "transport": "tcp" if ports else "ipc",
            "ip": LOOPBACK if ports else str(stem),
            "key": secrets.token_hex(16),
            "signature_scheme": "hmac-sha256",
            **{f"{name}_port": ports[index] if ports else index + 1 for index, name in enumerate(CHANNELS)},
        }
        write_private(self.file, json.dumps(self.info))

    def _reserve_ports(self) -> list[int]:
        """Linux gives nobody else a port that is bound, yet lets the kernel bind it while we don't listen."""
        for _ in CHANNELS:
            held = socket.socket()
            self._held.append(held)
            held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                held.bind((LOOPBACK, 0))
            except OSError:  # a sandbox with no loopback, where only IPC has a chance
                return []
        ports = [held.getsockname()[1] for held in self._held]
        if sys.platform != "linux":
            self._let_go()
        return ports

    def _let_go(self) -> None:
        while self._held:
            self._held.pop().close()

    def release(self) -> None:
        self._let_go()
        for path in (self.file, *(Path(f"{self._stem}-{port + 1}") for port in range(len(CHANNELS)))):
            path.unlink(missing_ok=True)
