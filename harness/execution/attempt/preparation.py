"""Everything that an attempt needs before its kernel starts: folders, inputs and a package layer."""

import asyncio
import json
from dataclasses import replace

from nbformat import NotebookNode

from harness.execution.attempt.artifacts import restore_files
from harness.execution.job import Job, WorkerConfig
from harness.execution.kernel.choice import KernelChoice
from harness.execution.kernel.environment import Workspace, attempt_environment, write_private
from harness.execution.packages.layers import LayerFailed, build_layer, installs_packages
from harness.model.verdict import NotebookFailed


def prepare_workspace(config: WorkerConfig, job: Job) -> None:
    workspace = Workspace(config, job)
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
        if (config.output / kept).is_dir():
            restore_files(config.output / kept, target)


async def with_layer(
    config: WorkerConfig, job: Job, kernel: KernelChoice, document: NotebookNode
) -> KernelChoice:
    """The kernel to start: the same one, unless the notebook brings or installs packages."""
    notebook, workspace = job.notebook, Workspace(config, job)
    has_requirements = notebook.requirements or notebook.requirements_file
    if has_requirements and not kernel.python:
        raise NotebookFailed(f'requirements need a Python kernel, and "{kernel.name}" is another kind')
    sources = (cell.source for cell in document.cells if cell.cell_type == "code")
    if kernel.python and (has_requirements or installs_packages(sources)):
        try:
            layer = await asyncio.to_thread(
                build_layer,
                kernel.python,
                requirements=notebook.requirements,
                requirements_file=config.root / notebook.requirements_file
                if notebook.requirements_file
                else None,
                folder=workspace.layer,
                cache=config.layer_cache,
                cwd=config.root,
                env=attempt_environment(config, job, kernel.python, kernel.env),
            )
        except LayerFailed as failure:
            message = str(failure).removeprefix("error: ")
            raise NotebookFailed(f"its packages could not be installed: {message}") from None
        kernel = replace(
            kernel, python=layer.python, env={**kernel.env, **layer.env}, is_notebooks_python=False
        )
    if notebook.teardown:
        write_private(workspace.variables, json.dumps({"python": kernel.python, "extra": dict(kernel.env)}))
    return kernel
