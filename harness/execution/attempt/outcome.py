"""How an attempt ends before its last cell."""

from harness.model.events import CellFailure, Status


class Outcome(Exception):
    def __init__(self, status: Status, reason: str = "", failure: CellFailure | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason
        self.failure = failure
