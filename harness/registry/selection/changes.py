"""--changed-since: the runs that a change may affect."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from harness.errors import UsageError
from harness.globs import composed, covers, input_pattern, is_glob
from harness.model.event_log import is_report
from harness.model.plan import Notebook
from harness.notebook_file.text_formats import is_text_format
from harness.registry.catalogue import Catalogue
from harness.registry.dependencies import dependants_of, reachable
from harness.registry.entries import find_targets
from harness.registry.loading import Registry, parse_registry
from harness.registry.mistakes import Mistakes
from harness.registry.runs import Variant, expand
from harness.registry.selection import git
from harness.registry.sources import Sources


@dataclass(frozen=True)
class Affected:
    runs: set[Variant]
    files: "ChangedFiles"


def affected_by_changes(
    catalogue: Catalogue, notebooks: Mapping[Variant, Notebook], ref: str, overrides: Mapping[str, Any]
) -> Affected:
    changes = git.changes_since(ref, catalogue.tree.root)
    files = ChangedFiles(catalogue.tree.root, changes.paths)
    changed = {run for run, notebook in notebooks.items() if _uses_changed_file(run, notebook, files)}
    changed |= {run for run in notebooks if _loads_changed_file(run.target.path, catalogue.sources, files)}
    cluster = catalogue.registry.cluster
    config = (cluster.get("kind") or {}).get("config")
    cluster_changed = bool(config and files.claim(catalogue.tree.locate(config.text)))
    if catalogue.file and files.claim(catalogue.file.name):
        earlier = _registry_at(changes.base, catalogue.file)
        changed |= _with_changed_entry(catalogue, earlier, overrides)
        cluster_changed |= earlier.cluster != cluster
    if cluster_changed:
        changed |= {run for run, notebook in notebooks.items() if notebook.workload}
    return Affected(reachable(changed, dependants_of(catalogue.runs)), files)


class ChangedFiles:
    """What git lists, and which of that some notebook counts."""

    def __init__(self, root: Path, paths: frozenset[str]) -> None:
        self._root = root
        self._paths = set(map(composed, paths))
        self._claimed: set[str] = set()
        self._under: dict[str, set[str]] = {}
        for path in self._paths:
            for place in (path, *map(str, Path(path).parents)):
                self._under.setdefault(place, set()).add(path)
        self.claim = cache(self._claim)

    def unclaimed(self) -> list[str]:
        """Return paths relative to the registry. Reports are left out, as git lists them if not ignored."""
        in_report = cache(is_report)
        paths = [path for path in self._paths - self._claimed if not any(map(in_report, Path(path).parents))]
        return sorted(os.path.relpath(path, self._root) for path in paths)

    def include(self, pattern: str) -> bool:
        return any(self._matching(pattern))

    def _claim(self, pattern: str) -> bool:
        matched = set(self._matching(pattern))
        self._claimed |= matched
        return bool(matched)

    def _matching(self, pattern: str) -> Iterator[str]:
        """A file, a folder or a glob. Git reports a link's target, and for a submodule only its folder."""
        for spelling in {os.path.normpath(self._root / pattern), os.path.realpath(self._root / pattern)}:
            path = composed(spelling)
            yield from self._under.get(path, ())
            yield from self._paths.intersection(map(str, Path(path).parents))
            if is_glob(pattern):
                yield from (changed for changed in self._paths if covers(path, changed))


def _uses_changed_file(run: Variant, notebook: Notebook, files: ChangedFiles) -> bool:
    used = [notebook.path, *run.target.paired]
    used += [input_pattern(pattern, notebook.cwd) for pattern in notebook.inputs]
    used += [notebook.requirements_file] if notebook.requirements_file else []
    used += map(str, notebook.workload.manifests) if notebook.workload else []
    changed = [path for path in used if files.claim(path)]
    # A workload with no inputs tests the cluster and its images, which git can't see.
    return bool(changed or (notebook.workload and not notebook.inputs))


def _loads_changed_file(path: str, sources: Sources, files: ChangedFiles) -> bool:
    """A MyST cell may take its source from a file."""
    notebook = sources.notebook(path) if is_text_format(path) else None
    loaded = [cell["metadata"].get("load") for cell in notebook["cells"]] if notebook else []
    paths = [os.path.join(os.path.dirname(path), file) for file in loaded if isinstance(file, str)]
    return bool([file for file in paths if files.claim(file)])


def _registry_at(commit: str, file: Path) -> Registry:
    """One that was missing or broken then is empty, so every entry counts as new."""
    content = git.content_at(commit, Path(os.path.realpath(file)))
    return parse_registry(content or b"", Mistakes()) or Registry()


def _with_changed_entry(
    catalogue: Catalogue, earlier: Registry, overrides: Mapping[str, Any]
) -> set[Variant]:
    ignored = Mistakes()
    try:
        targets = find_targets(earlier, catalogue.tree, ignored)
        before = {
            run.name: _essence(run, earlier) for run in expand(targets, overrides, catalogue.sources, ignored)
        }
    except UsageError:
        before = {}
    return {run for run in catalogue.runs if before.get(run.name) != _essence(run, catalogue.registry)}


def _essence(run: Variant, registry: Registry) -> object:
    """A value added to a matrix changes none of the other runs."""
    services = [
        {**registry.services.get(name.text, {}), "line": None}
        for name in run.target.settings.get("services", ())
    ]
    return run.target.path, run.combination, {**run.target.settings, "matrix": None}, services
