"""A notebook's `timeout`: a countdown that stands still while the time is not the notebook's own."""

import threading


class TimeLimit:
    """It runs while nothing holds it. Each holder goes by a name, and it begins held by "start"."""

    def __init__(self, seconds: float) -> None:
        self._left, self._since = seconds, 0.0
        self._holders = {"start"}
        self._lock = threading.Lock()

    def hold(self, holder: str, is_held: bool, now: float) -> None:
        with self._lock:
            self._left, self._since = self._left_at(now), now
            self._holders = self._holders | {holder} if is_held else self._holders - {holder}

    def is_held_by(self, holder: str) -> bool:
        return holder in self._holders

    def is_over(self, now: float) -> bool:
        with self._lock:
            return self._left_at(now) <= 0

    def _left_at(self, now: float) -> float:
        return self._left if self._holders else self._left - (now - self._since)
