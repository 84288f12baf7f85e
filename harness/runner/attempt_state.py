"""What is known of an attempt under way, and the stored record that is made of it."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.execution.job import LOG_FILE, NOTEBOOK_FILE, Job
from harness.model import clock
from harness.model.capacity import Resources
from harness.model.findings import Findings, StepResult
from harness.model.footprint import Footprint
from harness.model.records import Attempt, Phase, PhaseTime
from harness.model.verdict import Verdict, combine


@dataclass
class AttemptState:
    job: Job
    kernel: Resources
    pods: Resources
    started: float = field(default_factory=clock.now)
    machine: str = ""
    verdicts: list[Verdict] = field(default_factory=list)
    endings: list[Verdict] = field(default_factory=list)  # from outside; a step that they cut says more
    findings: Findings = field(default_factory=Findings)
    phases: list[tuple[Phase, float]] = field(default_factory=list)  # each with its start
    footprint: Footprint | None = None
    true_imports: str = ""

    @property
    def verdict(self) -> Verdict:
        return combine([*self.verdicts, *self.endings])

    def add(self, result: StepResult) -> None:
        self.verdicts.append(result.verdict)
        self.findings = self.findings.including(result.findings)
        self.footprint = result.footprint or self.footprint
        self.true_imports = result.true_imports or self.true_imports

    def opening_record(self) -> Attempt:
        """It names the files that the attempt will have, so that a killed run can still show them."""
        job = self.job
        return Attempt(
            job.attempt,
            self.started,
            node=self.machine,
            namespace=job.namespace,
            resources=self.kernel,
            pod_resources=self.pods,
            gpu_ids=list(job.gpu_ids),
            notebook=f"{job.folder}/{NOTEBOOK_FILE}",
            log=f"{job.folder}/{LOG_FILE}",
        )

    def final_record(self, output: Path) -> Attempt:
        record, verdict, found, ended = self.opening_record(), self.verdict, self.findings, clock.now()
        phases = list(self.phases)
        ends = [*(started for _, started in phases[1:]), ended]
        record.status, record.reason, record.lost = verdict.status, verdict.reason, verdict.lost
        record.failure, record.warnings = verdict.failure, list(verdict.warnings)
        if (xfail := self.job.notebook.xfail) and verdict.status.is_pass:
            record.warnings.append(f'it passed, though it has xfail ("{xfail}"). Remove that key')
        record.duration = ended - self.started
        record.phases = [
            PhaseTime(phase, round(started, 3), round(end - started, 3))
            for (phase, started), end in zip(phases, ends, strict=False)
        ]
        record.notebook, record.log = (
            path if path and (output / path).exists() else None for path in (record.notebook, record.log)
        )
        return replace(record, **vars(found))
