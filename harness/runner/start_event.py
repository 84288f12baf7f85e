"""The first event of a run: what is to run, and the facts that tell this run from others."""

import contextlib
import os
import platform
import re
import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path

from harness.execution.job import notebook_folder
from harness.masking.masker import Masker
from harness.model.events import RunStarted
from harness.model.options import Options
from harness.model.plan import Notebook, Plan
from harness.model.records import PlannedNotebook
from harness.registry.schema.yaml_reader import format_value, parse_value
from harness.registry.selection.last_run import recall_statuses
from harness.runner.secrets import shown_parameters
from harness.version import __version__


def start_event(
    plan: Plan,
    options: Options,
    run_id: str,
    masker: Masker,
    usual_seconds: Mapping[str, float | None],
    cache_misses: Mapping[str, str],
) -> RunStarted:
    last_statuses = recall_statuses(plan.state_folder) or {}
    notebooks = [
        PlannedNotebook(
            notebook.name,
            notebook.path,
            notebook_folder(notebook.name),
            list(notebook.tags),
            shown_parameters(notebook, masker),
            [masker.mask(warning) for warning in notebook.warnings],
            masker.mask(_rerun_command(plan, options, notebook)),
            [masker.mask(note) for note in notebook.notes],
            usual_seconds.get(notebook.name),
            last_statuses.get(notebook.name),
            masker.mask(cache_misses.get(notebook.name, "")),
        )
        for notebook in plan.notebooks
    ]
    return RunStarted(
        run_id,
        notebooks,
        masker.mask(options.label),
        _commit(plan.root),
        platform.python_version(),
        __version__,
        list(options.fail_on),
        plan.may_be_empty,
        [masker.mask(note) for note in plan.notes],
    )


def _rerun_command(plan: Plan, options: Options, notebook: Notebook) -> str:
    target = notebook.name if plan.registry else os.path.relpath(plan.root / notebook.path)
    flags: dict[str, object] = {"-f": options.registry, "--python": options.python}
    if options.timeout:
        flags["--timeout"] = f"{options.timeout:g}"
    if notebook.gpus:
        flags["--gpus"] = options.gpus
    if notebook.workload or notebook.services:
        flags["--kubeconfig"], flags["--context"] = options.kubeconfig, options.context
        flags["--kubernetes-version"] = options.kubernetes_version
    flags["--retries"], flags["--label"] = options.retries, options.label or None
    words = [word for flag, value in flags.items() if value is not None for word in (flag, str(value))]
    words += ["--cold-kernels"] * options.cold_kernels
    for name, value in options.parameter.items():
        if name in notebook.parameters:
            words += ["-r", name, value] if name in options.parameter_raw else ["-p", name, _as_yaml(value)]
    if notebook.workload:
        words += ["--keep-namespaces", *(["--keep-cluster"] if plan.cluster.kind else [])]
    words += ["-o", _rerun_output(plan, options)]
    words = [*words, "--", target] if target.startswith("-") else [target, *words]
    return shlex.join(["nbharness", "run", *words])


def _rerun_output(plan: Plan, options: Options) -> str:
    """Never the folder of the report that shows it, since a run replaces the report that it finds."""
    output = Path(os.path.relpath(options.output or plan.root / "reports"))
    if options.output and ".." in output.parts:  # such as a CI runner's temporary folder
        output = Path(os.path.relpath(plan.root / "reports"))
    if again := re.fullmatch(r"rerun(?:-(\d+))?", output.name):
        return str(output.with_name(f"rerun-{int(again[1] or 1) + 1}"))
    return str(output / "rerun")


def _as_yaml(value: object) -> str:
    with contextlib.suppress(ValueError):
        if isinstance(value, str) and parse_value(value) == value:
            return value
    try:
        return format_value(value)
    except TypeError:  # `harness.run` takes any object
        return format_value(str(value))


def _commit(root: Path) -> str:
    try:
        git = subprocess.run(
            ["git", "rev-parse", "HEAD"], cwd=root, capture_output=True, text=True, timeout=5
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return git.stdout.strip() if git.returncode == 0 else ""
