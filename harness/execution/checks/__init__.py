"""The checks of an attempt, beyond its cells' errors. To add one, subclass `Check` and list it here."""

from harness.execution.attempt.check import Check
from harness.execution.checks.cell_rules import CellRules
from harness.execution.checks.debugger import Debugger
from harness.execution.checks.failure_state import FailureState
from harness.execution.checks.markers import Markers
from harness.execution.checks.nbmake import NbmakeCode
from harness.execution.checks.python_warnings import PythonWarnings
from harness.execution.checks.saved_outputs import SavedOutputs

# In the order in which they are called: the registry's rules overrule the markers, and the variables are
# recorded before the debugger can change them.
CHECKS: tuple[type[Check], ...] = (
    Markers,
    CellRules,
    NbmakeCode,
    SavedOutputs,
    PythonWarnings,
    FailureState,
    Debugger,
)
