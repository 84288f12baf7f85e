"""A kernel channel that does only what we need. Most of an attempt's CPU time goes into reading messages."""

import asyncio
import hmac
import json
from queue import Empty
from typing import Any, cast

import zmq
import zmq.asyncio
from jupyter_client.channels import AsyncZMQSocketChannel
from jupyter_client.session import DELIM, Session

_READABLE = int(zmq.POLLIN)


class Channel(AsyncZMQSocketChannel):
    """Dates stay text, and signatures go unchecked: the socket is in a folder that only we can enter."""

    def __init__(self, socket: zmq.asyncio.Socket, session: Session, loop: object = None) -> None:
        """pyzmq's own waiting costs several times what the reading does."""
        super().__init__(socket, session)
        self._plain: zmq.Socket[bytes] = zmq.Socket.shadow(socket.underlying)
        self._has_news = asyncio.Event()
        self._loop, self._descriptor = asyncio.get_running_loop(), self._plain.fileno()
        self._loop.add_reader(self._descriptor, self._look)

    def _look(self) -> None:
        """The descriptor tells only of changes, and any use of the socket may swallow one."""
        if cast(int, self._plain.get(zmq.EVENTS)) & _READABLE:
            self._has_news.set()
        else:
            self._has_news.clear()

    def send(self, msg: dict[str, Any]) -> None:
        self.session.send(self._plain, msg)
        self._look()

    def close(self) -> None:
        if self.socket is not None:
            self._loop.remove_reader(self._descriptor)
            self._has_news.clear()
        super().close()

    def _check(self, signature: bytes, frames: list[bytes]) -> None:
        pass

    async def get_msg(self, timeout: float | None = None) -> dict[str, Any]:  # type: ignore[override]
        while not self._has_news.is_set():  # another reader may have been quicker
            try:
                await asyncio.wait_for(self._has_news.wait(), timeout)
            except asyncio.TimeoutError:
                raise Empty from None
        frames = self._plain.recv_multipart(zmq.NOBLOCK)
        self._look()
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
