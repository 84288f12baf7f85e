"""Finds what is well formed, yet refers to nothing or clashes: cell rules, ports, inputs and paired files."""

import glob
import os
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from harness.errors import did_you_mean
from harness.globs import input_pattern
from harness.model.plan import CellRule, Notebook
from harness.notebook_file.cells import chooses, code_cells, code_of
from harness.notebook_file.reading import is_marked
from harness.registry.runs.catalogue import Catalogue
from harness.registry.runs.entries import Target
from harness.registry.runs.paths import is_ipynb
from harness.registry.runs.sources import Sources
from harness.text import one_line, some_of


def check_cell_rules(catalogue: Catalogue) -> None:
    """An entry's rule has to match in one of its notebooks. Else an edit would switch it off unseen."""
    covered: defaultdict[tuple[CellRule, int], list[Target]] = defaultdict(list)
    for target in catalogue.targets:
        for written in target.own_rules:
            covered[written.rule, written.line].append(target)
    for (rule, line), targets in covered.items():
        if message := why_unmatched(rule, targets, catalogue.sources):
            catalogue.mistakes.add(line, f"cells: {message}")


def why_unmatched(rule: CellRule, targets: Sequence[Target], sources: Sources) -> str | None:
    tags: dict[str, None] = {}
    for target in targets:
        notebook = sources.notebook(target.path)
        if notebook is None:
            return None
        for cell in code_cells(notebook):
            tags |= dict.fromkeys(cell["metadata"].get("tags", []))
            if chooses(rule, {**cell, "source": _as_the_rule_sees(cell["source"], rule, target.rules)}):
                return None
    text = rule.contains or rule.replace
    sought = f'the text "{one_line(text, 80)}"' if text else f'the tag "{rule.tag}"'
    advice = did_you_mean(rule.tag or "", tags) or " Correct the rule, or remove it"
    return f"no code cell of {some_of(list(dict.fromkeys(t.path for t in targets)))} has {sought}.{advice}"


def _as_the_rule_sees(source: str, rule: CellRule, rules: Sequence[CellRule]) -> str:
    """Cells are chosen by their saved text, but each swap works on what the one before left."""
    for earlier in rules[: rules.index(rule)] if rule.replace else ():
        source = source.replace(earlier.replace, earlier.replacement) if earlier.replace else source
    return source


def check_service_ports(notebooks: Sequence[Notebook], catalogue: Catalogue) -> None:
    """Of two services with one port, the second would seem ready because the first is."""
    owners: dict[int, str] = {}
    for service in dict.fromkeys(service for notebook in notebooks for service in notebook.services):
        if service.port and (first := owners.setdefault(service.port, service.name)) != service.name:
            catalogue.mistakes.add(
                catalogue.registry.services[service.name]["line"],
                f'services: "{first}" and "{service.name}" both have the port {service.port}. Change one',
            )


def input_warnings(notebooks: Sequence[Notebook], has_match: Callable[[str], bool]) -> Iterator[str]:
    """A pattern that many notebooks share needs to match for only one, unless it was meant for the root."""
    has_match = cache(has_match)
    folders: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for notebook in notebooks:
        for pattern in notebook.inputs:
            folders[pattern][notebook.cwd] = None
    for pattern, cwds in folders.items():
        unmatched = [cwd for cwd in cwds if not has_match(input_pattern(pattern, cwd))]
        if not unmatched:
            continue
        at_the_root = pattern.startswith("/") or unmatched == ["."]
        where = "beside the registry" if at_the_root else f"in {some_of(unmatched)}"
        nothing = f'the input "{pattern}" matches nothing {where}'
        from_root = input_pattern(pattern, ".")
        if not from_root.startswith("..") and has_match(from_root):
            yield f'{nothing}. Write "/{from_root}" for the files beside the registry'
        elif len(unmatched) == len(cwds):
            yield (
                f"{nothing}. inputs are relative to cwd, by default the notebook's folder; "
                "or, after a /, to the registry"
            )


def check_compared_pairs(notebooks: Iterable[Notebook], catalogue: Catalogue) -> None:
    """`compare_outputs` runs the .ipynb, so an edit to the text file alone would never be tested."""
    compared = [one.path for one in notebooks if one.compare_outputs is not None and not one.skip]
    for path in dict.fromkeys(compared):
        for other in catalogue.tree.pair_of(path):
            cells = code_cells(catalogue.sources.notebook(other) or {"cells": []})
            if cell := next(filter(_is_embedded, cells), None):
                catalogue.mistakes.add(
                    catalogue.line_of(path),
                    f"compare_outputs would run {path}, where jupytext makes no cell of the code on line "
                    f"{cell['metadata']['nbharness']['line']} of {other}. Move that to a plain cell, or set "
                    "compare_outputs: false",
                )
        for other in _drifted_from(path, catalogue):
            typed = shlex.quote(os.path.relpath(catalogue.tree.root / other))
            catalogue.mistakes.add(
                catalogue.line_of(path),
                f"the code of {other} differs from that of its pair {path}, which compare_outputs would run. "
                f"Run `jupytext --sync {typed}`, or set compare_outputs: false",
            )


def drifted_pair_notes(notebooks: Iterable[Notebook], catalogue: Catalogue) -> list[str]:
    paths = dict.fromkeys(one.path for one in notebooks if one.compare_outputs is None and not one.skip)
    drifted = [
        other for path in paths if _may_be_paired(path, catalogue) for other in _drifted_from(path, catalogue)
    ]
    untested = [path for path in dict.fromkeys(drifted) if path not in paths]
    note = (
        f"the code of {some_of(untested)} is not tested: it differs from that of the paired file that runs. "
        "`jupytext --sync` updates a pair"
    )
    return [note] if untested else []


def _may_be_paired(path: str, catalogue: Catalogue) -> bool:
    """jupytext is slow to import, so it is asked only about files that mention it and may have a twin."""
    if not is_ipynb(path):
        return True
    settings = (catalogue.sources.notebook(path) or {}).get("metadata", {}).get("jupytext")
    formats = settings.get("formats") if isinstance(settings, dict) else None
    if isinstance(formats, str) and "/" not in formats:  # the twin has the same folder, and begins the same
        file = catalogue.tree.root / path
        return len(list(file.parent.glob(f"{glob.escape(file.name.partition('.')[0])}*"))) > 1
    return settings is not None


def _shared_code(notebook: dict[str, Any]) -> list[str]:
    return code_of({"cells": [cell for cell in notebook["cells"] if not _is_embedded(cell)]})


def _is_embedded(cell: dict[str, Any]) -> bool:
    return is_marked(cell["metadata"], "embedded")


def _drifted_from(path: str, catalogue: Catalogue) -> Iterator[str]:
    for other in catalogue.tree.pair_of(path):
        own, paired = catalogue.sources.notebook(path), catalogue.sources.notebook(other)
        if own and (paired is None or _shared_code(own) != _shared_code(paired)):
            yield other
