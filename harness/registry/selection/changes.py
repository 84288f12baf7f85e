"""--changed-since: the runs that a change may affect."""

import os
import posixpath
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from harness.errors import UsageError
from harness.model.plan import Notebook
from harness.registry.catalogue import Catalogue
from harness.registry.dependencies import dependants_of, reachable
from harness.registry.entries import find_targets
from harness.registry.loading import Registry, parse_registry
from harness.registry.mistakes import Mistakes
from harness.registry.paths import composed, covers, is_glob
from harness.registry.runs import Variant, expand
from harness.registry.selection import git


def changed_runs(
    catalogue: Catalogue, notebooks: Mapping[Variant, Notebook], ref: str, overrides: Mapping[str, Any]
) -> set[Variant]:
    changes = git.changes_since(ref, catalogue.tree.root)
    files = _ChangedFiles(catalogue.tree.root, changes.paths)
    changed = {run for run, notebook in notebooks.items() if _uses_changed_file(notebook, files)}
    cluster = catalogue.registry.cluster
    config = (cluster.get("kind") or {}).get("config")
    cluster_changed = bool(config and files.include(catalogue.tree.locate(config.text)))
    if catalogue.file and files.include(catalogue.file.name):
        earlier = _registry_at(changes.base, catalogue.file)
        changed |= _with_changed_entry(catalogue, earlier, overrides)
        cluster_changed |= earlier.cluster != cluster
    if cluster_changed:
        changed |= {run for run, notebook in notebooks.items() if notebook.workload}
    return reachable(changed, dependants_of(catalogue.runs))


class _ChangedFiles:
    def __init__(self, root: Path, paths: frozenset[str]) -> None:
        self._root = root
        self._paths = set(map(composed, paths))
        self._folders = {str(folder) for path in self._paths for folder in Path(path).parents}
        self.include = cache(self._include)

    def _include(self, pattern: str) -> bool:
        """A file, a folder or a glob. Git reports a link's target, and for a submodule only its folder."""
        for spelling in {os.path.normpath(self._root / pattern), os.path.realpath(self._root / pattern)}:
            path = composed(spelling)
            if path in self._folders or not self._paths.isdisjoint([path, *map(str, Path(path).parents)]):
                return True
            if is_glob(path) and any(covers(path, changed) for changed in self._paths):
                return True
        return False


def _uses_changed_file(notebook: Notebook, files: _ChangedFiles) -> bool:
    if notebook.workload and not notebook.inputs:
        return True  # it tests the cluster and its images, which git can't see
    used = [notebook.path, *(posixpath.join(notebook.cwd, pattern) for pattern in notebook.inputs)]
    used += [notebook.requirements_file] if notebook.requirements_file else []
    used += map(str, notebook.workload.manifests) if notebook.workload else []
    return any(map(files.include, used))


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
        before = {run.name: _essence(run) for run in expand(targets, overrides, catalogue.sources, ignored)}
    except UsageError:
        before = {}
    return {run for run in catalogue.runs if before.get(run.name) != _essence(run)}


def _essence(run: Variant) -> object:
    """A value added to a matrix changes none of the other runs."""
    return run.target.path, run.combination, {**run.target.settings, "matrix": None}
