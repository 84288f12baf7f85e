"""Containers' logs: copied while they run, since a deleted pod takes its logs with it."""

import codecs
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from harness import threads
from harness.cluster import pods
from harness.cluster.client.api import Api, Stream
from harness.cluster.client.kubeconfig import Json
from harness.cluster.errors import ApiError
from harness.cluster.text import CUT, Tail
from harness.limits import MIB, POD_LOGS
from harness.masking.masker import Masker
from harness.text import strip_ansi

TAIL_LINES = 5_000
FETCH_SECONDS = 10
LONGEST_LINE = 16_384
FLOOD_BYTES = 32 * MIB  # past this a log is no longer followed, so that it cannot hold a core

# A followed log takes an inotify instance on its node. A Kind host often has 128 in all.
_followers = threading.BoundedSemaphore(32)

OnLogLine = Callable[[str, str, str], None]  # the pod's name, the container's name, and one masked line


def _log_path(pod: Json) -> str:
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}/log"


def fetch_log(api: Api, pod: Json, container: str, **query: Any) -> str:
    """Return its masked tail, or raise ApiError."""
    tail, lines, deadline = Tail(), 0, time.monotonic() + FETCH_SECONDS
    query |= {"container": container, "tailLines": TAIL_LINES}
    for chunk in Stream().read(api, _log_path(pod), query=query, retry_seconds=0.5, seconds=FETCH_SECONDS):
        tail.add(chunk)
        lines += chunk.count(b"\n")
        if time.monotonic() > deadline:
            raise ApiError("it took too long to read")
    text = tail.text(api.masker)
    if text.startswith("unable to retrieve container logs"):  # the kubelet says so with a 200
        raise ApiError(text, 404)
    if lines >= TAIL_LINES and not text.startswith(CUT):
        return f"{CUT}; at most {TAIL_LINES} lines are kept]\n{text}"
    return text


class _Lines:
    """Tells a stream of bytes as whole, masked lines."""

    def __init__(self, masker: Masker, tell: Callable[[str], None]) -> None:
        self.has_told = False
        self._tell = tell
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._masking = masker.stream()
        self._rest = ""

    def add(self, chunk: bytes) -> None:
        self._split(self._masking.feed(self._decoder.decode(chunk)))

    def flush(self) -> None:
        self._split(self._masking.flush())
        if self._rest:
            self._split("\n")

    def _split(self, text: str) -> None:
        *lines, rest = (self._rest + text).split("\n")
        self._rest = rest[-LONGEST_LINE:]
        for line in lines:
            self.has_told = True
            # A progress bar redraws its line, and only the last state is worth telling.
            self._tell(strip_ansi(line.rstrip("\r").rpartition("\r")[2][-LONGEST_LINE:]))


class _Copy:
    """The log of one run of one container."""

    def __init__(self, api: Api, pod: Json, container: str, on_line: OnLogLine | None) -> None:
        self._api, self._container = api, container
        self._lines = on_line and _Lines(api.masker, partial(on_line, pod["metadata"]["name"], container))
        self._pod = {"metadata": {key: pod["metadata"][key] for key in ("namespace", "name")}}
        self._tail = Tail()
        self._fetched = ""
        self._is_following = False
        self._is_final = False
        self.stream = Stream()

    def text(self) -> str:
        return self._fetched or self._tail.text(self._api.masker)

    def follow(self) -> None:
        if _followers.acquire(blocking=False):
            self._is_following = True
            threads.start("follow log", self._follow)

    def finish(self, has_ended: bool) -> None:
        """Its container has ended, or its pod is about to go: read it now, unless it is being read."""
        if not self._is_following and not self._is_final:
            self._is_final = has_ended
            threads.start("fetch log", self._fetch)

    def _follow(self) -> None:
        query = {"container": self._container, "follow": "true"}
        try:
            for chunk in self.stream.read(
                self._api, _log_path(self._pod), query=query, retry_seconds=0.5, seconds=None
            ):
                self._tail.add(chunk)
                if self._lines:
                    self._lines.add(chunk)
                if self._tail.size > FLOOD_BYTES:
                    break
        except ApiError:
            pass  # `finish` reads it again
        finally:
            self._is_following = False
            _followers.release()
            if self._lines:
                self._lines.flush()

    def _fetch(self) -> None:
        try:
            self._fetched = fetch_log(self._api, self._pod, self._container)
        except ApiError:
            self._is_final = False
        if self._lines and not self._lines.has_told:
            self._lines.add(self._fetched.encode())
            self._lines.flush()


class LogCopies:
    """Of one namespace. Of each container, the last two runs are kept."""

    def __init__(self, api: Api, on_line: OnLogLine | None = None) -> None:
        self._api, self._on_line = api, on_line
        self._copies: dict[tuple[str, str], dict[str, _Copy]] = {}  # by pod and container, then by run
        self._lock = threading.Lock()
        self._is_stopped = False

    def observe(self, pod: Json) -> None:
        with self._lock:
            for name, _, status in pods.containers(pod):
                state, key = status.get("state") or {}, (pod["metadata"]["uid"], name)
                is_full = key not in self._copies and len(self._copies) >= POD_LOGS
                if self._is_stopped or is_full or not state.keys() & {"running", "terminated"}:
                    continue
                runs, run = self._copies.setdefault(key, {}), status.get("containerID", "")
                if run not in runs:
                    runs[run] = _Copy(self._api, pod, name, self._on_line)
                    if "running" in state:
                        runs[run].follow()
                    if len(runs) > 2:
                        runs.pop(next(iter(runs))).stream.end()
                if "terminated" in state or pods.is_leaving(pod):
                    runs[run].finish("terminated" in state)

    def texts(self, pod: Json, container: str) -> tuple[str, str]:
        """The masked logs of its last run, and of the one before."""
        with self._lock:
            runs = list(self._copies.get((pod["metadata"]["uid"], container), {}).values())
        previous, last = ["", "", *(run.text() for run in runs)][-2:]
        return last, previous

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True
            for runs in self._copies.values():
                for run in runs.values():
                    run.stream.end()
            self._copies.clear()
