"""Which parameters a run gets, and what is wrong with the names that it is given."""

import builtins
from collections.abc import Iterator, Mapping
from typing import Any

from harness.errors import did_you_mean
from harness.model.plan import FromEnv
from harness.registry.entries import Target
from harness.registry.mistakes import Mistakes
from harness.registry.notebook_code import NotebookCode
from harness.registry.runs import Variant
from harness.registry.schema.yaml_reader import from_env
from harness.registry.sources import Sources
from harness.text import some_of


def given_values(run: Variant, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return all that is offered to the run, whether its notebook takes it or not."""
    given = run.target.settings.get("parameters", {}) | run.combination
    return {name: parameter.value for name, parameter in given.items()} | dict(overrides)


def with_secrets(value: Any) -> Any:
    """`harness.run` takes a secret as the registry does, as {"from_env": NAME}."""
    if type(value) is list:
        return [with_secrets(item) for item in value]
    if type(value) is not dict:
        return value
    if value.keys() == {"from_env"}:
        return from_env(str(value["from_env"]))
    return {key: with_secrets(item) for key, item in value.items()}


def secret_variables(value: Any) -> Iterator[str]:
    if isinstance(value, FromEnv):
        yield value.variable
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from secret_variables(item)


def check_own_parameters(target: Target, sources: Sources, mistakes: Mistakes) -> None:
    lines = [(name, target.settings["parameters"][name].line) for name in sorted(target.own_parameters)]
    lines += [(axis, target.settings["matrix"][axis][0].line) for axis in sorted(target.own_axes)]
    for name, line in lines:
        if (code := sources.code(target.path)) and not code.takes(name):
            mistakes.add(line, why_not_taken(name, target.path, code))


def check_overrides(
    overrides: Mapping[str, Any], runs: list[Variant], sources: Sources, mistakes: Mistakes
) -> None:
    paths = list(dict.fromkeys(run.target.path for run in runs))
    for name in overrides:
        if not paths or any(sources.takes(path, name) for path in paths):
            continue
        codes = {path: code for path in paths if (code := sources.code(path))}
        assigning = next((path for path, code in codes.items() if name in code.assigned), None)
        if assigning or len(paths) == 1:
            path = assigning or paths[0]
            mistakes.add(None, f"-p {name}: {why_not_taken(name, path, codes[path])}")
        else:
            advice = _nearest(name, list(codes.values()))
            mistakes.add(None, f'-p {name}: no selected notebook takes a parameter "{name}".{advice}')


def why_not_taken(name: str, path: str, code: NotebookCode) -> str:
    if name not in code.assigned:
        return f'{path} takes no parameter "{name}".{_nearest(name, [code])}'
    cell = code.assigned[name]
    remedy = (
        f'Move the assignment to cell {code.parameters_cell}, the first one tagged "parameters"'
        if code.parameters_cell
        else f'Tag cell {cell} "parameters"'
    )
    return f'cell {cell} of {path} assigns "{name}", so the value would be overwritten. {remedy}'


def _nearest(name: str, codes: list[NotebookCode]) -> str:
    declared = list(dict.fromkeys(known for code in codes for known in code.declared))
    free = {known for code in codes for known in code.read if code.takes(known)} - set(dir(builtins))
    if near := did_you_mean(name, declared) or did_you_mean(name, sorted(free)):
        return near
    if declared:
        return f" Declared are: {some_of(declared, 8)}."
    return ' Assign it in a cell tagged "parameters".'
