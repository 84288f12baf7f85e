"""The sources of verdicts that an entry or a flag asks for. Each is one module."""

from harness.execution.attempt.check import Check

CHECKS: tuple[type[Check], ...] = ()
