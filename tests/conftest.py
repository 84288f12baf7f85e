import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("NBHARNESS_TEST_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"NBHARNESS_TEST_NO_SKIPS is set. {report.longrepr[-1]}"
    return report
