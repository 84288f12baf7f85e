"""Which modules are imported ahead for which notebooks, and which launchers a notebook can be forked from.

A kernel is forked only from a process whose modules its notebook is expected to import. So what a library
does when it is imported never reaches a notebook that has no use for it. The processes form a tree: each
branch imports what all its notebooks share, and its own branches go on from there.
"""

import contextlib
import glob
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from harness.execution.job import LauncherSpec
from harness.execution.kernel.roots import can_fork, root_of
from harness.model.plan import Notebook
from harness.project.interpreter import UnknownInterpreter, probe

MOST_ROOTS = 6
MOST_BRANCHES = 200
WORTHWHILE_SECONDS = 0.04  # what a branch has to save
# Until a kernel has timed an import, it is judged by its size.
SECONDS_FOR_A_FILE, SECONDS_FOR_A_PACKAGE, SECONDS_FOR_A_SUBMODULE = 0.001, 0.04, 0.08
MOST_FILES = 1500


def launchers_for(notebooks: Iterable[Notebook], root: Path, imports_ahead: bool) -> tuple[LauncherSpec, ...]:
    """Each after the one that it is forked from, and the most used first."""
    groups = defaultdict[LauncherSpec, list[Notebook]](list)
    for notebook in notebooks if can_fork() else ():
        if not (notebook.kernel or notebook.pod):
            groups[root_of(notebook)].append(notebook)
    launchers: list[LauncherSpec] = []
    for trunk, group in sorted(groups.items(), key=lambda pair: -len(pair[1]))[:MOST_ROOTS]:
        launchers.append(trunk)
        if imports_ahead:
            launchers += _branches(trunk, group, _Costs(trunk, group, root))
    users = Counter(
        usable_launchers(notebook, launchers)[0]
        for trunk, group in groups.items()
        if trunk in launchers
        for notebook in group
    )
    return tuple(replace(spec, users=users[spec]) for spec in launchers)


def usable_launchers(notebook: Notebook, launchers: Iterable[LauncherSpec]) -> list[LauncherSpec]:
    """Those to ask for its kernel, the best first."""
    trunk, wanted, env = root_of(notebook), set(_wanted(notebook)), set(notebook.env.items())
    usable = [
        spec for spec in launchers if wanted >= {*spec.modules} and env >= spec.env and spec.root == trunk
    ]
    return sorted(usable, key=lambda spec: (-spec.seconds, -len(spec.modules)))


def _wanted(notebook: Notebook) -> list[str]:
    names = (*notebook.preload, *notebook.imports, *notebook.learned.imports)
    return [] if notebook.learned.true_imports else _with_packages(names)


def _before_settings(notebook: Notebook) -> list[str]:
    counts = [count for _, count in notebook.library_settings]
    return _with_packages(notebook.imports[: min(counts)]) if counts else _wanted(notebook)


def _with_packages(names: Iterable[str]) -> list[str]:
    """Each module after its packages."""
    paths = (name.split(".") for name in names)
    return list(dict.fromkeys(".".join(path[:end]) for path in paths for end in range(1, len(path) + 1)))


class _Costs:
    """The seconds that an import takes, or None if it is nothing for a launcher to import."""

    def __init__(self, trunk: LauncherSpec, notebooks: Sequence[Notebook], root: Path) -> None:
        self._trunk, self._root = trunk, root
        self._measured: dict[str, float] = {}
        for notebook in notebooks:
            for name, seconds in notebook.learned.imports.items():
                self._measured[name] = max(seconds, self._measured.get(name, 0))
        self._stated = {name for notebook in notebooks for name in notebook.preload}
        self._folders: Callable[[], list[str]] = cache(self._find_folders)
        self.of: Callable[[str], float | None] = cache(self._estimate)

    def _find_folders(self) -> list[str]:
        with contextlib.suppress(UnknownInterpreter):
            if self._trunk.python:
                return probe(self._trunk.python, self._root / (self._trunk.folder or "")).import_folders
        return list(filter(os.path.isdir, sys.path))

    def _is_loose(self, package: str) -> bool:
        """What only PYTHONPATH finds is often more of a script than a library."""
        entries = (os.environ | dict(self._trunk.env)).get("PYTHONPATH", "").split(os.pathsep)
        folders = (self._root / (self._trunk.folder or "") / one for one in entries if "-packages" not in one)
        ends = (".py", "/__init__.py")
        return any((one / f"{package}{end}").is_file() for one in folders for end in ends) and any(entries)

    def _estimate(self, name: str) -> float | None:
        package = name.partition(".")[0]
        is_unasked = not any(f"{one}.".startswith(f"{name}.") for one in self._stated)
        if is_unasked and (package in sys.stdlib_module_names or self._is_loose(package)):
            return None
        if name in self._measured:
            return self._measured[name]
        paths = [os.path.join(folder, *name.split(".")) for folder in self._folders()]
        folder = next(filter(os.path.isdir, paths), None)
        if name == package:
            return SECONDS_FOR_A_PACKAGE + SECONDS_FOR_A_FILE * (_count_files(folder) if folder else 0)
        is_module = folder or name in self._stated or any(map(_is_module_file, paths))
        return SECONDS_FOR_A_SUBMODULE if is_module else None  # `from a import b` may name anything


def _is_module_file(path: str) -> bool:
    is_native = os.path.isdir(os.path.dirname(path)) and glob.glob(f"{glob.escape(path)}.*so")
    return os.path.exists(f"{path}.py") or bool(is_native)


def _count_files(package: str) -> int:
    count = 0
    for _, folders, files in os.walk(package):
        is_code = "__init__.py" in files
        folders[:] = [name for name in folders if is_code and name not in ("tests", "__pycache__")]
        count += len(files) * is_code
        if count > MOST_FILES:
            break
    return count


def _branches(trunk: LauncherSpec, notebooks: Sequence[Notebook], costs: _Costs) -> list[LauncherSpec]:
    """Each time, the module that saves most gets a branch, for the notebooks that import it."""
    wants = {one.name: [name for name in _wanted(one) if costs.of(name) is not None] for one in notebooks}
    branches: list[LauncherSpec] = []
    pending = [(trunk, list(notebooks))]
    for parent, group in pending:
        while group and len(branches) < MOST_BRANCHES:
            if not (chosen := _saving_most(group, wants, parent, costs)):
                break
            members = [one for one in group if chosen in wants[one.name]]
            group = [one for one in group if chosen not in wants[one.name]]
            shared = set.intersection(*({*wants[one.name]} for one in members)) - {*parent.modules}
            first = chosen.partition(".")[0]
            ordered = sorted(wants[members[0].name], key=lambda name: name.partition(".")[0] != first)
            # What follows a setting may be refused, and is not to take the rest with it.
            early = shared.intersection(*(_before_settings(one) for one in members))
            added = tuple(name for name in ordered if name in early) or tuple(
                name for name in ordered if name in shared and name.partition(".")[0] == first
            )
            branch = replace(
                parent,
                env=frozenset.intersection(*(frozenset(one.env.items()) for one in members)),
                modules=parent.modules + added,
                seconds=parent.seconds + sum(costs.of(name) or 0 for name in added),
                parent=parent,
            )
            branches.append(branch)
            pending.append((branch, members))
    return branches


def _saving_most(
    group: Sequence[Notebook], wants: Mapping[str, list[str]], parent: LauncherSpec, costs: _Costs
) -> str | None:
    users = Counter(name for one in group for name in wants[one.name] if name not in parent.modules)
    savings = {name: (count - 1) * (costs.of(name) or 0) for name, count in users.items()}
    stated = (name for one in group for name in one.preload if name in users)
    best = max(savings, key=savings.__getitem__, default=None)
    return best if best and savings[best] >= WORTHWHILE_SECONDS else next(stated, None)
