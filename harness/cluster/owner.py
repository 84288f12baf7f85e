"""The attempt, as the cluster's code sees it."""

from typing import Protocol

from harness.model.events import Event
from harness.model.verdict import Verdict


class LeaseOwner(Protocol):
    """All of this can be used from any thread."""

    ending: Verdict | None  # what it has been told to end with

    @property
    def is_crowded_out(self) -> bool: ...

    def end(self, verdict: Verdict) -> None: ...

    def publish(self, event: Event) -> None: ...
