"""A kernel channel that does only what we need. Most of an attempt's CPU time goes into reading messages."""

import hmac
import json
from queue import Empty
from typing import Any

import zmq
from jupyter_client.channels import AsyncZMQSocketChannel
from jupyter_client.session import DELIM


class Channel(AsyncZMQSocketChannel):
    """Dates stay text, and signatures go unchecked: the socket is in a folder that only we can enter."""

    def send(self, msg: dict[str, Any]) -> None:
        """A send can swallow the wake-up for a reply that just came. Reading the events restores it."""
        super().send(msg)
        self.socket.get(zmq.EVENTS)

    def _check(self, signature: bytes, frames: list[bytes]) -> None:
        pass

    async def get_msg(self, timeout: float | None = None) -> dict[str, Any]:  # type: ignore[override]
        if timeout is not None and not await self.socket.poll(int(timeout * 1000)):
            raise Empty
        frames = await self.socket.recv_multipart()
        first = frames.index(DELIM) + 2
        self._check(frames[first - 1], frames[first : first + 4])
        header, parent, metadata, content = (
            json.loads(frame.decode("utf-8", "replace")) for frame in frames[first : first + 4]
        )
        return {
            "header": header,
            "msg_id": header.get("msg_id"),
            "msg_type": header.get("msg_type"),
            "parent_header": parent or {},
            "metadata": metadata,
            "content": content,
            "buffers": frames[first + 4 :],
        }


class SignedChannel(Channel):
    """For TCP, where another user's process could be at the other end."""

    def _check(self, signature: bytes, frames: list[bytes]) -> None:
        if not hmac.compare_digest(signature, self.session.sign(frames)):
            raise ValueError("a message from the kernel has the wrong signature")
