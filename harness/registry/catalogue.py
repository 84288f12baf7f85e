"""Every run that the registry describes, before any is selected."""

import os
import posixpath
from dataclasses import dataclass
from pathlib import Path

from harness.errors import UsageError
from harness.model.options import Options
from harness.registry.dependencies import link_dependencies
from harness.registry.entries import Target, default_target, find_targets
from harness.registry.loading import Registry, find_registry, read_registry
from harness.registry.mistakes import Mistakes
from harness.registry.paths import Tree, is_glob, is_notebook, without_extension
from harness.registry.runs import Variant, expand
from harness.registry.selection.tag_expression import folded
from harness.registry.sources import Sources


@dataclass
class Catalogue:
    file: Path | None
    registry: Registry
    tree: Tree
    sources: Sources
    mistakes: Mistakes
    targets: list[Target]
    runs: list[Variant]
    tags: dict[str, str]  # each one's first spelling, by its folded form

    def tags_of(self, run: Variant) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.tags[folded(tag)] for tag in run.target.settings.get("tags", ())))


def load_catalogue(options: Options) -> Catalogue:
    """Mistakes are collected in it; only a registry too broken to go on with raises UsageError."""
    file = find_registry(options.registry)
    if file is None and not options.names:
        raise UsageError(
            "There is no notebooks.yaml here or above. Write one with `nbharness init`, "
            "name one with -f, or give the paths of notebooks."
        )
    mistakes = Mistakes(os.path.relpath(file) if file else "")
    registry = read_registry(file, mistakes) if file else Registry()
    tree = Tree(file.parent if file else Path.cwd())
    sources = Sources(tree.root)
    targets = find_targets(registry, tree, mistakes)
    targets += _unlisted_targets(options.names, targets, registry, tree)
    runs = expand(targets, options.parameter, sources, mistakes)
    link_dependencies(runs, tree, mistakes)
    tags: dict[str, str] = {}
    for target in targets:
        for tag in target.settings.get("tags", ()):
            tags.setdefault(folded(tag), tag)
    return Catalogue(file, registry, tree, sources, mistakes, targets, runs, tags)


def typed_path(word: str, tree: Tree) -> str:
    """A path on the command line is relative to the current folder, or else to the registry."""
    from_here = tree.locate(word, os.path.relpath(Path.cwd(), tree.root))
    if tree.exists(from_here) or (is_glob(word) and tree.notebooks(from_here)):
        return from_here
    return tree.locate(word)


def _unlisted_targets(
    words: tuple[str, ...], listed: list[Target], registry: Registry, tree: Tree
) -> list[Target]:
    """A path that no entry covers runs with the defaults, and so does a folder or glob that has no entry."""
    paths = {target.path for target in listed}
    names = {target.name for target in listed}
    stems = {posixpath.basename(without_extension(path)) for path in paths}
    unlisted: dict[str, Target] = {}
    for word in words:
        if word in names:
            continue
        found = [path for path in tree.notebooks(typed_path(word, tree)) if is_notebook(path)]
        if not found and word not in stems:  # by its name, as in the command to rerun it
            spellings = (f"{name}.ipynb" for name in (word, word.rpartition("[")[0]))
            found = [path for path in map(tree.locate, spellings) if tree.exists(path)][:1]
        if paths.isdisjoint(found):
            unlisted |= {path: default_target(path, registry) for path in found}
    for target in unlisted.values():
        if target.name in names:
            target.name = target.path
        names.add(target.name)
    return list(unlisted.values())
