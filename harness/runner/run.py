"""A whole run: checks first, then everything started, dispatched, and taken down again."""

import contextlib
import logging
import os
import secrets
import sys
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from harness import threads
from harness.errors import InfrastructureError, describe_error
from harness.execution.job import WorkerConfig, notebook_folder
from harness.execution.kernel.launchers import launchers_for
from harness.execution.ray.messages import RayMachines, RaySettings
from harness.execution.workers.machine import this_machine
from harness.execution.workers.pool import Workers
from harness.execution.workers.scratch import Scratch, ScratchOwner
from harness.model import clock, events
from harness.model.options import Options
from harness.model.records import Status
from harness.model.results import Results, advance
from harness.registry.planning import load_plan
from harness.report.all_reporters import Reporters
from harness.report.debug_log import debug_log
from harness.report.folder import claim_output, holds_failure
from harness.report.terminal.console import Console
from harness.report.wording import verdict
from harness.runner import pages
from harness.runner.attempts import RunContext
from harness.runner.dispatcher import EVERYTHING_ENDED, Dispatcher
from harness.runner.inbox import Inbox, InfrastructureFailed, Interrupted, ThreadFailed
from harness.runner.ledger import Ledger
from harness.runner.preflight import check_cluster, refusals_of, runnable_notebooks
from harness.runner.secrets import masker_for, short_secret_warnings
from harness.runner.services import Services
from harness.runner.start_event import start_event
from harness.scheduling.concurrency import most_at_once
from harness.scheduling.history import History
from harness.scheduling.messages import ClusterLost, NotebookRefused
from harness.scheduling.scheduler import Scheduler
from harness.scheduling.sizing import tasks_for

if TYPE_CHECKING:
    from harness.cache.results import ResultCache
    from harness.cluster.shared import Notice, SharedCluster

log = logging.getLogger(__name__)

LEAVING_SECONDS = 600.0


class Run:
    """Making one raises UsageError for bad input, and touches nothing."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._plan = plan = load_plan(options)
        self._refusals = refusals_of(plan)
        self._runnable = runnable_notebooks(plan, self._refusals)
        self._needs_cluster = not options.dry_run and check_cluster(plan, self._runnable)
        self._history = History.load(plan.state_folder)
        self._tasks = tasks_for(plan, self._history)
        self._machine = this_machine(options.jobs, options.gpus)
        self._masker = masker_for(plan)
        self._output = (options.output or plan.root / "reports").absolute()
        self._id = secrets.token_hex(4)
        self._inbox = Inbox()
        self._cache: ResultCache | None = None

    def interrupt(self, signal: int) -> None:
        """Safe in a signal handler, and from any thread."""
        self._inbox.put(Interrupted(signal))

    def forecast(self) -> str:
        from harness.runner.forecast import forecast

        self._use_cache(restore=False)
        return forecast(self._plan, self._options, self._tasks, self._refusals, self._machine)

    def nothing_run(self) -> Results:
        """The results of a dry run: no notebooks, and exit status 0."""
        results = Results(events.RunStarted(self._id, [], self._options.label, may_be_empty=True))
        advance(results, events.RunFinished())
        return results

    def execute(self) -> Results:
        options, folders = (
            self._options,
            (notebook_folder(notebook.name) for notebook in self._plan.notebooks),
        )
        if not self._plan.notebooks and holds_failure(self._output):
            return self._spare_the_report()
        try:
            with (
                claim_output(self._output, folders=folders),
                debug_log(self._output, self._masker) as debug,
                threads.supervised(lambda name, error: self._inbox.put(ThreadFailed(name, error))),
                contextlib.closing(ScratchOwner()) as owner,
            ):
                self._use_cache(restore=True)
                workers = Workers(self._config(owner.scratch))
                reporters = Reporters(
                    self._output, self._plan.root, verbose=options.verbose, quiet=options.quiet
                )
                try:
                    self._conduct(workers, reporters, owner.scratch)
                except Exception as error:
                    log.exception("the run broke off")
                    if not hasattr(reporters, "results"):
                        raise
                    reporters.publish(events.RunFinished(error=self._masker.mask(describe_error(error))))
                finally:
                    reporters.close()
                    workers.close(5)
                    debug.attach(sorted(owner.scratch.logs.iterdir()))
        except OSError as error:
            raise InfrastructureError(
                f"{describe_error(error)}. Free some space, or mend the path."
            ) from error
        return reporters.results

    def _spare_the_report(self) -> Results:
        """An empty selection has nothing to put in the place of a report that somebody still needs."""
        kept = f"The report in {self._output} holds a failure, and is left as it is."
        results, console = (
            Results(start_event(self._plan, self._options, self._id, self._masker, {}, {})),
            Console(sys.stdout),
        )
        for warning in self._plan.warnings:
            advance(results, events.RunWarned(self._masker.mask(warning)))
        advance(results, events.RunFinished())
        for line in (*(f"WARNING {warning}" for warning in results.warnings), verdict([results]), kept):
            console.line(line)
        return results

    def _use_cache(self, restore: bool) -> None:
        """Hits join the refusals, as notebooks that have passed without being started."""
        if not self._options.cache:
            return
        from harness.cache.results import ResultCache

        self._cache = ResultCache(self._plan, self._options, self._output, self._id, self._masker)
        self._cache.look_up([notebook.name for notebook in self._runnable], restore)
        self._refusals += [NotebookRefused(name, Status.PASSED, "") for name in self._cache.hits]
        self._runnable = runnable_notebooks(self._plan, self._refusals)
        self._needs_cluster = self._needs_cluster and check_cluster(self._plan, self._runnable)

    def _config(self, scratch: Scratch) -> WorkerConfig:
        warm_ups = ["harness.execution.attempt.execute:warm_up"] * bool(self._runnable) + [pages.WARM_UP]
        if sum(bool(notebook.parameters) for notebook in self._runnable) > 1:
            warm_ups.insert(1, "harness.execution.attempt.document:import_papermill")
        return WorkerConfig(
            self._plan.root,
            self._output,
            scratch,
            self._plan.state_folder / "layers",
            () if self._options.cold_kernels else launchers_for(self._runnable),
            tuple(warm_ups),
            has_cluster=self._needs_cluster,
            shares_ray=bool(self._options.ray_address),
        )

    def _conduct(self, workers: Workers, reporters: Reporters, scratch: Scratch) -> None:
        plan, options, post = self._plan, self._options, self._inbox.put
        self._find_machines(workers)
        usual = {task.name: task.seconds for task in self._tasks}
        misses = self._cache.misses if self._cache else {}
        reporters.publish(start_event(plan, options, self._id, self._masker, usual, misses))
        for warning in (*plan.warnings, *short_secret_warnings(plan)):
            reporters.publish(events.RunWarned(self._masker.mask(warning)))
        cluster = self._shared_cluster(scratch) if self._needs_cluster else None
        context = RunContext(
            workers,
            cluster,
            Services(workers, cluster, self._masker),
            self._masker,
            self._output,
            options.keep_namespaces,
            bool(options.ray_address),
            post,
        )
        scheduler = Scheduler(
            self._tasks, jobs=options.jobs, fail_fast=options.fail_fast, cap=plan.cluster.capacity
        )
        ledger = Ledger(plan, options, self._history, context, self._cache)
        dispatcher = Dispatcher(options, scheduler, ledger, reporters, context, self._inbox)
        try:
            if cluster:
                cluster.start()
            dispatcher.run(self._refusals)
        finally:
            context.services.close()
            workers.hang_up()
            if cluster:
                self._leave(cluster, dispatcher)
            ledger.save()
        if self._cache:
            self._cache.close()
        while not self._inbox.empty():
            dispatcher.step()
        reporters.publish(replace(dispatcher.ending, time=clock.now()))

    def _find_machines(self, workers: Workers) -> None:
        """Ray is not started where it would have nothing to decide."""
        options, runnable = self._options, self._runnable
        names = {notebook.name for notebook in runnable}
        tasks = [task for task in self._tasks if task.name in names]
        at_once = most_at_once(tasks, self._machine, options.jobs)
        wants_gpus = any(notebook.gpus for notebook in runnable)
        if not runnable or (at_once <= 1 and not wants_gpus and not options.ray_address):
            self._inbox.put(RayMachines({os.uname().nodename: self._machine}))
            return
        paths = {path for one in runnable for path in (one.path, one.requirements_file) if path}
        settings = RaySettings(
            options.ray_address,
            self._machine,
            find_gpus=wants_gpus and options.gpus is None,
            needs=frozenset(task.kernel for task in tasks),
            folders=tuple({*map(os.path.dirname, paths), *(notebook.cwd for notebook in runnable)}),
            secret_variables=self._plan.secrets,
            masked_values=self._masker.values,
        )
        workers.use_ray(
            settings, self._inbox.put, lambda reason: self._inbox.put(InfrastructureFailed(reason))
        )

    def _shared_cluster(self, scratch: Scratch) -> "SharedCluster":
        from harness.cluster.shared import ClusterUnavailable, SharedCluster

        def notify(notice: "Notice") -> None:
            if isinstance(notice, ClusterUnavailable):
                self._inbox.put(ClusterLost(notice.status, notice.reason))
            else:
                self._inbox.put(notice)

        folder = scratch.files / "cluster"
        folder.mkdir(mode=0o700)
        return SharedCluster(
            self._plan.cluster,
            root=self._plan.root,
            run_id=self._id,
            scratch=folder,
            output=self._output,
            keep_cluster=self._options.keep_cluster,
            masker=self._masker,
            notify=notify,
            verbose=self._options.verbose,
            replaces_kept=[one for one in self._runnable if one.workload and self._options.keep_namespaces],
        )

    def _leave(self, cluster: "SharedCluster", dispatcher: Dispatcher) -> None:
        """On a thread, so that progress still shows and an interrupt can still hurry it."""

        def time_left() -> float | None:
            since = dispatcher.interrupted_at
            return since and max(since + EVERYTHING_ENDED - time.monotonic(), 0.5)

        was_interrupted = dispatcher.interrupted_at
        dispatcher.in_background("leave the cluster", lambda: cluster.close(time_left()), LEAVING_SECONDS)
        while dispatcher.is_busy:
            dispatcher.step()
            if dispatcher.interrupted_at != was_interrupted:
                was_interrupted = dispatcher.interrupted_at
                threads.start("hurry the cluster", lambda: cluster.close(time_left()))
