"""The kernel's application, IPython shell and streams, made before the fork.

That is much of a kernel's start, and libraries look at them as they are imported: pandas to choose how wide
a table is, absl to keep sys.stderr. This uses private names of IPython.
"""

from __future__ import annotations

import atexit
import contextlib
import glob
import os
import pathlib
import sys
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .journal import Unforkable

if TYPE_CHECKING:
    from .effects import Effects

HISTORY_IN_MEMORY = "--HistoryManager.hist_file=:memory:"


def has_settings() -> bool:
    """Only the kernel's own start reads them, and they may change how the shell is made."""
    profile = os.path.join(sys.modules["IPython.paths"].get_ipython_dir(), "profile_default")
    folders = [profile, f"{sys.prefix}/etc/ipython", "/usr/local/etc/ipython", "/etc/ipython"]
    return any(glob.glob(f"{glob.escape(folder)}/ipython*_config.*") for folder in folders)


class _NoKernel:
    def __init__(self, effects: Effects) -> None:
        self._effects = effects

    def __getattr__(self, name: str) -> Any:
        self._effects.refuse("uses the kernel")


class EarlyShell:
    def __init__(self) -> None:
        self._launcher = sys.modules["__main__"]  # the shell takes its place, and Python would clear it
        kind = sys.modules["ipykernel.kernelapp"].IPKernelApp
        self._application = application = kind.instance()
        self._base = next(one for one in kind.__mro__[1:] if "initialize" in vars(one))
        self._base.initialize(application, [HISTORY_IN_MEMORY])
        application.log.setLevel(application.log_level)  # or it makes records that no handler takes
        application.config.IPKernelApp.connection_file = ""  # by which libraries know a kernel
        application.init_pdb()
        self._shell = sys.modules["ipykernel.zmqshell"].ZMQInteractiveShell.instance(
            config=application.config,
            profile_dir=application.profile_dir,
            compiler_class=sys.modules["ipykernel.compiler"].XCachingCompiler,
        )
        stream_class = sys.modules["ipykernel.iostream"].OutStream
        self._streams = {name: stream_class.__new__(stream_class) for name in ("stdout", "stderr")}

    def set_variables(self) -> None:
        """As ipykernel does."""
        self._shell.init_environment()
        os.environ["MPLBACKEND"] = os.environ.get("MPLBACKEND") or "module://matplotlib_inline.backend_inline"

    def settings(self) -> list[Any]:
        shell = self._shell
        hooks = *shell.events.callbacks.values(), shell.input_transformers_post, shell.ast_transformers
        names = *shell.magics_manager.magics.values(), shell.user_ns
        return [*map(list, (*hooks, *names)), shell.ast_node_interactivity]

    @contextlib.contextmanager
    def as_in_a_cell(self, effects: Effects) -> Iterator[None]:
        shell, (out, err) = self._shell, self._streams.values()
        for number, (name, stream) in enumerate(self._streams.items(), 1):
            vars(stream).update(_early_methods(stream, name, number, effects), name=name, pub_thread=out)
        program = os.path.dirname(sys.modules["ipykernel"].__path__[0]) + "/ipykernel_launcher.py"
        sys.argv[:] = [program, "-f", "kernel.json", HISTORY_IN_MEMORY]
        shell.kernel = _NoKernel(effects)
        shell.display_pub.publish = lambda *_, **__: effects.refuse("displays something")
        with effects.unnoted():
            self.set_variables()
            kept = [os.dup(1), os.dup(2)]
            with tempfile.TemporaryFile() as written:
                os.dup2(written.fileno(), 1)
                os.dup2(written.fileno(), 2)
        try:
            with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), shell.builtin_trap:
                yield
                if (sys.stdout, sys.stderr) != (out, err):
                    raise Unforkable("replaces sys.stdout or sys.stderr")
                print(end="", file=sys.__stdout__, flush=True)
                sys.modules["ctypes"].CDLL(None).fflush(None)
                if os.fstat(1).st_size:
                    effects.refuse("prints past sys.stdout and sys.stderr")
        finally:
            for number, descriptor in enumerate(kept, 1):
                os.dup2(descriptor, number)
                os.close(descriptor)
            del shell.display_pub.publish
            shell.kernel = None

    def enter_kernel(self) -> None:
        """Have ipykernel's start go on from here. Each patch takes itself out."""
        app, module = self._application, sys.modules["ipykernel.kernelapp"]
        base, initialize, import_item = self._base, self._base.initialize, module.import_item

        def take_arguments(*_: object) -> None:
            base.initialize, app.argv = initialize, sys.argv[1:]
            app.connection_file = app.config.IPKernelApp.connection_file = app.argv[app.argv.index("-f") + 1]

        def make_stream(session: Any, thread: Any, name: str, **keywords: Any) -> Any:
            stream = self._streams[name]
            vars(stream).clear()
            stream.__init__(session, thread, name, **keywords)
            return stream

        def init_io() -> None:
            del app.init_io
            vars(module)["import_item"] = lambda one: (
                make_stream if one == app.outstream_class else import_item(one)
            )
            app.init_io()
            vars(module)["import_item"] = import_item

        def init_kernel() -> None:
            del app.init_kernel
            self._move_in()
            app.init_kernel()
            self._shell.kernel = self._shell.parent = app.kernel

        app.init_heartbeat = lambda: None  # nobody listens to it, and it takes three threads
        base.initialize, app.init_io, app.init_kernel = take_arguments, init_io, init_kernel

    def _move_in(self) -> None:
        """Do again what depended on the process."""
        shell = self._shell
        shell.starting_dir = os.getcwd()
        folders = shell.history_manager.dir_hist
        folders[:] = [os.getcwd() if isinstance(folders[0], str) else pathlib.Path.cwd()]
        shell.save_sys_module_state()
        shell.init_sys_modules()
        atexit.unregister(shell.atexit_operations)  # it is to run before the application's
        atexit.register(shell.atexit_operations)


def _early_methods(stream: Any, name: str, number: int, effects: Effects) -> dict[str, Any]:
    """A module may keep one of them, so they pass on once the stream is a kernel's."""

    def write(text: str) -> int:
        effects.repeat("prints", name, text)
        return len(text)

    def early(method: str, answer: Any) -> Any:
        return lambda *given: (getattr(stream, method) if "session" in vars(stream) else answer)(*given)

    answers = {"write": write, "flush": lambda: None, "isatty": lambda: False, "fileno": lambda: number}
    return {method: early(method, answer) for method, answer in answers.items()}
