"""What a lease is given: the things that the whole run shares, and its own attempt."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from harness.cluster.client.api import Api
from harness.cluster.monitor import Monitor
from harness.model.events import Event
from harness.model.plan import ClusterSpec
from harness.model.verdict import Verdict


@dataclass
class LeaseContext:
    api: Api
    monitor: Monitor
    spec: ClusterSpec
    run_id: str
    root: Path
    scratch: Path
    output: Path
    warn: Callable[[str], None]
    hurried: threading.Event  # the run is ending, with no time to let pods stop in peace
    verbose: bool
    why_lost: str = ""
    ended: threading.Event = field(default_factory=threading.Event)  # closed, or lost for good
    turns: dict[str, threading.Lock] = field(default_factory=dict)  # one for each named namespace
    created: set[str] = field(default_factory=set)  # the named namespaces that were missing


class LeaseOwner(Protocol):
    """The attempt, as its lease sees it. All of this can be used from any thread."""

    @property
    def ending(self) -> Verdict | None:
        """What it has been told to end with."""

    @property
    def is_crowded_out(self) -> bool: ...

    def end(self, verdict: Verdict) -> None: ...

    def publish(self, event: Event) -> None: ...
