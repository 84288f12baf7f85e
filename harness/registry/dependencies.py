"""Resolves depends_on, finds its cycles, and follows it in either direction."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from harness.registry.entries import Target
from harness.registry.mistakes import Mistakes
from harness.registry.names import Names
from harness.registry.paths import Tree
from harness.registry.runs import Variant

_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[]*\])")


def link_dependencies(runs: list[Variant], tree: Tree, mistakes: Mistakes) -> None:
    names = Names(runs)
    targets = {run.target.name: run.target for run in runs}
    needed = {name: _resolve(target, names, tree, mistakes) for name, target in targets.items()}
    shared = {name: tuple(lines) for name, lines in needed.items()}
    for run in runs:
        run.depends_on = shared[run.target.name]
    edges = {name: {run.target.name: line for run, line in lines.items()} for name, lines in needed.items()}
    _report_cycles(edges, mistakes)


def with_dependencies(runs: Iterable[Variant], among: Sequence[Variant]) -> list[Variant]:
    """Return them and all that they need, in the order of `among`."""
    needed = reachable(runs, {run: run.depends_on for run in among})
    return [run for run in among if run in needed]


def dependants_of(runs: Sequence[Variant]) -> dict[Variant, list[Variant]]:
    dependants: defaultdict[Variant, list[Variant]] = defaultdict(list)
    for run in runs:
        for needed in run.depends_on:
            dependants[needed].append(run)
    return dependants


def never_started(runs: Sequence[Variant]) -> set[Variant]:
    """Return those that have `skip`, and those that depend on one that has."""
    return reachable((run for run in runs if run.target.settings.get("skip")), dependants_of(runs))


def reachable(start: Iterable[Variant], edges: Mapping[Variant, Sequence[Variant]]) -> set[Variant]:
    found = set(start)
    pending = list(found)
    while pending:
        new = set(edges.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


def _resolve(target: Target, names: Names, tree: Tree, mistakes: Mistakes) -> dict[Variant, int]:
    """Return the runs that it needs, each with the line that says so."""
    needed: dict[Variant, int] = {}
    for written in target.settings.get("depends_on", ()):
        whole = names.named(written.text) or names.of_file(written.text)
        words = [written.text] if whole else _COMMA_OUTSIDE_BRACKETS.split(written.text)
        for word in filter(None, map(str.strip, words)):
            try:
                needed |= dict.fromkeys(names.find(word, tree.locate(word)), written.line)
            except ValueError as error:
                mistakes.add(written.line, f"depends_on: {error}")
    if target.shares_depends_on:
        return {run: line for run, line in needed.items() if run.target is not target}
    return needed


def _report_cycles(edges: dict[str, dict[str, int]], mistakes: Mistakes) -> None:
    """Not `graphlib`, which stops at the first. No recursion: a chain may be thousands long."""
    seen: set[str] = set()
    for start in edges:
        trail = {} if start in seen else {start: iter(edges[start])}
        while trail:
            current = next(reversed(trail))
            seen.add(current)
            following = next(trail[current], None)
            if following is None:
                del trail[current]
            elif following in trail:
                names = list(trail)
                cycle = " -> ".join([*names[names.index(following) :], following])
                mistakes.add(
                    edges[current][following], f"depends_on has a cycle: {cycle}. Remove one of these"
                )
            elif following not in seen:
                trail[following] = iter(edges[following])
