"""A kernel in the making: what a launcher prepares once, and what each of its forks does to become one."""

from __future__ import annotations

import os
import sys
import tempfile
from typing import Any

from .. import spared_calls
from . import layer, library_settings, native, timing
from .hidden import Hidden, Variables
from .journal import Journal, Unforkable
from .recorder import Recorder
from .shell import EarlyShell, has_settings


class WarmKernel:
    def __init__(self, plan: dict[str, Any]) -> None:
        self.journal = Journal()
        self._plan, self._variables = plan, dict(os.environ)
        self._shell = None if has_settings() else EarlyShell()
        self._recorder: Recorder | None = None

    def load(self, module: str) -> None:
        """Raise Unforkable if this process is of no use afterwards."""
        if not self._shell:
            raise Unforkable("may depend on IPython's files of settings")
        plan = self._plan
        self._recorder = self._recorder or Recorder(
            self.journal, self._shell, plan["project"], set(plan["packages"])
        )
        is_new = module not in sys.modules
        self._recorder.load(module)
        if is_new and module == "torch":
            native.skip_exit_handlers_of_torch(record.step for record in self.journal.records.values())

    def prepare(self, request: dict[str, Any]) -> str:
        """In the supervisor. Return why this kernel can't be forked from here, if so."""
        self._fork = fork = request["fork"]
        wanted = {
            name: value for name, value in {**self._variables, **request["env"]}.items() if value is not None
        }
        for name in os.environ.keys() - wanted.keys():
            del os.environ[name]
        os.environ.update(wanted.items() - os.environ.items())
        if self._shell:
            self._shell.set_variables()
        os.chdir(request["cwd"])
        ours = {name: os.environ.get(name) for name in fork["mended"]}
        self._hidden = Hidden(
            self.journal, Variables(self.journal, ours, fork["unread"]), fork["reason_file"]
        )
        requirements = fork["requirements"]
        return (
            layer.obstacle(requirements, self.journal)
            or library_settings.obstacle(fork["imports"], fork["library_settings"], self.journal)
            or self._hidden.obstacle([".", *requirements])
        )

    def enter(self) -> None:
        """In the kernel. Undo what was decided before there was one."""
        tempfile.tempdir = None
        for path in [path for path, finder in sys.path_importer_cache.items() if finder is None]:
            del sys.path_importer_cache[path]  # the folder may exist by now
        for generator in self.journal.unseeded.values():
            generator.seed()
        if "multiprocessing.process" in sys.modules:
            vars(sys.modules["multiprocessing.process"])["ORIGINAL_DIR"] = os.getcwd()
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed()
        if "torch" in sys.modules:
            sys.modules["torch"].default_generator.seed()
        if python := self._fork["layer"]:
            layer.enter(python)
        if self._shell:
            self._shell.enter_kernel()
        spared_calls.install()
        self._hidden.hide()
        timing.intercept(self._hidden)
