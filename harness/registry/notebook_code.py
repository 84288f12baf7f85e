"""What a notebook's code declares, assigns, reads and imports, found without running it."""

import ast
import contextlib
import keyword
import re
import textwrap
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

_CELL_MAGIC = re.compile(r"\s*%%(\w+)(.*)\n?")
_MAGICS_OF_PYTHON = ("time", "timeit", "capture", "prun", "debug")
_MAGIC_LINE = re.compile(
    r"^(?P<indent>[ \t]*)(?P<target>\w[\w, ]*=[ \t]*)?(?P<magic>(?:!(?!=)|%[a-zA-Z])(?:.*\\\n)*.*)$",
    re.MULTILINE,
)
_HELP_LINE = re.compile(r"^([ \t]*)(\?{1,2}[\w.*]+|[\w.*]+\?{1,2})[ \t]*$", re.MULTILINE)
_EXPANDED = re.compile(r"\$\w+|\{[^{}]*\}")  # what IPython evaluates in a magic's line
_ASSIGNMENT = re.compile(
    r"^(?:(?:val|var|let|const) +)?([\w.]+) *(?::[^=\n]+)?(?:=(?!=)|<-) *(.*)", re.MULTILINE
)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass
class NotebookCode:
    """Cells count from 1, over all cells."""

    parameters_cell: int | None = None
    declared: dict[str, None] = field(default_factory=dict)  # in the parameters cell, in order
    literals: dict[str, Any] = field(default_factory=dict)  # the values of those, where they are literals
    assigned: dict[str, int] = field(default_factory=dict)  # at module level, by which other cell first
    overwritten: dict[str, int] = field(default_factory=dict)  # declared, and later set to a literal
    read: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)  # top-level packages

    def takes(self, name: str) -> bool:
        return name in self.declared or (name in self.read and name not in self.assigned)


@dataclass
class _Scope:
    bound: dict[str, None] = field(default_factory=dict)
    read: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)


def is_in_python(notebook: dict[str, Any]) -> bool:
    metadata = notebook["metadata"]
    language = metadata.get("kernelspec", {}).get("language") or metadata.get("language_info", {}).get("name")
    return "python" in str(language or "python").lower()


def analyse(notebook: dict[str, Any]) -> NotebookCode:
    code = NotebookCode()
    is_python = is_in_python(notebook)
    for number, cell in enumerate(notebook["cells"], 1):
        tags = cell["metadata"].get("tags", [])
        if cell["cell_type"] != "code" or "injected-parameters" in tags:
            continue
        declares = "parameters" in tags and code.parameters_cell is None  # papermill injects after the first
        if "skip-execution" in tags and not declares:
            continue
        tree = _parsed(cell["source"]) if is_python else None
        scope, literals = (_scope(tree.body), {}) if tree else _guessed(cell["source"])
        if tree and (declares or scope.bound.keys() & code.declared):
            literals = _literals(tree)
        code.read |= scope.read
        code.imports |= scope.imports
        if declares:
            code.parameters_cell, code.declared, code.literals = number, scope.bound, literals
            continue
        for name in scope.bound:
            code.assigned.setdefault(name, number)
            if name in code.declared and name in literals:
                code.overwritten.setdefault(name, number)
    return code


def _parsed(source: str) -> ast.Module | None:
    """IPython's own transformer would do, but importing it takes longer than all the rest of planning."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the user's escape sequences
        for as_python in (str, _without_magics):
            with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
                return ast.parse(as_python(source))
    return None


def _without_magics(source: str) -> str:
    if cell_magic := _CELL_MAGIC.match(source):
        body = source[cell_magic.end() :] if cell_magic[1] in _MAGICS_OF_PYTHON else ""
        return f"{_names_expanded(cell_magic[2])}\n{_without_magics(body)}"
    return _HELP_LINE.sub(r"\1pass", _MAGIC_LINE.sub(_magic_as_python, textwrap.dedent(source)))


def _magic_as_python(line: re.Match[str]) -> str:
    timed = re.fullmatch(r"%(?:time|timeit|prun) +(?:-[nr] ?\d+ +|-\w +)*(.+)", line["magic"])
    return line["indent"] + (line["target"] or "") + (timed[1] if timed else _names_expanded(line["magic"]))


def _names_expanded(line: str) -> str:
    """Return an expression that reads the variables of `!echo $a {b}`."""
    names = re.findall(r"[^\W\d]\w*", " ".join(_EXPANDED.findall(line)))
    return f"print({', '.join(name for name in names if not keyword.iskeyword(name))})"


def _scope(statements: Iterable[ast.AST]) -> _Scope:
    """Not `symtable`, which rejects top-level await and treats comprehensions differently by version."""
    scope = _Scope()
    global_names: list[str] = []
    pending = list(statements)[::-1]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name):  # first, as most nodes are names
            if isinstance(node.ctx, ast.Store):
                scope.bound[node.id] = None
            else:
                scope.read.add(node.id)
            continue
        outside, inside = _split_by_scope(node)
        pending += outside[::-1]
        if inside:
            inner = _scope(inside)
            # A class's names hide nothing from its methods, or from `size = size`.
            scope.read |= inner.read if isinstance(node, ast.ClassDef) else inner.read - inner.bound.keys()
            scope.imports |= inner.imports
        match node:
            case ast.arg(arg=name):
                scope.bound[name] = None
            case ast.Global(names=names):
                global_names += names
            case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
                modules = (
                    [node.module or ""] if isinstance(node, ast.ImportFrom) else [a.name for a in aliases]
                )
                scope.imports |= {module.partition(".")[0] for module in modules}
                scope.bound |= {(alias.asname or alias.name).partition(".")[0]: None for alias in aliases}
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
                scope.bound[name] = None
            case (
                ast.ExceptHandler(name=str(name))
                | ast.MatchAs(name=str(name))
                | ast.MatchStar(name=str(name))
            ):
                scope.bound[name] = None
    for name in global_names:
        scope.bound.pop(name, None)
    return scope


def _split_by_scope(node: ast.AST) -> tuple[list[ast.AST], list[ast.AST]]:
    """Return the node's children that run in its scope, and those that run in a scope of their own."""
    if isinstance(node, _FUNCTIONS):
        arguments = list(ast.iter_child_nodes(node.args))
        names = [argument for argument in arguments if isinstance(argument, ast.arg)]
        defaults = [argument for argument in arguments if not isinstance(argument, ast.arg)]
        if isinstance(node, ast.Lambda):
            return defaults, [*names, node.body]
        return [*defaults, *node.decorator_list], [*names, *node.body]
    if isinstance(node, ast.ClassDef):
        return [*node.bases, *node.keywords, *node.decorator_list], list(node.body)
    if isinstance(node, _COMPREHENSIONS):
        return [node.generators[0].iter], list(ast.iter_child_nodes(node))
    return list(ast.iter_child_nodes(node)), []


def _literals(tree: ast.Module) -> dict[str, Any]:
    literals: dict[str, Any] = {}
    for statement in tree.body:
        if isinstance(statement, ast.Assign):
            pairs = [(target, statement.value) for target in statement.targets]
        elif isinstance(statement, ast.AnnAssign) and statement.value:
            pairs = [(statement.target, statement.value)]
        else:
            pairs = []
        for name in _scope([statement]).bound:
            literals.pop(name, None)
        for target, value in pairs:  # grows as tuples are unpacked
            if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
                pairs += zip(target.elts, value.elts, strict=False)
            elif isinstance(target, ast.Name):
                with contextlib.suppress(ValueError, TypeError, RecursionError, OverflowError):
                    literals[target.id] = ast.literal_eval(value)
    return literals


def _guessed(source: str) -> tuple[_Scope, dict[str, Any]]:
    """For another language, or Python that is newer than this one's or broken."""
    assignments = dict(_ASSIGNMENT.findall(source))
    numbers = {name: re.match(r"\d{1,15}(\.\d+)?(?= *(#|;|$))", value) for name, value in assignments.items()}
    words = {*re.findall(r"\w+", source), *re.findall(r"[\w.]+", source)}
    imports = set(re.findall(r"^[ \t]*(?:import|from) +(\w+)", source, re.MULTILINE))
    literals = {name: (float if n[1] else int)(n[0]) for name, n in numbers.items() if n}
    return _Scope(dict.fromkeys(assignments), words, imports), literals
