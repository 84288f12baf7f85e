"""Everything that an attempt needs before its kernel starts: folders, inputs and a package layer."""

import asyncio
import json
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from harness.execution.attempt.artifacts import restore_files
from harness.execution.job import Job, WorkerConfig
from harness.execution.kernel.choice import KernelChoice
from harness.execution.kernel.conda import activation
from harness.execution.kernel.environment import Workspace, attempt_environment, write_private
from harness.execution.packages.layers import build_layer, installs_packages
from harness.execution.packages.tools import LayerFailed
from harness.masking.masker import Masker
from harness.model.plan import AttemptVariable, Notebook, map_values
from harness.model.verdict import NotebookFailed
from harness.project.interpreter import UnknownInterpreter
from harness.text import head_and_tail


def prepare_workspace(config: WorkerConfig, job: Job, anew: bool = False) -> None:
    workspace = Workspace(config, job)
    if anew:
        shutil.rmtree(workspace.folder)
    for folder in (workspace.output, workspace.inputs):
        folder.mkdir(parents=True, exist_ok=True)
    if job.kubeconfig:
        workspace.temporary.mkdir(exist_ok=True)
        write_private(workspace.kubeconfig, job.kubeconfig)


def copy_inputs(config: WorkerConfig, job: Job) -> None:
    inputs = Workspace(config, job).inputs
    for name, kept in job.inputs.items():
        # A name is a path, and that of a notebook outside the registry's folder leads upwards.
        target = inputs.joinpath(*(part for part in name.split("/") if part != ".."))
        target.mkdir(parents=True, exist_ok=True)
        restore_files(config.output / kept, target, config.originals / kept)


def own_parameters(job: Job, env: Mapping[str, str]) -> dict[str, Any]:
    """Its parameters, with this attempt's value for each AttemptVariable."""

    def resolve(value: Any) -> Any:
        if not isinstance(value, AttemptVariable):
            return value
        if value.variable not in env:
            raise NotebookFailed(f"a parameter reads {value.variable}, which is set only with a workload")
        return env[value.variable]

    return dict(map_values(job.notebook.parameters, resolve))


def needs_layer(notebook: Notebook, kernel: KernelChoice, sources: Iterable[str]) -> bool:
    has_requirements = bool(notebook.requirements or notebook.requirements_file)
    if has_requirements and not kernel.python:
        raise NotebookFailed(f'requirements need a Python kernel, and "{kernel.name}" is another kind')
    return bool(kernel.python) and (has_requirements or installs_packages(sources))


async def with_layer(config: WorkerConfig, job: Job, kernel: KernelChoice) -> KernelChoice:
    """The same kernel, on a private layer that has the notebook's requirements and takes its installs."""
    notebook = job.notebook
    assert kernel.python
    try:
        layer = await asyncio.to_thread(
            build_layer,
            kernel.python,
            requirements=notebook.requirements,
            requirements_file=config.root / notebook.requirements_file
            if notebook.requirements_file
            else None,
            folder=Workspace(config, job).layer,
            cache=config.layer_cache,
            cwd=config.root,
            env=attempt_environment(config, job, kernel.python, kernel.env),
        )
    except (LayerFailed, UnknownInterpreter) as failure:
        message = head_and_tail(Masker(job.masked_values).mask(str(failure)), 8000).removeprefix("error: ")
        raise NotebookFailed(f"its packages could not be installed: {message}") from None
    activated = {name: value for name, value in activation(kernel.python).items() if name not in notebook.env}
    return replace(
        kernel, python=layer.python, env={**activated, **kernel.env, **layer.env}, requirements=layer.folders
    )


def save_variables(config: WorkerConfig, job: Job, kernel: KernelChoice) -> None:
    """Teardown runs in another process, and is to see, and to mask, what the kernel saw."""
    if job.notebook.teardown or job.notebook.workload:
        variables = {"python": kernel.python, "extra": dict(kernel.env)}
        write_private(Workspace(config, job).variables, json.dumps(variables))
