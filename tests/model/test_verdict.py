import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.model.records import CellFailure, Status
from harness.model.verdict import Verdict, combine

PASSED, CANCELLED = Verdict(), Verdict(Status.CANCELLED, failure=CellFailure(3, "wait()"))
FAILED, ERROR = Verdict(Status.FAILED, "Job x failed"), Verdict(Status.ERROR, "no disk", lost=True)
CAUSE, OUTAGE = (
    Verdict(Status.FAILED, "no image", explains=True),
    Verdict(Status.ERROR, "gone", explains=True),
)

verdicts = st.builds(
    Verdict,
    st.sampled_from([s for s in Status if s not in (Status.FLAKY, Status.XFAILED)]),
    st.sampled_from(["", "a", "b"]),
    warnings=st.tuples(st.sampled_from("uvw")),
    explains=st.booleans(),
)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([], Verdict(Status.CANCELLED)),
        ([CAUSE], Verdict(Status.CANCELLED)),
        ([PASSED, PASSED], PASSED),
        ([PASSED, ERROR], ERROR),
        ([PASSED, OUTAGE], PASSED),
        ([PASSED, CANCELLED], CANCELLED),
        ([CANCELLED, FAILED], Verdict(Status.FAILED, "Job x failed", CANCELLED.failure)),
        ([FAILED, ERROR], Verdict(Status.FAILED, "Job x failed", warnings=("after that, no disk",))),
        ([FAILED, CAUSE, CAUSE], Verdict(Status.FAILED, "Job x failed (no image)")),
        ([FAILED, OUTAGE], Verdict(Status.ERROR, "Job x failed (gone)")),
    ],
)
def test_combinations(steps, expected):
    assert combine(steps) == expected


@given(st.lists(verdicts))
def test_an_attempt_passes_only_if_a_step_passed_and_none_objected(steps):
    judged = {step.status for step in steps if not step.explains}
    assert (combine(steps).status is Status.PASSED) == (judged == {Status.PASSED})
    assert combine(steps).status.is_failure == any(status.is_failure for status in judged)


@given(st.lists(verdicts))
def test_no_warning_is_lost_or_repeated(steps):
    warnings = combine(steps).warnings
    assert len(set(warnings)) == len(warnings)
    assert set(warnings) >= {warning for step in steps for warning in step.warnings}
