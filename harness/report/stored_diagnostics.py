"""Reads an attempt's cluster.json, whichever release wrote it."""

from pathlib import Path

from harness.model.diagnostics import DIAGNOSTICS_VERSION, Diagnostics


def read_diagnostics(path: Path) -> Diagnostics | None:
    from pydantic import TypeAdapter

    try:
        diagnostics = TypeAdapter(Diagnostics).validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValueError):
        return Diagnostics("", notes=[f"{path.name} cannot be read."])
    if diagnostics.version > DIAGNOSTICS_VERSION:
        diagnostics.notes.append(f"{path.name} was written by a newer nbharness, and may hold more.")
    return diagnostics
