import re

from harness import limits
from tests.support import REPOSITORY

UNITS = {"": 1, "Ki": limits.KIB, "Mi": limits.MIB, "Gi": limits.GIB}


def test_the_manual_states_every_limit_as_it_is():
    page = (REPOSITORY / "docs/limits.md").read_text()
    rows = re.findall(r"^\| `([A-Z_]+)` \| ([\d,]+) ?([KMG]i)?B? \|", page, re.MULTILINE)
    stated = {name: int(number.replace(",", "")) * UNITS[unit] for name, number, unit in rows}
    units = ("KIB", "MIB", "GIB")
    assert stated == {
        name: value for name, value in vars(limits).items() if name.isupper() and name not in units
    }
