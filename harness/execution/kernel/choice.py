"""Which program is a notebook's kernel."""

import contextlib
import itertools
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from string import Template
from typing import Any

from jupyter_client.kernelspec import KernelSpec, KernelSpecManager, NoSuchKernel

from harness.execution.kernel.standalone.warming.shell import HISTORY_IN_MEMORY
from harness.model.plan import Notebook
from harness.model.verdict import CannotRunHere, KernelUnusable
from harness.project.interpreter import UnknownInterpreter, probe

IPYKERNEL_ARGUMENTS = ["-m", "ipykernel_launcher", "-f", "{connection_file}"]


@dataclass(frozen=True)
class KernelChoice:
    name: str = "python3"
    language: str = "python"
    python: str | None = None  # set for a plain ipykernel, which can be warm or have a layer
    argv: tuple[str, ...] = ()  # of any other kernel
    env: Mapping[str, str] = field(default_factory=dict)
    interrupt_by_message: bool = False
    warning: str = ""
    is_notebooks_python: bool = False  # and so that of a launcher, or a layer over it
    requirements: tuple[str, ...] | None = None  # if `python` is a layer's, the folders that it has added

    @property
    def speaks_ipc(self) -> bool:
        """Any other kernel may know only TCP, as Deno's does, or be in a container, as after `docker run`."""
        modules = [module for flag, module in itertools.pairwise(self.argv) if flag == "-m"]
        is_ipykernel = bool(self.python) or "ipykernel" in modules or "ipykernel_launcher" in modules
        program = os.path.basename(self.python or self.argv[0])
        return is_ipykernel and (
            self.is_notebooks_python or bool(re.fullmatch(r"py(thon|py)[\d.]*t?", program))
        )

    def command(self, connection_file: str) -> list[str]:
        argv = self.argv
        if self.python:
            argv = (self.python, *IPYKERNEL_ARGUMENTS, HISTORY_IN_MEMORY)
        return [word.replace("{connection_file}", connection_file) for word in argv]


def saved_kernel(notebook: Notebook, metadata: Mapping[str, Any]) -> tuple[str, str, bool]:
    """Return the name of the kernel that it asks for, its language, and whether that is Python."""
    saved = _mapping(metadata.get("kernelspec"))
    name = notebook.kernel or str(saved.get("name") or "")
    language = str(saved.get("language") or _mapping(metadata.get("language_info")).get("name") or "")
    is_python = "python" in language.lower() or (not language and name.lower() not in ("ir", "bash"))
    return name, language, is_python


def is_plain_ipykernel(arguments: Sequence[str]) -> bool:
    plain = ["ipykernel_launcher" if word == "ipykernel" else word for word in arguments]
    return [word for word in plain if word != "-Xfrozen_modules=off"] == IPYKERNEL_ARGUMENTS


def choose_kernel(notebook: Notebook, metadata: Mapping[str, Any], root: Path = Path()) -> KernelChoice:
    name, language, is_python = saved_kernel(notebook, metadata)
    if not notebook.kernel and is_python and (notebook.python or name in ("", "python", "python3")):
        return KernelChoice(python=_interpreter(notebook), is_notebooks_python=True)
    specs = KernelSpecManager()
    prefix = _prefix(notebook, root / notebook.cwd)
    if prefix:  # as for a Jupyter in that environment, only JUPYTER_PATH comes first
        first = len(list(filter(None, os.environ.get("JUPYTER_PATH", "").split(os.pathsep))))
        specs.kernel_dirs.insert(first, f"{prefix}/share/jupyter/kernels")
    try:
        return _from_spec(name, specs.get_kernel_spec(name), notebook, prefix)
    except NoSuchKernel:
        installed = ", ".join(sorted(specs.find_kernel_specs())) or "none"
    except ValueError as error:
        raise KernelUnusable(f'the kernel.json of "{name}" is damaged: {error}') from None
    if notebook.kernel or not is_python:
        reason = f'the kernel "{name or language}" is not installed (installed: {installed})'
        raise CannotRunHere(reason)
    warning = f'the kernel "{name}" is not installed, so it ran on the harness\'s Python'
    return KernelChoice(python=sys.executable, warning=warning, is_notebooks_python=True)


def _mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _interpreter(notebook: Notebook) -> str:
    found = shutil.which(notebook.python) if notebook.python else sys.executable
    if not found:
        raise CannotRunHere(f'the interpreter "{notebook.python}" is not installed')
    return os.path.abspath(found)


def _prefix(notebook: Notebook, cwd: Path) -> str | None:
    """The environment of its `python`."""
    with contextlib.suppress(UnknownInterpreter):
        return probe(notebook.python, cwd).prefix if notebook.python else None
    return None


def _from_spec(name: str, spec: KernelSpec, notebook: Notebook, prefix: str | None) -> KernelChoice:
    if not spec.argv:
        raise KernelUnusable(f'the kernel.json of "{name}" has no argv')
    program, *arguments = (word.replace("{resource_dir}", spec.resource_dir) for word in spec.argv)
    if re.fullmatch(r"python(3(\.\d+)?)?", program):  # Jupyter, too, takes this for its own
        program = _interpreter(notebook)
    env = {key: Template(value).safe_substitute(os.environ) for key, value in spec.env.items()}
    if prefix and Path(spec.resource_dir).is_relative_to(prefix):
        env.setdefault("PATH", f"{prefix}/bin{os.pathsep}{os.environ.get('PATH', os.defpath)}")
    env = {key: value for key, value in env.items() if key not in notebook.env}
    if not shutil.which(program, path=env.get("PATH")):
        raise CannotRunHere(f'the kernel "{name}" needs {program}, which is not installed')
    if is_plain_ipykernel(arguments):
        return KernelChoice(name, python=program, env=env)
    by_message = spec.interrupt_mode == "message"
    return KernelChoice(name, spec.language.lower(), None, (program, *arguments), env, by_message)
