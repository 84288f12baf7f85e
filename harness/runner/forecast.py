"""The schedule that --dry-run prints. It starts nothing and contacts nothing."""

from collections.abc import Sequence

from harness.model.capacity import Resources
from harness.model.options import Options
from harness.model.plan import Plan
from harness.scheduling.forecast import describe
from harness.scheduling.messages import NotebookRefused, Task
from harness.scheduling.simulation import predict


def forecast(
    plan: Plan,
    options: Options,
    tasks: Sequence[Task],
    refusals: Sequence[NotebookRefused],
    machine: Resources,
) -> str:
    cap = plan.cluster.capacity
    return describe(predict(tasks, machine, None, jobs=options.jobs, cap=cap, refused=refusals))
