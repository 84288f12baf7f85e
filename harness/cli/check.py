"""nbharness check"""

from typing import Any

import click

from harness.cli.flags import selection_flags
from harness.cli.printing import say


@click.command("check")
@selection_flags
def command(**flags: Any) -> None:
    """Find every mistake in the registry and notebooks, without running anything."""
    from harness.registry.checking import check
    from harness.request import read_options

    for line in check(read_options(**flags)):
        say(line)
