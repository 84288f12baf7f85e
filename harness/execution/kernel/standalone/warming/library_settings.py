"""A launcher's import has not seen a setting that the notebook makes before it, such as a default type."""

from __future__ import annotations

from .journal import Journal


def obstacle(imports: list[str], settings: list[tuple[str, int]], journal: Journal) -> str:
    """Each setting is a library, and the number of `imports` that come before it."""
    for library, count in settings:
        earlier = _loaded_by(imports[:count], journal)
        for name, record in journal.records.items():
            if name in earlier:
                continue
            used = (event[1] for event in record.events if type(event) is tuple and event[0] == "uses")
            # The journal does not tell what a library uses of itself, so each of its modules counts.
            if any(module.partition(".")[0] == library for module in (name, *used)):
                return f"the import of {name} may depend on a setting of {library}"
    return ""


def _loaded_by(imports: list[str], journal: Journal) -> set[str]:
    pending, found = list(imports), set()
    while pending:
        if (name := pending.pop()) and name not in found:
            found.add(name)
            pending.append(name.rpartition(".")[0])
            if record := journal.records.get(name):
                pending += [record.name, *record.modules, *(one for one in record.events if type(one) is str)]
    return found
