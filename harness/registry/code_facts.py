"""The fields of the plan that come from a notebook's code: its digest, first imports and namespaces."""

import ast
import hashlib
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from harness.model.plan import CellRule, Notebook, Plan
from harness.notebook_file.reading import why_left_as_text
from harness.notebook_file.text_formats import code_cells_left_as_text, is_text_format
from harness.registry.notebook_code import Cell, cells_that_run, is_in_python
from harness.registry.schema.workload_values import NAMESPACE_NAME
from harness.registry.sources import Sources

_INLINE_PLOTS = re.compile(r"(?m)^%matplotlib +inline *(#.*)?$")
_FOR_A_NAMESPACE = r"(?i:\w*namespace(?:_?name)?|(?:\w+_)?ns)"
_VALUE = rf"(?P<value>{NAMESPACE_NAME})"
_NAMESPACE_PATTERNS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        rf"""\b(?P<name>{_FOR_A_NAMESPACE})(?:["']\]|: *str)? *= *["']{_VALUE}["'](?! *[+%.])""",
        rf"""["']namespace["'] *: *["']{_VALUE}["'](?! *[+%.])""",
        rf"""^[ \t]*namespace: *(["']?){_VALUE}\1 *$""",  # YAML in a string
        rf"""\b(?:getenv|environ\.get)\(\s*["'](?P<variable>(?!NBHARNESS_){_FOR_A_NAMESPACE})["'],\s*["']{_VALUE}["']""",
        rf"""\b(?:kubectl|helm|oc)\b[^|;&\n]*?[ "'](?:-n|--namespace)[ ="',]+{_VALUE}(?![^\s"';|)])""",
        rf"""\b(?:create|list)_namespaced_(?!custom)\w+\(\s*["']{_VALUE}["']""",
        rf"""_namespaced_custom_object\(\s*[^,=()]+,[^,=()]+,\s*["']{_VALUE}["']""",
    )
]


def with_code_facts(plan: Plan, sources: Sources) -> Plan:
    @cache
    def of_file(path: str, rules: tuple[CellRule, ...]) -> tuple[str, tuple[str, ...]]:
        source = sources.notebook(path)
        if source is None:
            return "", ()
        imports = leading_imports(cells_that_run(source, rules)) if is_in_python(source) else ()
        return _digest(source), tuple(dict.fromkeys(imports))

    def completed(notebook: Notebook) -> Notebook:
        digest, imports = of_file(notebook.path, notebook.cells)
        workload = notebook.workload
        if workload:
            workload = replace(workload, namespaces_in_code=tuple(named_namespaces(notebook, sources)))
        return replace(
            notebook,
            code_digest=digest,
            leading_imports=imports,
            workload=workload,
            warnings=(*notebook.warnings, *cells_left_as_text(notebook.path, sources)),
        )

    return replace(plan, notebooks=tuple(map(completed, plan.notebooks)))


def leading_imports(cells: Iterator[Cell]) -> Iterator[str]:
    """`from a import b` gives `a` and `a.b`, since only importing it shows whether `b` is a module."""
    for cell in cells:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about the user's escape sequences
                statements = ast.parse(_before_any_magic(cell["source"])).body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return
        holds_parameters = {"parameters", "injected-parameters"} & set(cell["tags"])
        for statement in statements:
            match statement:
                case ast.Import(names=aliases):
                    yield from (alias.name for alias in aliases)
                case ast.ImportFrom(module="__future__"):
                    pass
                case ast.ImportFrom(module=str(module), names=aliases, level=0):
                    yield module
                    yield from (f"{module}.{alias.name}" for alias in aliases if alias.name != "*")
                case ast.Expr(value=ast.Constant(value=str())):
                    pass
                case ast.Assign(targets=[ast.Name() | ast.Tuple()]) | ast.AnnAssign(target=ast.Name()):
                    if not holds_parameters or not _is_literal(statement.value):
                        return
                case _:
                    return
        if "nbmake" in cell["metadata"]:  # code of its own runs after this cell
            return


def named_namespaces(notebook: Notebook, sources: Sources) -> dict[str, int]:
    """Return each namespace that the code spells out, with its first cell; 0 for a parameter's value."""
    found = dict.fromkeys(_given_namespaces(notebook.parameters), 0)
    source = sources.notebook(notebook.path)
    for cell in cells_that_run(source, notebook.cells) if source else ():
        text = re.sub(r"(?m)^[ \t]*#.*", "", cell["source"])
        is_replaced = {"parameters", "injected-parameters"} & set(cell["tags"])
        for match in (match for pattern in _NAMESPACE_PATTERNS for match in pattern.finditer(text)):
            holder = match.groupdict()
            is_given = is_replaced and holder.get("name") in notebook.parameters
            if not is_given and holder.get("variable") not in notebook.env:
                found.setdefault(match["value"], cell["number"])
    return found


def cells_left_as_text(path: str, sources: Sources) -> Iterator[str]:
    source = sources.notebook(path) if is_text_format(path) else None
    return map(why_left_as_text, code_cells_left_as_text(source) if source else ())


def _given_namespaces(parameters: Mapping[str, Any]) -> Iterator[str]:
    for name, value in parameters.items():
        is_name = isinstance(value, str) and re.fullmatch(NAMESPACE_NAME, value)
        if is_name and re.fullmatch(_FOR_A_NAMESPACE, name):
            yield value


def _digest(notebook: dict[str, Any]) -> str:
    cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    content = json.dumps([(cell["source"], cell["metadata"].get("tags", [])) for cell in cells])
    return hashlib.sha256(content.encode()).hexdigest()


def _before_any_magic(source: str) -> str:
    """A magic is a statement like any other, so `pass` stands for it and for all that follows."""
    return re.sub(r"(?ms)^[%!].*", "pass", _INLINE_PLOTS.sub("", source))


def _is_literal(value: ast.expr | None) -> bool:
    try:
        ast.literal_eval(value or "None")
    except (ValueError, TypeError, RecursionError, OverflowError):
        return False
    return True
