"""The bookkeeping around attempts: the job that each gets, and what is kept of it afterwards."""

import itertools
import math
import os
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from harness.execution.job import OUTPUT_FOLDER, Job, attempt_folder
from harness.model.events import RunWarned
from harness.model.options import Options
from harness.model.plan import Plan
from harness.model.records import Attempt, Status
from harness.model.results import NotebookResult, Results
from harness.registry.selection.last_run import remember_statuses
from harness.runner.attempts import RunContext
from harness.runner.export import Export
from harness.runner.inbox import InfrastructureFailed
from harness.runner.pages import write_pages
from harness.runner.shared_folders import SharedFolders
from harness.scheduling.history import History
from harness.scheduling.messages import StartAttempt

if TYPE_CHECKING:
    from harness.cache.results import ResultCache

PRESENTING_SECONDS = 600.0
BATCH_PAGES = 20
MOST_BATCHES = 8
SAVE_SHARE = 0.01  # of the dispatcher's time, at most
InBackground = Callable[[str, Callable[[], object], float], None]  # as Dispatcher.in_background


class Ledger:
    """Called by the dispatcher alone. It saves as the run goes, so that a kill loses nothing red."""

    def __init__(
        self,
        plan: Plan,
        options: Options,
        history: History,
        context: RunContext,
        cache: "ResultCache | None",
        export: Export | None,
    ) -> None:
        self._plan, self._options, self._history, self._context = plan, options, history, context
        self._notebooks = {notebook.name: notebook for notebook in plan.notebooks}
        self._cache, self._export = cache, export
        self._folders = SharedFolders(plan.root, context.output)
        self._unpresented: list[NotebookResult] = []
        self._warned: set[str] = set()
        self._keys = itertools.count(1)
        self._next_save = 0.0
        # Until it has finished, a notebook is on record as cancelled, which --last-failed runs again.
        self._unsaved = dict.fromkeys(self._notebooks, Status.CANCELLED)
        self.save()

    def attempt_started(self, command: StartAttempt, results: Results) -> Job:
        notebook, options = self._notebooks[command.name], self._options
        self._folders.started(notebook)
        return Job(
            notebook,
            command.attempt,
            key=str(next(self._keys)),
            folder=attempt_folder(notebook.name, command.attempt),
            inputs={
                name: f"{attempt_folder(name, results[name].attempts[-1].number)}/{OUTPUT_FOLDER}"
                for name in notebook.depends_on
            },
            threads=command.threads,
            stream_output=options.verbose,
            show_locals=options.show_locals,
            cov=tuple(
                os.path.relpath(one, self._plan.root) if os.path.isdir(one) else one for one in options.cov
            ),
            terminal=os.ttyname(0) if options.pdb else None,
        )

    def attempt_ended(self, name: str, attempt: Attempt) -> None:
        """May add warnings to the attempt, which has not been published yet."""
        notebook = self._notebooks[name]
        self._history.record(notebook, attempt)
        if (hint := self._folders.ended(notebook, attempt.status)) and not attempt.requeued:
            attempt.warnings.append(self._context.masker.mask(hint))
        if notebook.xfail and attempt.status.is_pass:
            reason = self._context.masker.mask(notebook.xfail)
            attempt.warnings.append(f'it passed, though it has xfail ("{reason}"). Remove that key')

    def notebook_finished(self, result: NotebookResult) -> None:
        is_red = result.status.is_pass and result.warnings and "warning" in self._options.fail_on
        self._unsaved[result.name] = Status.FAILED if is_red else result.status
        if result.status.is_failure or result.status is Status.FLAKY:
            self._distrust_passes(result.name)
        if result.page:
            self._unpresented.append(result)

    def _distrust_passes(self, name: str) -> None:
        """Unless the cache saw what changed, the cause may be one that it is blind to."""
        if self._cache and self._cache.has_fingerprint(name):
            return
        from harness.cache.store import Store

        try:
            Store(self._plan.state_folder).forget(name)
        except OSError as error:
            self._context.post(
                RunWarned(f"the cached passes of {name} could not be removed: {error.strerror}")
            )

    def cached_attempt(self, name: str) -> Attempt | None:
        return self._cache.hits.get(name) if self._cache else None

    def present(self, in_background: InBackground) -> None:
        """Write the pages that are due in batches, as a fork for each is much of a short notebook's cost."""
        results, self._unpresented = self._unpresented, []
        batches = min(math.ceil(len(results) / BATCH_PAGES), os.cpu_count() or 1, MOST_BATCHES)
        for batch in (results[start::batches] for start in range(batches)):
            seconds = PRESENTING_SECONDS + 5 * len(batch)
            in_background(f"page of {batch[0].name}", partial(self._present, batch), seconds)

    def _present(self, results: list[NotebookResult]) -> None:
        """Runs on a thread of its own."""
        for result in results:
            if self._cache and (warning := self._cache.keep(result)) and warning not in self._warned:
                self._warned.add(warning)
                self._context.post(RunWarned(warning))
            if self._export and (
                refusal := self._export.write(result, self._context.output, self._context.masker)
            ):
                self._context.post(
                    (RunWarned if refusal.by_design else InfrastructureFailed)(refusal.message)
                )
        write_pages(self._context, [(result, self._notebooks[result.name].cwd) for result in results])

    def save_if_due(self, now: float) -> None:
        if now >= self._next_save:
            began = time.thread_time()
            self.save()
            self._next_save = now + (time.thread_time() - began) / SAVE_SHARE

    def close(self) -> None:
        self.save()
        if self._cache:
            self._cache.close()

    def save(self) -> None:
        self._history.save()
        if self._unsaved:
            remember_statuses(self._plan.state_folder, self._unsaved)
            self._unsaved = {}
