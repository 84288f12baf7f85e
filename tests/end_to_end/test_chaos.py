import pytest

from benchmarks.chaos import one_run

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", [1, 2, 4, 5])
def test_no_fault_breaks_a_promise(seed):
    struck, violations = one_run(seed, plane=None)
    assert violations == [], struck
