"""Asks the launchers for a kernel, and learns whether what they imported ahead held for its notebook."""

import logging
import signal
from collections.abc import Mapping
from pathlib import Path

from harness.execution.job import Context, Job, LauncherSpec
from harness.execution.kernel.choice import KernelChoice
from harness.execution.kernel.launchers import launcher_environment
from harness.execution.kernel.roots import differs_at_start
from harness.execution.kernel.standalone import thread_pools
from harness.execution.kernel.supervised import LauncherRefused, SupervisedProcess
from harness.execution.kernel.warming import usable_launchers
from harness.model.plan import VISIBLE_GPUS
from harness.units import describe_exit

log = logging.getLogger(__name__)

_CRASHES = (-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGBUS, -signal.SIGILL, -signal.SIGTRAP)
# A library that has read the launcher's value of one of these works the same, or is told the new one.
_MENDED = ("PATH", "TMPDIR", *thread_pools.VARIABLES)


class Fork:
    """`env` is the notebook's, and `share` has the variables that were added for its share of the machine."""

    def __init__(
        self,
        context: Context,
        job: Job,
        choice: KernelChoice,
        env: Mapping[str, str],
        share: Mapping[str, str],
        stem: Path,
    ) -> None:
        self._context, self._job, self._choice, self._env = context, job, choice, {**env, **share}
        self._reason_file = stem.with_suffix(".reason")
        self.modules: tuple[str, ...] = ()  # that were imported ahead for it
        self.warnings: list[str] = []

    async def start(self, process: SupervisedProcess) -> bool:
        name = self._job.notebook.name
        for spec in self._launchers():
            launchers_env = launcher_environment(self._context.config, spec.root)
            if differs_at_start(launchers_env, self._env, self._choice.env):
                break
            try:
                await process.start_warm(
                    self._context.launchers[spec], launchers_env, self._settings(launchers_env)
                )
            except LauncherRefused as why:
                log.debug("%s is not forked with %s: %s", name, spec.modules, why)
                continue
            self.modules = tuple(module for module in spec.modules if module not in process.skipped)
            log.debug("%s is forked with %s", name, self.modules)
            for module in self._job.notebook.preload:
                if why_not := process.skipped.get(module) or process.skipped.get(module.partition(".")[0]):
                    self.warnings.append(f"preload was not applied to {module}, since its import {why_not}")
            return True
        return False

    def _launchers(self) -> list[LauncherSpec]:
        job = self._job
        # Forks share one hash seed, and a retry deserves another.
        if not self._choice.is_notebooks_python or job.is_retry:
            return []
        # Coverage has to see a module being imported, and only a watched attempt can be undone.
        is_plain = job.cov or job.true_imports or job.unwatched
        usable = usable_launchers(job.notebook, self._context.launchers)
        return [spec for spec in usable if not (is_plain and spec.modules)]

    def _settings(self, launchers_env: Mapping[str, str]) -> dict[str, object]:
        notebook = self._job.notebook
        users = {*notebook.env, *self._job.secret_variables}
        ours = [
            name for name in self._env if name not in users and self._env[name] != launchers_env.get(name)
        ]
        return {
            "mended": [name for name in _MENDED if name not in users],
            "unread": [*ours, *({VISIBLE_GPUS} - users)],
            "layer": self._choice.requirements is not None and self._choice.python,
            "requirements": self._choice.requirements or (),
            "imports": notebook.imports,
            "library_settings": notebook.library_settings,
            "reason_file": str(self._reason_file),
        }

    def needs_true_imports(self, process: SupervisedProcess) -> str:
        if self.modules and self._reason_file.exists():
            return self._reason_file.read_text(errors="replace")
        status = process.ended.result().status if self.modules and process.ended.done() else None
        return f"its kernel died ({describe_exit(status)})" if status and status in _CRASHES else ""
