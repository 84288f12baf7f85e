"""Turns the registry's entries into one target per notebook and name, with all its settings merged."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from harness.registry.loading import Registry, Settings
from harness.registry.mistakes import Mistakes, Written
from harness.registry.paths import Tree, composed, covers, is_glob, without_extension
from harness.text import some_of

_ADDING_KEYS = ("tags", "locks", "secrets", "cells")
_ALTERNATIVES = {"python": "kernel", "kernel": "python"}


@dataclass
class Target:
    """A notebook under one name. A matrix makes several runs of it."""

    name: str
    path: str
    line: int | None  # of its first entry; None if only the command line names it
    settings: Settings
    own_parameters: set[str] = field(default_factory=set)  # given by an entry, so it has to take them
    own_axes: set[str] = field(default_factory=set)  # likewise, of its matrix
    own_python: bool = False  # given by an entry, so --python is not meant for it
    shares_depends_on: bool = True  # it is from defaults or a glob, which may cover what it names

    def refine(self, entry: Settings, one_of_many: bool) -> None:
        own = {key: value for key, value in entry.items() if key not in ("name", "path", "exclude")}
        self.settings = _merged(self.settings, own)
        self.own_parameters |= own.get("parameters", {}).keys()
        self.own_axes |= own.get("matrix", {}).keys()
        self.own_python |= "python" in own
        if "depends_on" in own:
            self.shares_depends_on = one_of_many


def default_target(path: str, registry: Registry, line: int | None = None) -> Target:
    name = composed(without_extension(path)).encode("utf-8", "replace").decode()
    return Target(name, path, line, registry.defaults)


def find_targets(registry: Registry, tree: Tree, mistakes: Mistakes) -> list[Target]:
    targets: dict[str, Target] = {}
    by_path: defaultdict[str, list[Target]] = defaultdict(list)
    for entry in registry.entries:
        name: Written | None = entry.get("name")
        if "path" not in entry:
            if name:  # already reported; keep its name known, so that depends_on adds no second mistake
                targets.setdefault(name.text, Target(name.text, "", name.line, {}))
            continue
        located = tree.locate(entry["path"].text)
        paths = _paths_of(entry, located, tree, mistakes)
        for path in paths:
            if name or not by_path[path]:
                target = default_target(path, registry, (name or entry["path"]).line)
                target.name = composed(name.text) if name else target.name
                if (first := targets.setdefault(target.name, target)) is not target:
                    mistakes.add(
                        target.line, f'The name "{target.name}" is taken, on line {first.line}. Change one'
                    )
                by_path[path].append(target)
            for target in by_path[path][-1:] if name else by_path[path]:
                target.refine(entry, one_of_many=path != located)
    return list(targets.values())


def _paths_of(entry: Settings, located: str, tree: Tree, mistakes: Mistakes) -> list[str]:
    written: Written = entry["path"]
    matched = tree.notebooks(located)
    if not matched:
        missing = "matches no notebook" if is_glob(located) or tree.is_folder(located) else "does not exist"
        advice = "" if tree.is_folder(located) else tree.suggest(located)
        mistakes.add(
            written.line, f'"{written.text}" {missing}.{advice or " Paths are relative to the registry."}'
        )
        return [located]  # its other keys are still checked
    left_out = [tree.locate(pattern) for pattern in entry.get("exclude", ())]
    left_out += [f"**/{pattern}" for pattern in left_out if "/" not in pattern]
    paths = [path for path in matched if not any(covers(pattern, path) for pattern in left_out)]
    if not paths:
        mistakes.add(written.line, f'exclude leaves nothing of "{written.text}". Narrow it, or use skip')
    if "name" in entry and len(paths) > 1:
        mistakes.add(
            entry["name"].line,
            f'The name "{entry["name"].text}" can\'t go to {len(paths)} notebooks ({some_of(paths, 3)}). '
            "Name one file, or use a tag",
        )
        return paths[:1]
    return paths


def _merged(earlier: Settings, later: Settings) -> Settings:
    merged: Settings = _merged_by_key(earlier, later)
    for key in later:
        if key in _ADDING_KEYS:
            merged[key] = (*earlier.get(key, ()), *later[key])
        elif key in _ALTERNATIVES:
            merged.pop(_ALTERNATIVES[key], None)
    return merged


def _merged_by_key(earlier: Any, later: Any) -> Any:
    """A parameter's value is a Given, not a dict, and so is replaced whole."""
    if not (isinstance(earlier, dict) and isinstance(later, dict)):
        return later
    return earlier | {key: _merged_by_key(earlier.get(key), value) for key, value in later.items()}
