"""All that is worked out before anything starts, and the settings of the workers that follow from it."""

import os
import secrets
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from harness.baseline.reports import EarlierReport
from harness.execution.job import LauncherSpec, WorkerConfig
from harness.execution.kernel.warming import launchers_for
from harness.execution.machine import count_gpus, this_machine, usable_cores
from harness.execution.ray.messages import RaySettings
from harness.execution.rpc.scratch import Scratch
from harness.export.targets import plan_export
from harness.masking.secrets import declared_values, masker_for, short_secret_warnings
from harness.model.events import RunStarted
from harness.model.options import Options
from harness.model.records import Status
from harness.registry.planning import load_plan
from harness.runner import pages
from harness.runner.preflight import check_cluster, refusals_of, runnable_notebooks
from harness.runner.start_event import start_event
from harness.scheduling.estimates.history import History
from harness.scheduling.estimates.sizing import tasks_for
from harness.scheduling.forecast.concurrency import most_at_once
from harness.scheduling.messages import NotebookRefused, Task
from harness.scheduling.room.machines import least_kernel

if TYPE_CHECKING:
    from harness.cache.results import ResultCache


class Preparation:
    """Making one raises UsageError for bad input, and touches nothing."""

    def __init__(self, options: Options) -> None:
        self.run_id = secrets.token_hex(4)
        self.plan = plan = load_plan(options)
        # A machine that can't watch notebooks can't tell which may overlap.
        is_shared = len(plan.notebooks) > 1 and options.jobs != 1
        self.unwatchable = _why_unwatchable() if is_shared and not options.ray_address else ""
        self.counts_on_watching = is_shared and not self.unwatchable
        if self.unwatchable and not options.jobs:
            note = (
                f"notebooks run one at a time, since their files cannot be watched here: {self.unwatchable}"
            )
            self.plan = plan = replace(plan, notes=(*plan.notes, note))
            options = replace(options, jobs=1)
        self.options = options
        self.output = (options.output or plan.root / "reports").absolute()
        self.masker = masker_for(plan)
        self.refusals = refusals_of(plan)
        self.runnable = runnable_notebooks(plan, self.refusals)
        self.needs_cluster = not options.dry_run and check_cluster(plan, self.runnable)
        self.export = plan_export(plan, options.export, options.fail_on) if options.export else None
        self.baseline = EarlierReport(options.baseline) if options.baseline else None
        self.cache: ResultCache | None = None
        self.history = History.load(plan.state_folder)
        self.tasks = tasks_for(plan, self.history)
        is_asked = options.gpus is None and any(notebook.gpus for notebook in plan.notebooks)
        self.machine = this_machine(options.jobs, count_gpus() if is_asked else options.gpus)

    def consult_cache(self, staging: Path | None) -> None:
        """Hits join the refusals, as notebooks that pass unstarted. Their files wait in `staging`."""
        if not self.options.cache:
            return
        from harness.cache.results import ResultCache

        self.cache = ResultCache(self.plan, self.options, self.output, self.run_id, self.masker)
        self.cache.look_up([notebook.name for notebook in self.runnable], staging)
        self.refusals += [
            NotebookRefused(name, Status.PASSED, "", footprint=one)
            for name, one in self.cache.footprints.items()
        ]
        self.runnable = runnable_notebooks(self.plan, self.refusals)
        self.needs_cluster = self.needs_cluster and check_cluster(self.plan, self.runnable)

    def start_event(self) -> RunStarted:
        usual = {notebook.name: self.history.usual_seconds(notebook) for notebook in self.plan.notebooks}
        misses = self.cache.misses if self.cache else {}
        # For the rerun command, where a mask must come before the shell's quoting.
        shown = replace(self.options, parameter=self.masker.mask_data(self.options.parameter))
        start = start_event(self.plan, shown, self.run_id, usual, misses, self.masker)
        lacking = self.baseline.note(notebook.name for notebook in self.runnable) if self.baseline else []
        return replace(start, notes=[*start.notes, *lacking])

    def warnings(self) -> list[str]:
        unguarded = f"notebooks that overlap may clash unnoticed, since {self.unwatchable}. Leave out --jobs"
        return [
            *([unguarded] if self.unwatchable and self.options.jobs != 1 else ()),
            *self.plan.warnings,
            *short_secret_warnings(self.plan),
            *(self.export.warnings if self.export else ()),
        ]

    def worker_config(self, scratch: Scratch) -> WorkerConfig:
        warm_ups = ["harness.execution.execute:warm_up"] * bool(self.runnable) + [pages.WARM_UP]
        if sum(bool(notebook.parameters) for notebook in self.runnable) > 1:
            warm_ups.insert(1, "harness.execution.attempt.document:import_papermill")
        return WorkerConfig(
            self.plan.root,
            self.output,
            scratch,
            self.plan.state_folder / "layers",
            self._launchers,
            max(usable_cores() // self._at_once, 1) if self._at_once > 1 else None,
            tuple(warm_ups),
            has_cluster=self.plan.cluster.is_named,
            assigns_gpus=bool(self.machine.gpus),
            shares_ray=bool(self.options.ray_address),
            project=self.plan.project,
        )

    @cached_property
    def _launchers(self) -> tuple[LauncherSpec, ...]:
        """Imports ahead need a watch, since only that can undo an attempt for which they do not hold."""
        if self.options.cold_kernels:
            return ()
        launchers = launchers_for(self.runnable, self.plan.root, imports_ahead=not self.options.cov)
        if any(spec.modules for spec in launchers) and _why_unwatchable():
            return launchers_for(self.runnable, self.plan.root, imports_ahead=False)
        return launchers

    @property
    def _tasks_to_run(self) -> list[Task]:
        names = {notebook.name for notebook in self.runnable}
        return [task for task in self.tasks if task.name in names]

    @cached_property
    def _at_once(self) -> int:
        on_the_host = [task for task in self._tasks_to_run if task.kernel_pod is None]
        return most_at_once(on_the_host, self.machine, self.options.jobs)

    def ray_settings(self) -> RaySettings | None:
        """None where Ray would have nothing to decide."""
        options, runnable = self.options, self.runnable
        wants_gpus = any(notebook.gpus for notebook in runnable)
        if not runnable or (self._at_once <= 1 and not wants_gpus and not options.ray_address):
            return None
        paths = {path for one in runnable for path in (one.path, one.requirements_file) if path}
        return RaySettings(
            options.ray_address,
            self.machine,
            needs=frozenset(
                size for task in self._tasks_to_run for size in (task.kernel, least_kernel(task))
            ),
            folders=tuple({*map(os.path.dirname, paths), *(notebook.cwd for notebook in runnable)}),
            secret_variables=self.plan.secrets,
            masked_values=declared_values(self.plan),
        )


@cache
def _why_unwatchable() -> str:
    from harness.execution.footprint.table import why_unwatchable

    return why_unwatchable()
