"""The modules that a notebook's text is sure to import. What a run shows is added to that later."""

import ast
import contextlib
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from harness.notebook_file.cells import PlannedCell
from harness.notebook_file.syntax import parse_cell, parse_python
from harness.registry.code.library_settings import libraries_set_by

MOST_OWN_MODULES = 50
# What a magic imports.
_MAGICS = {"%matplotlib": "matplotlib.pyplot", "%pylab": "matplotlib.pylab"}


class Setting(NamedTuple):
    """A statement that changes one, such as `torch.set_default_dtype(...)`."""

    library: str


class Imports(NamedTuple):
    modules: tuple[str, ...] = ()
    settings: tuple[tuple[str, int], ...] = ()  # see Notebook.library_settings


def imports_of(cells: Iterable[PlannedCell], folder: Path, root: Path) -> Imports:
    """A module of its own, in its folder or above, is left out, and what that does takes its place."""
    steps: list[str | Setting] = []
    names: dict[str, str] = {}
    for source in (cell.source for cell in cells):
        steps += [name for magic, name in _MAGICS.items() if f"\n{magic}" in f"\n{source}"]
        if (names or "import" in source) and (tree := parse_cell(source)):
            steps += _steps_in(tree.body, names)
    folders = (folder, *(one for one in folder.parents if one.is_relative_to(root)))
    pending, followed = steps[::-1], 0
    modules: list[str] = []
    settings: dict[str, int] = {}
    seen: set[str | Setting] = set()
    while pending:
        step = pending.pop()
        library = step.library if isinstance(step, Setting) else step.partition(".")[0]
        if step in seen or library in sys.stdlib_module_names:
            continue
        seen.add(step)
        if isinstance(step, Setting):
            settings[library] = len(modules)
        elif (own := _own_module(step, folders)) is None:
            modules.append(step)
        elif (followed := followed + 1) <= MOST_OWN_MODULES:
            pending += own[::-1]
    return Imports(tuple(modules), tuple(settings.items()))


def _own_module(name: str, folders: tuple[Path, ...]) -> list[str | Setting] | None:
    """Its steps. Above the notebook's folder, a package is more likely the installed library's source."""
    top, *rest = name.split(".")
    for folder in folders:
        if (folder / f"{top}.py").is_file():
            return _steps_of_file(folder / f"{top}.py", "")
        if folder is folders[0] and (folder / top / "__init__.py").is_file():
            path = folder.joinpath(top, *rest)
            package = _steps_of_file(folder / top / "__init__.py", top)
            inner = _steps_of_file(path / "__init__.py", name)
            return [*package, *inner, *_steps_of_file(path.with_suffix(".py"), name.rpartition(".")[0])]
    return None


def _steps_of_file(file: Path, package: str) -> list[str | Setting]:
    with contextlib.suppress(OSError):
        return list(_steps_of_text(file.read_text("utf-8", "replace"), package))
    return []


@cache
def _steps_of_text(text: str, package: str) -> tuple[str | Setting, ...]:
    return tuple(_steps_in(tree.body, {}, package)) if (tree := parse_python(text)) else ()


def _steps_in(
    statements: list[ast.stmt], names: dict[str, str], package: str = ""
) -> Iterator[str | Setting]:
    """A setting anywhere in a block counts as made before the block's imports."""
    for statement in statements:
        yield from map(Setting, libraries_set_by(statement, names))
        yield from _imports_in([statement], package)


def _imports_in(statements: list[ast.stmt], package: str) -> Iterator[str]:
    """`from a import b` gives `a.b` too, which may be a module. What depends on a condition is left out."""
    for statement in statements:
        match statement:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases, level=level) if level == 0 or (
                level == 1 and package
            ):
                base = ".".join(filter(None, [package * level, module]))
                yield base
                yield from (f"{base}.{alias.name}" for alias in aliases if alias.name != "*")
            case ast.Try(body=body) | ast.With(body=body):
                yield from _imports_in(body, package)
