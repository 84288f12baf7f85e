"""The attempt's pod as a place to work in: its variables, its copy of the files, and its packages."""

import asyncio
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from jupyter_client.kernelspec import KernelSpec

from harness.errors import InfrastructureError
from harness.execution import transfer
from harness.execution.job import Job, WorkerConfig
from harness.execution.kernel.choice import KernelChoice, is_plain_ipykernel, saved_kernel
from harness.execution.kernel.environment import Workspace, notebook_variables, startable, write_private
from harness.execution.kernel.far_files import FarFiles, Places
from harness.execution.kernel.standalone import thread_pools
from harness.execution.pod import packages
from harness.execution.pod.link import HELPERS, Link, LinkBroken
from harness.execution.pod.process import PodProcess
from harness.masking.masker import Masker
from harness.model.kernel_pod import POD_FOLDER
from harness.model.records import Status
from harness.model.verdict import EarlyEnd, NotebookFailed, Verdict
from harness.text import head_and_tail
from harness.units import describe_exit

PROJECT = Path(POD_FOLDER, "project")


class Pod:
    """`connect` comes first. It lasts the whole attempt, also when the notebook starts again on a layer."""

    def __init__(self, config: WorkerConfig, job: Job) -> None:
        notebook = job.notebook
        assert notebook.pod and job.pod_socket
        self.link = Link(job.pod_socket)
        self.is_furnished = False
        self._config, self._job, self._spec = config, job, notebook.pod
        named = (os.path.dirname(path) for path in (notebook.path, notebook.requirements_file) if path)
        self._base, self._folders = transfer.project_folders(config.root, [*named, notebook.cwd])
        self._root = Path(os.path.normpath(PROJECT / os.path.relpath(config.root, self._base)))
        self.own_env: dict[str, str] = {}  # with what its manifest and webhooks add
        self._starts = 0

    async def connect(self, masker: Masker) -> None:
        self._masker, self._starts = masker, self._starts + 1
        self.places = Places(self._root, Path(POD_FOLDER, f"attempt-{self._starts}"), HELPERS)
        self._files = FarFiles(self.link.call, self._config, self._job, self.places.workspace)
        self.is_furnished = False
        await self.link.open()
        self.own_env = await self.link.call("pod_end", "settle_in", POD_FOLDER)
        self.own_env.pop("MPLBACKEND", None)  # an image's Agg would keep figures out of the notebook

    def environment(self, extra: Mapping[str, str]) -> dict[str, str]:
        """None of this machine's variables goes along, but for those that the entry names."""
        notebook, near = self._job.notebook, Workspace(self._config, self._job)
        # Libraries count the node's CPUs, and would start far more threads than the pod's share can run.
        pools = dict.fromkeys(thread_pools.VARIABLES, str(self._spec.threads)) if self._spec.threads else {}
        env = {
            **pools,
            "PYDEVD_DISABLE_FILE_VALIDATION": "1",
            **self.own_env,
            "JPY_PARENT_PID": "1",
            **notebook_variables(self._job),
            **extra,
            "JPY_SESSION_NAME": os.path.normpath(self._root / notebook.path),
            "NBHARNESS_OUTPUT_DIR": str(self.places.workspace / near.output.name),
            "NBHARNESS_INPUT_DIR": str(self.places.workspace / near.inputs.name),
            "PWD": os.path.normpath(self._root / notebook.cwd),
        }
        return startable(env)

    async def choose_kernel(self, metadata: Mapping[str, Any]) -> KernelChoice:
        """The image's Python runs a Python notebook, unless the entry names one of the image's kernels."""
        notebook, python = self._job.notebook, self._spec.python
        name, language, is_python = saved_kernel(notebook, metadata)
        if is_python and not notebook.kernel:
            return KernelChoice(python=python)
        found = await self._ask(python, "kernelspec", name, "its kernels could not be listed")
        if "spec" not in found:
            installed = ", ".join(found["installed"]) or "none"
            raise NotebookFailed(
                f'the image {self._spec.image} has no kernel "{name or language}" (it has: {installed})'
            )
        spec = KernelSpec(**found["spec"])
        argv = [word.replace("{resource_dir}", found["resource_dir"]) for word in spec.argv]
        env = {key: value for key, value in spec.env.items() if key not in notebook.env}
        if is_plain_ipykernel(argv[1:]):
            return KernelChoice(name, python=argv[0], env=env)
        return KernelChoice(
            name, spec.language.lower(), None, tuple(argv), env, spec.interrupt_mode == "message"
        )

    async def paths_to_send(self) -> list[Path]:
        return [self._base / file for file in await self._project_files() if not file.endswith("/")]

    async def _project_files(self) -> list[str]:
        try:
            return await asyncio.to_thread(transfer.project_files, self._base, self._folders, ())
        except InfrastructureError as error:
            raise EarlyEnd(Verdict(Status.ERROR, str(error))) from None

    async def furnish(self) -> list[str]:
        """Send the project, as it is now, and the attempt's own files. Return those kept back."""
        # An earlier pod may have told of a secret that this one has too, which is no reason to keep a file.
        has = "\0".join(self.own_env.values())
        secrets = [value for value in self._job.masked_values if isinstance(value, str) and value not in has]
        files = await self._project_files()
        private = await asyncio.to_thread(transfer.holding_secrets, self._base, files, secrets)
        await self._files.send(self._base, (file for file in files if file not in private), PROJECT)
        await self._files.send_workspace()
        self.is_furnished = True
        return sorted(private)

    async def with_layer(self, choice: KernelChoice) -> KernelChoice:
        """The same kernel, on a private layer that has the notebook's requirements and takes its installs."""
        assert choice.python
        notebook, near = self._job.notebook, Workspace(self._config, self._job)
        trouble, venv = (
            "its packages could not be installed",
            self.places.workspace / near.layer.name / "layer",
        )
        base = await self._ask(choice.python, "layer", str(venv), trouble)
        if not base.pop("has_pip"):
            await self._files.send(*packages.our_pip(), venv / "lent")
        variables = packages.layer_variables(venv, self.environment(choice.env), **base)
        choice = replace(choice, python=str(venv / "bin/python"), env={**choice.env, **variables})
        if notebook.requirements or notebook.requirements_file:
            write_private(listed := near.folder / "requirements.txt", "\n".join(notebook.requirements))
            await self._files.send(near.folder, [listed.name], venv)
            command = packages.install_command(str(choice.python), notebook, self._root, venv / listed.name)
            await self._run(command, self._root, choice.env, trouble)
        return choice

    async def bring_back(self) -> list[str]:
        """Return the warnings."""
        return await self._files.bring_back(Path(self.environment({})["PWD"]))

    async def _ask(self, python: str, tool: str, argument: str, trouble: str) -> dict[str, Any]:
        answer = Path(POD_FOLDER, "answer.json")
        command = [python, str(HELPERS / "pod_tools.py"), tool, argument, str(answer)]
        await self._run(command, answer.parent, {}, trouble)
        return dict(json.loads(await self._files.read(answer) or b""))

    async def _run(self, argv: Sequence[str], cwd: Path, extra: Mapping[str, str], trouble: str) -> None:
        process = PodProcess(self.link, self._masker)
        await process.start(argv, cwd, self.environment(extra))
        try:
            await asyncio.wait([process.ended])
        finally:
            status = (await process.end()).status
        if status is None:
            raise LinkBroken
        if status:
            said = head_and_tail(process.output.strip(), 8000) or describe_exit(status)
            raise NotebookFailed(f"{trouble}: {said.removeprefix('ERROR: ')}")
