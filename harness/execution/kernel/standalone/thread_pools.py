"""Fits a kernel's native thread pools to its share of the machine, and follows that share as it changes.

Libraries read a variable when they are loaded, so the variables serve those that are still to come. Those
that are loaded are resized through threadpoolctl, or their own functions. A variable or a size that the
user chose, before the start or in a cell, is left alone.
"""

from __future__ import annotations

import ctypes
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.execution.kernel.standalone.calls import load as load_standalone
    from harness.execution.kernel.standalone.calls import warn

# OpenBLAS, MKL, BLIS, numexpr, Arrow and torch fall back on OpenMP's variable. Setting theirs too would
# overrule a cell or a command that sets only that one.
OPENMP, NUMBA = "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"
VARIABLES = (
    OPENMP,
    NUMBA,
    "LOKY_MAX_CPU_COUNT",
    "VECLIB_MAXIMUM_THREADS",
    "POLARS_MAX_THREADS",
    "RAYON_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "TF_NUM_INTRAOP_THREADS",
)
# The variables that decide a pool's size, by threadpoolctl's name for it or by its module.
READS = {
    "openblas": (OPENMP, "OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS"),
    "flexiblas": (OPENMP, "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"),
    "mkl": (OPENMP, "MKL_NUM_THREADS"),
    "blis": (OPENMP, "BLIS_NUM_THREADS"),
    "torch": (OPENMP, "MKL_NUM_THREADS"),
    "numexpr": (OPENMP, "NUMEXPR_NUM_THREADS"),
    "numba": (NUMBA,),
}
# The names of the functions that get and set a module's own pool.
OWN_POOLS = {
    "torch": ("get_num_threads", "set_num_threads"),
    "numexpr": ("get_num_threads", "set_num_threads"),
    "pyarrow": ("cpu_count", "set_cpu_count"),
}
SET_BY_THREADPOOLCTL = "KMP_DUPLICATE_LIB_OK"  # when it is imported
MOST_BLAS_THREADS = 64  # in NumPy's wheels


def visible_cpus() -> int:
    """What a library takes when nothing tells it otherwise."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Pools:
    def __init__(self, size: int, ours: dict[str, str], threadpoolctl: str) -> None:
        self.size = size
        self.ours: dict[str, str | None] = dict(ours)  # each variable as we left it
        self._threadpoolctl = threadpoolctl
        self._earlier: set[int] = set()  # the shares that some pool may still be sized for
        self._numba_is_loaded = self._numba_has_threads = False
        self._pending = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(self._fit_between_bytecodes)

    def resize(self, size: int) -> None:
        """From any thread. OpenMP's size belongs to the thread that sets it, so the main one does the work.

        Unlike a signal, a pending call interrupts no system call, and waits for a native function to return.
        """
        self._earlier = {*self._earlier, self.size}
        self.size = size
        add_pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
        add_pending_call(("Py_AddPendingCall", ctypes.pythonapi))(self._pending, None)

    def before_cell(self, *_: object) -> None:
        """Once more, since code that limited a pool for a while has put the earlier size back."""
        earlier = self._earlier
        if earlier:
            self.fit(earlier)
            if self._earlier is earlier:
                self._earlier = set()

    def _fit_between_bytecodes(self, _: object) -> int:
        self.fit(self._earlier)
        return 0

    def fit(self, earlier: set[int]) -> None:
        size = self.size
        for name in VARIABLES:
            if self._is_ours(name) and not (name == NUMBA and self._numba_is_loaded):
                os.environ[name] = self.ours[name] = str(size)
        self.fit_loaded(earlier)

    def fit_loaded(self, earlier: set[int]) -> None:
        size = self.size
        try:
            cores = importlib.import_module("psutil").cpu_count(logical=False)
        except ImportError:
            cores = None
        caps = (sys.maxsize, visible_cpus(), cores or sys.maxsize, MOST_BLAS_THREADS)
        untouched = {min(share, cap) for share in earlier for cap in caps} - {size}
        try:
            for name, current, set_size in self._loaded_pools():
                if current in untouched and all(map(self._is_ours, READS.get(name, (OPENMP,)))):
                    set_size(size)
        except Exception as error:
            warn(f"its thread pools could not be resized: {error!r}")

    def _is_ours(self, variable: str) -> bool:
        return os.environ.get(variable) == self.ours.get(variable)

    def _loaded_pools(self) -> Iterator[tuple[str, int, Callable[[int], object]]]:
        for name, (getter, setter) in OWN_POOLS.items():
            module: Any = sys.modules.get(name) or load_standalone("import_hooks").hidden_module(name)
            if hasattr(module, getter) and not getattr(module.__spec__, "_initializing", False):
                yield name, getattr(module, getter)(), getattr(module, setter)
        if self._numba_has_threads:
            yield "numba", sys.modules["numba.np.ufunc.parallel"].get_num_threads(), self._resize_numba
        was_set = SET_BY_THREADPOOLCTL in os.environ
        load_standalone("spared_calls").spare(
            threadpoolctl := load_standalone("threadpoolctl", self._threadpoolctl)
        )
        controller = threadpoolctl.ThreadpoolController()
        if not was_set:
            os.environ.pop(SET_BY_THREADPOOLCTL, None)
        for library in controller.lib_controllers:
            yield library.internal_api, library.num_threads, library.set_num_threads

    def _resize_numba(self, size: int) -> None:
        parallel = sys.modules["numba.np.ufunc.parallel"]
        parallel.set_num_threads(min(size, parallel.NUM_THREADS))

    def lift_numbas_ceiling(self) -> None:
        """Its variable is a maximum for good: above it `set_num_threads` raises, as does changing it."""
        self._numba_is_loaded = True
        if self._is_ours(NUMBA):
            os.environ.pop(NUMBA, None)
            self.ours[NUMBA] = None

    def fit_numba_at_launch(self, parallel: Any) -> None:
        """Launching its threads any sooner would keep the notebook from choosing their kind."""
        launch = parallel._launch_threads

        def launch_and_fit() -> None:
            launch()
            if not self._numba_has_threads:
                self._numba_has_threads = True
                if self._is_ours(NUMBA):
                    self._resize_numba(self.size)

        parallel._launch_threads = launch_and_fit

    def let_joblib_divide(self, backends: Any) -> None:
        """joblib divides the CPUs among its workers, but hands each of them a variable that is set."""
        base = backends.ParallelBackendBase
        prepare = base._prepare_worker_env

        def prepare_worker_env(backend: Any, n_jobs: int) -> dict[str, str]:
            env: dict[str, str] = prepare(backend, n_jobs)
            if backend.inner_max_num_threads is None:
                ours = [name for name in env if name in VARIABLES and self._is_ours(name)]
                env.update(dict.fromkeys(ours, str(max(self.size // n_jobs, 1))))
            return env

        base._prepare_worker_env = prepare_worker_env


_pools: list[Pools] = []


def start(size: int, ours: dict[str, str], loaded_at: int | None, threadpoolctl: str) -> None:
    """`ours` are the variables that the harness set, and `threadpoolctl` is the path of its one file.

    `loaded_at` is the size of the pools that a launcher has loaded, if it had a limit.
    """
    pools = Pools(size, ours, threadpoolctl)
    _pools.append(pools)
    hooks = load_standalone("import_hooks")
    hooks.before("numba.core.config", pools.lift_numbas_ceiling)
    for module, adjust in (
        ("numba.np.ufunc.parallel", pools.fit_numba_at_launch),
        ("joblib._parallel_backends", pools.let_joblib_divide),
    ):
        hooks.after(module, _noting_failure(adjust))
    sys.modules["IPython"].get_ipython().events.register("pre_run_cell", pools.before_cell)
    if hooks.hidden:
        hooks.hidden.variables.ours.append(pools.ours)
        if hooks.hidden.records and (earlier := loaded_at or visible_cpus()) != size:
            pools.fit_loaded({earlier})


def resize(size: int) -> None:
    _pools[0].resize(size)


def _noting_failure(adjust: Callable[[Any], None]) -> Callable[[Any], None]:
    def guarded(module: Any) -> None:
        try:
            adjust(module)
        except AttributeError as error:
            warn(f"the threads of {module.__name__} could not be limited: {error}")

    return guarded
