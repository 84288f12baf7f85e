"""An attempt whose kernel is in a pod. Only the steps that depend on the place differ from `Execution`'s."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from harness.execution.attempt import preparation
from harness.execution.execute import Execution, execute
from harness.execution.footprint.errands import claim
from harness.execution.job import Context, Job
from harness.execution.kernel.choice import KernelChoice
from harness.execution.kernel.environment import Workspace
from harness.execution.pod.kernel import PodKernel
from harness.execution.pod.place import Pod
from harness.execution.pod.process import PodUsage
from harness.masking.masker import Masker
from harness.model.findings import StepResult
from harness.model.records import Phase, Status
from harness.model.verdict import CannotRunHere, EarlyEnd, NotebookFailed, Verdict, combine, warned
from harness.text import some_of

# For its files, once it has been told to end. The driver does not wait much longer.
HURRIED_SECONDS = {Status.CANCELLED: 0.7}
USUAL_HURRIED_SECONDS = 5.0


def execute_in_pod(context: Context, job: Job, then_collect: bool) -> StepResult:
    return execute(context, job, then_collect, partial(PodExecution, Pod(context.config, job)))


class PodExecution(Execution):
    """`setup` runs on this machine, before the files leave it, so that what it makes goes along."""

    def __init__(
        self,
        pod: Pod,
        context: Context,
        job: Job,
        source: dict[str, Any],
        masker: Masker,
        with_layer: bool = False,
    ) -> None:
        super().__init__(context, job, source, masker, with_layer)
        self._pod, session = pod, self._session
        session.usage = self._recording.usage = PodUsage(pod.link)
        session.make_kernel = lambda *given: PodKernel(pod.link, pod.places, *given)
        session.watch.note_unknown("its kernel is in a pod, which cannot be watched")
        session.count_oom_kills = lambda: int(pod.link.usage["oom_kills"])
        # If nothing comes back, this machine's files must not be taken for its artifacts.
        Workspace(context.config, job).brought.mkdir(exist_ok=True)

    async def _choose_kernel(self) -> KernelChoice:
        await self._session.within_limits(self._pod.connect(self._run.masker))
        self._run.take_secrets(self._pod.own_env)
        choice = await self._session.within_limits(self._pod.choose_kernel(self._run.document.metadata))
        self._run.take_secrets(choice.env)
        return choice

    def _attempt_variables(self) -> Mapping[str, str]:
        return self._pod.environment({})

    async def _install(self, choice: KernelChoice) -> KernelChoice:
        preparation.copy_inputs(self._config, self._run.job)
        return KernelChoice()  # for `setup`, which has this machine's interpreter

    async def _set_up(self) -> None:
        await super()._set_up()
        pod, session, choice = self._pod, self._session, self._chosen
        paths = await session.within_limits(pod.paths_to_send())
        await session.within_limits(claim(self._run.context, self._run.job, paths))
        self._kept_back = await session.within_limits(pod.furnish())
        if self._needs_layer(choice):
            self._run.enter(Phase.INSTALL)
            choice = await session.within_limits(pod.with_layer(choice))
        self._choice, self._env = choice, pod.environment(choice.env)

    async def _start_kernel(self) -> None:
        try:
            await super()._start_kernel()
        except CannotRunHere as lack:  # the image was named, so no other machine would do better
            assert self._notebook.pod
            raise NotebookFailed(f"in the image {self._notebook.pod.image}, {lack}") from None

    async def _after_kernel(self, outcome: Verdict) -> Verdict:
        """A notebook whose files were lost on the way has not passed."""
        if not self._pod.is_furnished or outcome.lost:
            return outcome
        if self._kept_back and outcome.status.is_failure:
            outcome = warned(
                outcome, [f"Not sent to its pod, as they hold a secret: {some_of(self._kept_back)}"]
            )
        seconds = HURRIED_SECONDS.get(outcome.status, USUAL_HURRIED_SECONDS)
        try:
            return warned(outcome, await self._session.finish(self._pod.bring_back(), seconds))
        except EarlyEnd as early:
            reason = f"{early.verdict.reason or 'it was stopped'}, before its files had come back"
            if outcome.status.is_pass:
                return combine([outcome, replace(early.verdict, reason=reason)])
            return outcome if outcome.status is Status.CANCELLED else warned(outcome, [reason])
