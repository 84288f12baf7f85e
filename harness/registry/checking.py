"""`nbharness check`: all that planning finds, and what only opening every notebook shows."""

import os
from collections.abc import Iterator

from harness.model.options import Options
from harness.model.plan import Plan
from harness.notebook_file import UnreadableNotebook, read_notebook
from harness.registry.catalogue import Catalogue, load_catalogue
from harness.registry.paths import is_glob
from harness.registry.planning import make_plan
from harness.text import some_of
from harness.units import counted


def check(options: Options) -> list[str]:
    """Return remarks and a verdict, a line each; raise one UsageError with every mistake."""
    catalogue = load_catalogue(options)
    plan = make_plan(catalogue, options)
    planned = {notebook.path for notebook in plan.notebooks}
    _open_notebooks(planned, catalogue)
    catalogue.mistakes.raise_any()
    verdict = f"No mistakes in {counted(len(planned), 'notebook')} ({counted(len(plan.notebooks), 'run')})."
    return [
        *(f"Warning: {warning}." for warning in _warnings(plan, catalogue)),
        *_uncovered(catalogue),
        verdict,
    ]


def _open_notebooks(paths: set[str], catalogue: Catalogue) -> None:
    first_lines = {target.path: target.line for target in reversed(catalogue.targets) if target.path in paths}
    for path, line in sorted(first_lines.items()):
        if not path or not os.path.lexists(catalogue.tree.root / path) or catalogue.tree.is_folder(path):
            continue  # already reported
        try:
            read_notebook(catalogue.tree.root / path)
        except UnreadableNotebook as error:
            catalogue.mistakes.add(line, f"{path}: {error}")


def _warnings(plan: Plan, catalogue: Catalogue) -> Iterator[str]:
    yield from plan.warnings
    missing_inputs: dict[str, None] = {}
    for notebook in plan.notebooks:
        yield from (f"{notebook.name}: {warning}" for warning in notebook.warnings)
        for pattern in notebook.inputs:
            path = catalogue.tree.locate(pattern, notebook.cwd)
            if not is_glob(path) and not catalogue.tree.exists(path):
                missing_inputs[path] = None
    for path in missing_inputs:
        yield f"the input {path} does not exist. inputs are relative to cwd, by default the notebook's folder"
    needing = [notebook.name for notebook in plan.notebooks if notebook.workload and not notebook.skip]
    if needing and not plan.cluster.is_named:
        yield (
            f"no cluster is named for the workload of {some_of(needing, 3)}. "
            "Set cluster.kind or cluster.context, or run with --context or --kubeconfig"
        )


def _uncovered(catalogue: Catalogue) -> list[str]:
    if catalogue.file is None:
        return []
    tree = catalogue.tree
    known = {target.path for target in catalogue.targets}
    for entry in catalogue.registry.entries:  # what is excluded was left out on purpose
        if "exclude" in entry:
            known.update(tree.notebooks(tree.locate(entry["path"].text)))
    paths = [path for path in tree.all_notebooks if path not in known]
    if not paths:
        return []
    return [f"No entry covers {counted(len(paths), 'notebook')}:", *(f"  {path}" for path in paths)]
