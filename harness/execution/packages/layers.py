"""A private layer of packages over an interpreter's own.

It is a virtual environment that starts empty. Its sys.path runs: what the attempt installs itself, its
`requirements` (shared through the cache), then the base's packages. pip and uv change only the first.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path

from harness.execution.packages.cache import cached
from harness.execution.packages.installer import Installer
from harness.execution.packages.tools import LayerFailed
from harness.project.interpreter import Interpreter, probe

__all__ = ["Layer", "LayerFailed", "build_layer", "installs_packages", "steering_variables"]

_GAP = r"""(?:[ \t"',()\[\]}+\\]|(?<=[,(\[\\])\n)+"""  # in a shell line, or in a list of arguments
_OPTION = rf"""-[\w=./:-]+{_GAP}(?:[\w{{$./:][\w{{$./:-]*{_GAP})?"""
_INSTALL = re.compile(
    rf"(?:\b|(?<=-m))pip[0-9.]*(?:\.main)?{_GAP}(?:{_OPTION}){{0,8}}(?:install|uninstall|sync)\b"
    rf"|\buv{_GAP}(?:add|remove|sync)\b|\bsetup\.py{_GAP}(?:install|develop)\b"
    r"|^[ \t]*[%!]pip[0-9.]*[ \t]+[{$]",
    re.IGNORECASE | re.MULTILINE,
)
_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)


@dataclass(frozen=True)
class Layer:
    python: str
    env: dict[str, str]  # to set for the kernel
    folders: tuple[str, ...]  # of its requirements


def installs_packages(sources: Iterable[str]) -> bool:
    """This only spares a second start: an install is stopped if it turns out to have no layer."""
    return any(_INSTALL.search(_COMMENT.sub("", source)) for source in sources)


def build_layer(
    python: str,
    *,
    requirements: Sequence[str],
    requirements_file: Path | None,
    folder: Path,
    cache: Path,
    cwd: Path,
    env: Mapping[str, str],
) -> Layer:
    """Build it in the attempt's private folder. Raises LayerFailed with the installer's message."""
    folder, cache, cwd = folder.absolute(), cache.absolute(), cwd.absolute()
    base = probe(python, cwd, env)
    installer = Installer(base, cwd, env)
    venv = folder / "layer"
    installer.create_venv(venv)

    def provide(name: str, key: str | None, wanted: Sequence[str], file: Path | None) -> Path:
        install = partial(installer.install, wanted, file)
        if key and (shared := cached(cache, key, install)):
            return shared
        install(folder / name)
        return folder / name

    added = []
    if requirements or requirements_file:
        key = installer.key(requirements, requirements_file)
        added.append(provide("requirements", key, requirements, requirements_file))
    if not base.has_pip():
        wheel = base.bundled_pip()
        pip = wheel.as_uri() if wheel else "pip"
        added.append(provide("pip", installer.key(["pip"], None), [pip], None))

    _stack(venv, added, base)
    variables = installer.kernel_variables | _variables(venv, added, base, env)
    return Layer(str(venv / "bin/python"), variables, tuple(map(str, added)))


def _stack(venv: Path, added: list[Path], base: Interpreter) -> None:
    folders = [*map(str, added), *base.package_folders]
    # addsitedir reads each folder's own .pth files, so editable installs stay visible. Those files are read
    # in the order of their names, and what the attempt installs as editable must come first.
    lines = [f"import site; site.addsitedir({folder!a})\n" for folder in folders]
    (next(venv.glob("lib/*/site-packages")) / "zzz_beneath_this_layer.pth").write_text("".join(lines))
    if os.path.isfile(settings := Path(base.prefix, "pip.conf")):
        shutil.copy(settings, venv)

    # The scripts beneath name the base's interpreter, which can't see the layer.
    for script in (script for folder in added for script in folder.glob("bin/*") if script.is_file()):
        with script.open("rb") as file:
            if re.match(rb"#!.*(python|\n'''exec')", file.read(4096)):
                _write_script(
                    venv, script.name, f"import runpy; runpy.run_path({str(script)!a}, None, __name__)"
                )
    for distribution in metadata.distributions(path=folders):
        for entry in distribution.entry_points.select(group="console_scripts"):
            if entry.pattern.match(entry.value) and entry.attr and "/" not in entry.name:
                call = f"from {entry.module} import {entry.attr.split('.')[0]}; sys.exit({entry.attr}())"
                _write_script(venv, entry.name, call)
    for name in ("pip", "pip3", f"pip{base.version}"):
        _write_script(venv, name, "import runpy; runpy.run_module('pip', None, __name__)")


def _write_script(venv: Path, name: str, statement: str) -> None:
    """The first of a name stays. Going through sh allows a path that is long or has spaces."""
    script = venv / "bin" / name
    if not os.path.lexists(script):
        start = f"#!/bin/sh\n'''exec' {shlex.quote(str(venv / 'bin/python'))} \"$0\" \"$@\"\n' '''\n"
        script.write_bytes(os.fsencode(f"{start}import sys\nif __name__ == '__main__':\n    {statement}\n"))
        script.chmod(0o755)


def _variables(venv: Path, added: list[Path], base: Interpreter, env: Mapping[str, str]) -> dict[str, str]:
    path = env.get("PATH", os.defpath).split(os.pathsep)
    if (base_programs := os.path.dirname(base.python)) not in path:
        path.insert(0, base_programs)
    # Jupyter looks under sys.prefix for such things as nbconvert's templates.
    jupyter = [env.get("JUPYTER_PATH"), *(f"{folder}/share/jupyter" for folder in (*added, base.prefix))]
    return {
        "PATH": os.pathsep.join([*(str(folder / "bin") for folder in (venv, *added)), *path]),
        "JUPYTER_PATH": os.pathsep.join(filter(None, jupyter)),
        **steering_variables(venv, env, base.sees_user_packages),
    }


def steering_variables(venv: Path, env: Mapping[str, str], sees_user_packages: bool) -> dict[str, str]:
    """Whatever CI set up to steer installs elsewhere, they go to the layer."""
    variables = {
        "VIRTUAL_ENV": str(venv),
        "UV_PYTHON": str(venv / "bin/python"),
        "UV_PROJECT_ENVIRONMENT": str(venv),
        "UV_SYSTEM_PYTHON": "0",
        "PIP_USER": "0",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    }
    variables |= {name: "" for name in ("PIP_TARGET", "PIP_PREFIX", "PIP_PYTHON") if name in env}
    if sees_user_packages:
        variables["PYTHONUSERBASE"] = str(venv)  # where `pip install --user` writes
    return variables
