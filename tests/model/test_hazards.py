import pytest

from harness.execution.kernel.standalone.watching import claims
from harness.model.footprint import FOLDER
from harness.model.hazards import listings_of


@pytest.mark.parametrize(
    "name", ["data.csv", "util.py", "fast.cpython-311.so", "old.pyc", "plain", ".hidden"]
)
@pytest.mark.parametrize("state", [FOLDER, "1 bytes"])
def test_the_watch_puts_a_file_in_the_same_listings(name, state):
    """It can't import the harness, so it has the rule too."""
    path = f"/project/src/{name}"
    assert claims.listings_of(path, state == FOLDER) == list(listings_of(path, state))
