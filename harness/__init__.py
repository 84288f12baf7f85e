"""Run Jupyter notebooks in CI. Everything that is not listed in `__all__` is private."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.errors import HarnessError, UsageError
    from harness.model.records import Status
    from harness.model.results import NotebookResult, Results
    from harness.runner.api import run

__all__ = ["HarnessError", "NotebookResult", "Results", "Status", "UsageError", "run"]

_HOMES = {
    "HarnessError": "errors",
    "NotebookResult": "model.results",
    "Results": "model.results",
    "Status": "model.records",
    "UsageError": "errors",
    "run": "runner.api",
}


def __getattr__(name: str) -> Any:
    """Imported late, so that `nbharness --help` stays quick."""
    if name not in _HOMES:
        raise AttributeError(f"module 'harness' has no attribute {name!r}")
    return getattr(import_module(f"harness.{_HOMES[name]}"), name)
