"""The modules that a notebook's text is sure to import. What a run shows is added to that later."""

import ast
import contextlib
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from harness.notebook_file.cells import PlannedCell
from harness.notebook_file.syntax import parse_cell, parse_python

MOST_OWN_MODULES = 50
# What a magic imports.
_MAGICS = {"%matplotlib": "matplotlib.pyplot", "%pylab": "matplotlib.pylab"}


def imports_of(cells: Iterable[PlannedCell], folder: Path, root: Path) -> tuple[str, ...]:
    """A module of its own, in its folder or above, is left out, and those that it imports are added."""
    names: dict[str, None] = {}
    for source in (cell.source for cell in cells):
        names |= {name: None for magic, name in _MAGICS.items() if f"\n{magic}" in f"\n{source}"}
        if "import" in source and (tree := parse_cell(source)):
            names |= dict.fromkeys(_imports_in(tree.body))
    folders = (folder, *(one for one in folder.parents if one.is_relative_to(root)))
    pending, found, followed = list(names), [], 0
    for name in pending:
        if name.partition(".")[0] in sys.stdlib_module_names:
            continue
        if (own := _own_module(name, folders)) is None:
            found.append(name)
        elif (followed := followed + 1) <= MOST_OWN_MODULES:
            pending += [other for other in own if other not in pending]
    return tuple(found)


def _own_module(name: str, folders: tuple[Path, ...]) -> list[str] | None:
    """Its imports. Above the notebook's folder, a package is more likely the installed library's source."""
    top, *rest = name.split(".")
    for folder in folders:
        if (folder / f"{top}.py").is_file():
            return _imports_of_file(folder / f"{top}.py", "")
        if folder is folders[0] and (folder / top / "__init__.py").is_file():
            path = folder.joinpath(top, *rest)
            package = _imports_of_file(folder / top / "__init__.py", top)
            inner = _imports_of_file(path / "__init__.py", name)
            return [*package, *inner, *_imports_of_file(path.with_suffix(".py"), name.rpartition(".")[0])]
    return None


def _imports_of_file(file: Path, package: str) -> list[str]:
    with contextlib.suppress(OSError):
        return list(_imports_of_text(file.read_text("utf-8", "replace"), package))
    return []


@cache
def _imports_of_text(text: str, package: str) -> tuple[str, ...]:
    return tuple(_imports_in(tree.body, package)) if (tree := parse_python(text)) else ()


def _imports_in(statements: list[ast.stmt], package: str = "") -> Iterator[str]:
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
