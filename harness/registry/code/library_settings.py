"""Which libraries a statement changes a setting of. Many keep theirs in native code, where we can't look."""

import ast
import re
from collections.abc import Iterator

_SETTER = re.compile(
    r"(set|use|enable|disable|switch|register|update|reset|init)(_\w+)?|seterr|rc|rcdefaults|config\w*"
)


def libraries_set_by(statement: ast.stmt, names: dict[str, str]) -> Iterator[str]:
    """`names` has what each name was imported as, and gains the statement's own imports."""
    for node in ast.walk(statement):
        match node:
            case ast.Import(names=aliases):
                for alias in aliases:
                    top = alias.name.partition(".")[0]
                    names[alias.asname or top] = alias.name if alias.asname else top
            case ast.ImportFrom(module=str(module), names=aliases, level=0):
                names |= {alias.asname or alias.name: f"{module}.{alias.name}" for alias in aliases}
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
                yield from _path(node, names)[:1]
            case ast.Call(func=function) if (path := _path(function, names)) and _SETTER.fullmatch(path[-1]):
                yield path[0]


def _path(node: ast.expr, names: dict[str, str]) -> list[str]:
    """`plt.style.use` gives matplotlib, pyplot, style and use. What was not imported gives nothing."""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute | ast.Subscript):
        if isinstance(node, ast.Attribute):
            attributes.insert(0, node.attr)
        node = node.value
    origin = names.get(node.id) if isinstance(node, ast.Name) else None
    return [*origin.split("."), *attributes] if origin else []
