"""Runs in the kernel: tells the harness of each warning that is shown, and installs `filterwarnings`."""

from __future__ import annotations

import os
import re
import sys
import warnings
from itertools import takewhile
from types import FrameType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.execution.kernel.standalone.calls import load as load_standalone

WARNING_SHOWN = "nbharness_warning_shown"
MOST_WARNINGS = 100  # different ones
KERNEL_PACKAGES = {
    *("IPython", "ipykernel", "ipykernel_launcher", "comm", "debugpy", "jupyter_client", "jupyter_core"),
}
# A cell may call these too, and then their warnings are the notebook's.
KERNEL_LIBRARIES = {
    *("traitlets", "zmq", "tornado", "dateutil"),
    *("stack_data", "executing", "asttokens", "pure_eval", "pygments", "prompt_toolkit", "jedi", "parso"),
}


def install(filters: list[str]) -> str:
    """Return what is wrong with a filter, or nothing."""
    warnings.showwarning = Reporter().show
    parsed = []
    for text in filters:
        try:
            warnings._setoption(text)  # type: ignore[attr-defined]  # the parser of `python -W`
        except Exception as error:  # it imports the category's module
            return f'the filter "{text}" of filterwarnings cannot be applied: {error}'
        parsed.append(warnings.filters.pop(0))  # type: ignore[attr-defined]
    for action, message, category, module, line in parsed:
        modules = module if action == "ignore" else NotebookModules(module)
        warnings.filters.insert(0, (action, message, category, modules, line))  # type: ignore[attr-defined]
    return ""


class NotebookModules:
    """Takes the place of a filter's module pattern, so that the filter passes over the kernel's own code.

    The module that a warning names cannot tell alone: a `stacklevel` that leads out of a cell names IPython.
    """

    def __init__(self, modules: re.Pattern[str] | None) -> None:
        self._modules = modules or re.compile("")
        self.pattern = self._modules.pattern  # scikit-learn reads this, to hand filters on to its workers

    def __reduce__(self) -> Any:
        return re.compile, (self.pattern,)

    def match(self, module: str) -> bool:
        if not self._modules.match(module):
            return False
        # Where the kernel is nearer than any cell, it may still be running a user's code, such as a repr.
        return not (_is_kernels(module) and _nearest_kernel_package()) or _comes_from_a_displayed_object()


def _is_kernels(module: object) -> bool:
    """Whether it is the kernel's, or a library that the kernel shares with the cells."""
    package = _package(module)
    return package in KERNEL_PACKAGES | KERNEL_LIBRARIES or package in getattr(sys, "stdlib_module_names", ())


def _comes_from_a_displayed_object() -> bool:
    """A library blames its caller, and the caller of one that draws a figure or a table is IPython."""
    modules = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_globals is not globals():
            modules.append(frame.f_globals.get("__name__"))
        frame = frame.f_back
    above_the_kernel = takewhile(lambda module: _package(module) not in KERNEL_PACKAGES, modules)
    return "IPython.core.formatters" in modules and not all(map(_is_kernels, above_the_kernel))


def _nearest_kernel_package() -> str:
    """Of the kernel's packages, the first on the stack; or nothing, if a cell's code comes before it."""
    frame: FrameType | None = sys._getframe(1)
    while frame and (package := _package(frame.f_globals.get("__name__"))) != "__main__":
        if package in KERNEL_PACKAGES:
            return package
        frame = frame.f_back
    return ""


def _package(module: object) -> str:
    return str(module).partition(".")[0]


class Reporter:
    """Sends a warning when it is first shown, and its repeats as one count at the end of the cell."""

    def __init__(self) -> None:
        self._places = load_standalone("places")
        self._shell, self._pid = self._places.running_shell(), os.getpid()
        self._show = warnings.showwarning
        self._unsent: dict[tuple[str, str], dict[str, Any]] = {}
        self._shell.events.register("post_execute", self._send)

    def show(self, message: Any, category: Any, filename: str, lineno: int, *rest: Any, **more: Any) -> None:
        self._show(message, category, filename, lineno, *rest, **more)
        # IPython also formats results and draws figures, so what is shown under it is the notebook's.
        package, folders = _nearest_kernel_package(), str(filename).split(os.sep)
        if package and ({package, *KERNEL_LIBRARIES} - {"IPython"}).intersection(folders):
            return
        name, text = getattr(category, "__name__", "Warning"), str(message)[: self._places.LONGEST_TEXT]
        if (name, text) in self._unsent:
            self._unsent[name, text]["times"] += 1
        elif len(self._unsent) < MOST_WARNINGS:
            if f"{os.sep}IPython{os.sep}" in str(filename):  # the caller of the running cell
                filename = "<ipython-input->"
            place = self._places.describe(str(filename), lineno)
            self._unsent[name, text] = {"category": name, "message": text, "place": place, "times": 1}
            self._send()

    def _send(self) -> None:
        kernel = self._shell.kernel
        for shown in list(self._unsent.values()):
            if shown["times"] and os.getpid() == self._pid:  # a fork must not use its parent's sockets
                content, shown["times"] = dict(shown), 0
                kernel.session.send(kernel.iopub_socket, WARNING_SHOWN, content)
