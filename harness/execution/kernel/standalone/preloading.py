"""Imports libraries in a launcher, so that its forks cannot tell from having imported them themselves."""

from __future__ import annotations

import contextlib
import fnmatch
import glob
import os
import random
import site
import sys
import tempfile
import threading
import warnings
from typing import Any

# These .pth files run code at start-up, but it only tells Python where packages are. Those of coverage.py
# and pytest-cov wait for variables with which no launcher is started.
HARMLESS_HOOKS = (
    "distutils-precedence.pth",
    "_virtualenv.pth",
    "easy-install.pth",
    "*-nspkg.pth",
    "*editable*.pth",
    "*_redirector.pth",
    "*coverage.pth",
    "pytest-cov.pth",
)


def start_up_hook() -> str:
    """The file of any code that this interpreter runs at its start. Each kernel has to run that itself."""
    standard = os.path.dirname(os.__file__)  # Debian has a sitecustomize there, for its crash reports
    for name in ("sitecustomize", "usercustomize"):
        path = getattr(sys.modules.get(name), "__file__", None)
        if path and os.path.dirname(path) != standard:
            return str(path)
    folders = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    for path in (path for folder in folders for path in glob.glob(glob.escape(folder) + "/*.pth")):
        if not any(fnmatch.fnmatch(os.path.basename(path), pattern) for pattern in HARMLESS_HOOKS):
            with contextlib.suppress(OSError), open(path, "rb") as lines:
                if any(line.startswith((b"import ", b"import\t")) for line in lines):
                    return path
    return ""


def _ipython_runs_code_first() -> bool:
    """A start-up file may set a variable that a library reads when it is imported."""
    profile = os.path.join(sys.modules["IPython.paths"].get_ipython_dir(), "profile_default")
    folders = [profile, f"{sys.prefix}/etc/ipython", "/usr/local/etc/ipython", "/etc/ipython"]
    patterns = ("startup/*.py", "startup/*.ipy", "ipython*_config.*")
    return bool(os.environ.get("PYTHONSTARTUP")) or any(
        glob.glob(f"{glob.escape(folder)}/{pattern}") for folder in folders for pattern in patterns
    )


class _LateStream:
    """Stands for sys.stdout or sys.stderr in a module that keeps it, until the kernel has its own."""

    encoding = "UTF-8"  # as ipykernel spells it

    def __init__(self, name: str) -> None:
        self._name, self._original = name, getattr(sys, name)
        self.was_written_to = False

    def __getattr__(self, attribute: str) -> Any:
        self.was_written_to |= attribute in ("write", "writelines")
        stream = getattr(sys, self._name)
        return getattr(self._original if stream is self else stream, attribute)


class Preloaded:
    """Making one imports the modules. Each fork asks for `refusal`, and then calls `enter_kernel`.

    Modules that nobody asked for (`is_automatic`) are given up at the least sign of a difference.
    """

    def __init__(self, modules: list[str], is_automatic: bool) -> None:
        self._is_automatic = is_automatic
        self._unseeded: dict[int, random.Random] = {}  # the generators that the modules made for themselves
        plain, filters = set(sys.modules), list(warnings.filters)
        self._problem = self._import(modules) if modules else ""
        self._names = {name for name in set(sys.modules) - plain if "." not in name}
        self._filters = [one for one in warnings.filters[: -len(filters) or None] if one not in filters]

    def _import(self, modules: list[str]) -> str:
        if self._is_automatic and _ipython_runs_code_first():
            return "IPython has start-up files or settings"
        # ipykernel sets this before any cell runs, and matplotlib reads it at import.
        os.environ["MPLBACKEND"] = os.environ.get("MPLBACKEND") or "module://matplotlib_inline.backend_inline"
        seed = random.Random.seed

        def seed_and_note(generator: random.Random, a: Any = None, version: int = 2) -> None:
            self._unseeded.pop(id(generator), None)
            if a is None:
                self._unseeded[id(generator)] = generator
            seed(generator, a, version)

        random.Random.seed = seed_and_note  # type: ignore[method-assign, assignment]
        # A deprecated module blames its importer, and IPython shows that warning if the importer is a cell.
        warnings.filterwarnings("default", category=DeprecationWarning, module=__name__)
        as_in_a_cell = warnings.filters[0]
        out, err = _LateStream("stdout"), _LateStream("stderr")
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            for module in modules:
                try:
                    __import__(module)
                except BaseException as error:
                    # `from matplotlib import rcParams` names no module; if it did, the cell fails.
                    is_absent = isinstance(error, ModuleNotFoundError) and error.name == module
                    if not (self._is_automatic and is_absent):
                        return f"importing {module} raised {type(error).__name__}: {error}"
        random.Random.seed = seed  # type: ignore[method-assign]
        warnings.filters[:] = [one for one in warnings.filters if one is not as_in_a_cell]  # type: ignore[index]
        if self._is_automatic and (out.was_written_to or err.was_written_to):
            return "the modules print or warn when they are imported"
        if self._is_automatic and "matplotlib_inline.backend_inline" in sys.modules:
            return "this matplotlib chooses its backend when it is imported"
        return "the modules start threads, which a fork would lose" if _keeps_threads() else ""

    def refusal(self, folder: str) -> str | None:
        """Why no kernel in this folder can be forked. It is empty if the reason is only the folder's."""
        if self._problem:
            return self._problem
        for name in os.listdir(folder) if self._names else ():
            stem, _, extension = name.partition(".")
            if stem in self._names and (extension == "py" or os.path.exists(f"{folder}/{name}/__init__.py")):
                return ""
            if name == "matplotlibrc" and "matplotlib" in self._names:
                return ""
        return None

    def enter_kernel(self) -> None:
        """Undo what was decided before there was a kernel."""
        tempfile.tempdir = None
        for path in [path for path, finder in sys.path_importer_cache.items() if finder is None]:
            del sys.path_importer_cache[path]  # the folder may exist by now
        for generator in self._unseeded.values():
            generator.seed()
        if "multiprocessing.process" in sys.modules:
            vars(sys.modules["multiprocessing.process"])["ORIGINAL_DIR"] = os.getcwd()
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed()
        if "torch" in sys.modules:
            sys.modules["torch"].default_generator.seed()
        if "pandas" in sys.modules:  # it took the launcher for a terminal
            sys.modules["pandas"].set_option("display.max_columns", 20)
            with contextlib.suppress(AttributeError, KeyError):
                registered = sys.modules["pandas._config.config"]._registered_options
                registered["display.max_columns"] = registered["display.max_columns"]._replace(defval=20)
        if self._filters:
            self._put_filters_before_ipythons()

    def _put_filters_before_ipythons(self) -> None:
        application = sys.modules["ipykernel.kernelapp"].IPKernelApp
        initialize = application.initialize

        def initialize_and_reorder(*arguments: object) -> None:
            application.initialize = initialize
            initialize(*arguments)
            filters: Any = warnings.filters
            filters.sort(key=lambda one: one not in self._filters)

        application.initialize = initialize_and_reorder


def _keeps_threads() -> bool:
    """Libraries that are safe to fork, such as OpenBLAS, stop their threads at the first fork."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        trial = os.fork()
    if not trial:
        os._exit(0)
    os.waitpid(trial, 0)
    return threading.active_count() > 1 or len(os.listdir("/proc/self/task")) > 1
