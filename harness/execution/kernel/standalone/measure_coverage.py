"""Records which lines of the measured sources a kernel runs: with coverage.py where it is installed."""

from __future__ import annotations

import atexit
import importlib.util
import json
import os
import sys
import threading
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.execution.kernel.standalone.calls import warn


def start(sources: list[str], root: str, data_file: str) -> None:
    """It saves after each cell, since a kernel may crash, or be killed because it will not exit."""
    folders = [os.path.join(root, name) for name in sources if os.path.isdir(os.path.join(root, name))]
    packages = [name for name in sources if not os.path.isdir(os.path.join(root, name))]
    spec = importlib.util.find_spec("coverage")
    if spec and spec.origin:  # a folder of reports that is called so has none
        write = _with_coverage_py(folders, packages, root, data_file + ".sqlite")
    else:
        write = _LineTracer(folders, packages, data_file + ".json").write
    kernel = os.getpid()

    def save(*_: object) -> None:
        try:
            if os.getpid() == kernel:
                write()
        except Exception as error:
            warn(f"its coverage could not be saved: {error!r}")

    atexit.register(save)
    sys.modules["IPython"].get_ipython().events.register("post_run_cell", save)


def _with_coverage_py(folders: list[str], packages: list[str], root: str, path: str) -> Callable[[], None]:
    import coverage

    own_folder = os.getcwd()
    os.chdir(root)  # where the project's settings are, and what their patterns are relative to
    try:
        measurement = coverage.Coverage(data_file=path, source=folders, source_pkgs=packages)
        measurement.set_option("run:relative_files", False)
        quiet = ["module-not-imported", "module-not-measured", "no-data-collected", "no-ctracer"]
        measurement.set_option("run:disable_warnings", [*quiet, "already-imported", "include-ignored"])
        measurement.start()
    finally:
        os.chdir(own_folder)

    def write() -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            measurement.save()

    return write


class _LineTracer:
    """For an interpreter with no coverage.py. The harness's own copy may need a newer Python."""

    def __init__(self, folders: list[str], packages: list[str], path: str) -> None:
        self._folders = [os.path.realpath(folder) for folder in folders]
        self._packages, self._path = packages, path
        self._lines: dict[str, set[int] | None] = {}  # None for a file that is not measured
        self._real_paths: dict[str, str] = {}
        threading.settrace(self._on_call)
        sys.settrace(self._on_call)

    def _on_call(self, frame: Any, event: str, _: object) -> Any:
        name = frame.f_code.co_filename
        if name not in self._lines:
            path = self._real_paths[name] = os.path.realpath(name)
            module = f"{frame.f_globals.get('__name__')}."
            is_measured = name.endswith(".py") and (
                any(path.startswith(folder + os.sep) for folder in self._folders)
                or any(module.startswith(package + ".") for package in self._packages)
            )
            self._lines[name] = set() if is_measured else None
        lines = self._lines[name]
        if lines is None:
            return None

        def on_line(frame: Any, event: str, _: object) -> Any:
            if event == "line":
                lines.add(frame.f_lineno)
            return on_line

        return on_line

    def write(self) -> None:
        found: dict[str, list[int]] = {}
        packages = [sys.modules.get(name) for name in self._packages]
        for top in (*self._folders, *(path for one in packages for path in getattr(one, "__path__", ()))):
            for folder, subfolders, names in os.walk(os.path.realpath(top)):
                subfolders[:] = [one for one in subfolders if os.path.exists(f"{folder}/{one}/__init__.py")]
                found.update({os.path.join(folder, name): [] for name in names if name.endswith(".py")})
        for name, lines in list(self._lines.items()):
            if lines:
                found.setdefault(self._real_paths[name], []).extend(lines.copy())
        with open(self._path + ".part", "w", encoding="utf-8") as file:
            json.dump(found, file)
        os.replace(self._path + ".part", self._path)
