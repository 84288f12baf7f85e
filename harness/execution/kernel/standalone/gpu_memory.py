"""JAX's share of a card, under the one name that the installed jaxlib accepts."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.execution.kernel.standalone.calls import load as load_standalone

FRACTION, EARLIER_NAME = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"


def watch_for_jax(ours: str) -> None:
    def settle(_: object) -> None:
        """With both names set, jaxlib raises, and JAX runs on the CPU. So ours gives way to a cell's."""
        version = getattr(sys.modules.get("jaxlib"), "__version__", "")
        if os.environ.get(FRACTION) == ours and (
            EARLIER_NAME in os.environ or version.startswith(("0.3.", "0.4."))
        ):
            os.environ.setdefault(EARLIER_NAME, os.environ.pop(FRACTION))

    load_standalone("import_hooks").after("jax", settle)
