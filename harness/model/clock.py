"""The time that events and records carry."""

import time

_OFFSET = time.time() - time.monotonic()


def now() -> float:
    """A Unix time that ignores changes to the system's clock, so that differences are true durations."""
    return _OFFSET + time.monotonic()
