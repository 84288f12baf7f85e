"""What a step of an attempt hands back: its verdict, and what it measured or kept."""

from dataclasses import dataclass, field, fields, replace

from harness.model.footprint import Footprint
from harness.model.records import CellLoad, CellTime, PythonWarning
from harness.model.verdict import Verdict


@dataclass
class Findings:
    """Each field is described at the field of `records.Attempt` that it ends up in."""

    cpu_seconds: float = 0
    cpu_wait_seconds: float | None = None
    peak_memory: int = 0
    out_of_memory: bool = False
    last_cell: CellLoad | None = None
    threads: list[int] = field(default_factory=list)
    slow_cells: list[CellTime] = field(default_factory=list)
    python_warnings: list[PythonWarning] = field(default_factory=list)
    allowed_errors: int = 0
    warning_cells: dict[str, int] = field(default_factory=dict)
    python: str = ""
    packages: str = ""
    pod_requests: list[dict[str, float]] | None = None
    diagnostics: str | None = None
    artifacts: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)

    def including(self, later: "Findings") -> "Findings":
        """Return these findings, with every field that the later step filled in."""
        blank = Findings()
        names = [one.name for one in fields(self) if getattr(later, one.name) != getattr(blank, one.name)]
        return replace(self, **{name: getattr(later, name) for name in names})


@dataclass(frozen=True)
class StepResult:
    verdict: Verdict
    findings: Findings = field(default_factory=Findings)
    footprint: Footprint | None = None  # from the step that comes last
    true_imports: str = ""  # why it has to start again, with nothing imported ahead
