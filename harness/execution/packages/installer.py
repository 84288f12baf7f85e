"""Installs requirements with uv into a folder of their own, leaving out what the base has."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path

from harness.execution.packages import index
from harness.execution.packages.base import Base
from harness.execution.packages.tools import LayerFailed, run_tool

_INCLUDE = re.compile(r"(?:-r|-c|--requirement|--constraint)[ =]*(.+)")
_OWN_INDEX = re.compile(r"-i|--index-url|--no-index")
# A path, a URL, an archive or a variable: what it stands for can change while its text does not.
_CHANGEABLE = re.compile(r"^(-e|--editable|\.)|\$\{|^[^-].*([/@]|\.(whl|zip|gz)\b)")
_CHOICES = (
    "UV_INDEX",
    "UV_DEFAULT_INDEX",
    "UV_EXTRA",
    "UV_FIND",
    "UV_EXCLUDE",
    "UV_PRE",
    "UV_RES",
    "UV_TORCH",
)
_RESTRICTIONS = ("UV_CONSTRAINT", "UV_OVERRIDE")  # these name files


class Installer:
    def __init__(self, base: Base, cwd: Path, env: Mapping[str, str]) -> None:
        self._base = base
        self._cwd = cwd
        pip = index.pip_settings(env, base.prefix, cwd)
        self._from_pip = index.variables_for_uv(pip, env, cwd)
        self._no_index = index.wants_no_index(pip, env, cwd)
        self._env = {**env, "UV_PYTHON_DOWNLOADS": "never", "UV_SYSTEM_PYTHON": "0"}
        self.kernel_variables = self._from_pip_for_uv_alone() | index.variables_for_pip(pip, env)

    def create_venv(self, folder: Path) -> None:
        command = ["venv", "--no-project", "--no-config", "--no-cache", "--python", self._base.python]
        system = ["--system-site-packages"] if self._base.sees_user_packages else []
        self._uv([*command, *system, str(folder)], self._env | {"UV_VENV_SEED": "0"})

    def key(self, requirements: Sequence[str], file: Path | None) -> str | None:
        """Return a digest of all that decides what is installed; None if the text doesn't decide it."""
        env = self._env | self._from_pip
        restrictions = [f"-c {path}" for name in _RESTRICTIONS for path in env.get(name, "").split()]
        lines = self._lines([*requirements, *restrictions], file)
        if is_changeable(lines):
            return None
        choices = {name: value for name, value in env.items() if name.startswith(_CHOICES)}
        links = [line for line in lines if line.startswith(("-f", "--find-links"))]
        relative = any(not re.search(r"[ =]/|://", link) for link in links)
        facts = [
            [self._base.python, self._base.build, self._base.installed()],
            [lines, relative and str(file or self._cwd)],
            [choices, self._no_index, index.uv_configuration(env, self._cwd)],
        ]
        return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()[:32]

    def install(self, requirements: Sequence[str], file: Path | None, target: Path) -> None:
        env = self._env | self._from_pip
        if "UV_INDEX_URL" in self._from_pip and any(map(_OWN_INDEX.match, self._lines(requirements, file))):
            del env["UV_INDEX_URL"]  # with pip, the requirements' own index wins
        command = ["pip", "install", "--python", self._base.python, "--target", str(target)]
        command += ["--no-index"] * self._no_index
        command += ["-r", "-"] * bool(requirements) + ["-r", str(file)] * bool(file)
        stand_ins = _stand_in_for(self._base, target)
        try:
            self._uv(command, env, "\n".join(requirements))
        except LayerFailed:
            # Such as in a home that is read-only. Versions of uv word that differently, so we look.
            cache = self._cwd / self._uv(["cache", "dir"], env, quiet=False).strip()
            if os.access(cache, os.W_OK):
                raise
            self._uv([*command, "--no-cache"], env, "\n".join(requirements))
        for stand_in in stand_ins:
            shutil.rmtree(stand_in, ignore_errors=True)

    def _from_pip_for_uv_alone(self) -> dict[str, str]:
        """A kernel's other programs would obey the variables for proxies and certificates too."""
        return {name: value for name, value in self._from_pip.items() if name.startswith("UV_")}

    def _uv(self, arguments: list[str], env: Mapping[str, str], stdin: str = "", quiet: bool = True) -> str:
        from uv import find_uv_bin

        return run_tool(
            [find_uv_bin(), *["--quiet"] * quiet, "--color=never", *arguments], self._cwd, env, stdin
        )

    def _lines(self, requirements: Sequence[str], file: Path | None) -> list[str]:
        return requirement_lines(requirements, file, self._cwd)


def requirement_lines(requirements: Sequence[str], file: Path | None, folder: Path) -> list[str]:
    return _expanded([*requirements, *([f"-r {file}"] if file else [])], folder, ())


def is_changeable(lines: Sequence[str]) -> bool:
    """Whether what these lines install can change while their text does not."""
    return any(_CHANGEABLE.search(line) or _INCLUDE.match(line) for line in lines)


def _expanded(lines: Sequence[str], folder: Path, within: tuple[Path, ...]) -> list[str]:
    """Drop comments, and put each included file's lines in its place. An unreadable one is left to uv."""
    expanded = []
    for line in filter(None, (re.sub(r"(^|\s)#.*", "", line).strip() for line in lines)):
        include = _INCLUDE.fullmatch(line)
        file = (folder / include[1]).resolve() if include else None
        if file is None or file in within or (text := _read(file)) is None:
            expanded.append(line)
        else:
            kind = "constraints" if line.lstrip("-").startswith("c") else "requirements"
            expanded += [f"<{kind}", *_expanded(text.splitlines(), file.parent, (*within, file)), ">"]
    return expanded


def _read(file: Path) -> str | None:
    try:
        return file.read_text("utf-8-sig")
    except (OSError, UnicodeError):
        return None


def _stand_in_for(base: Base, target: Path) -> list[Path]:
    """uv sees only the packages in its target, so put a record of each base package there, with no files."""
    stand_ins: dict[str, Path] = {}
    for distribution in metadata.distributions(path=base.package_folders):
        text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO")
        facts = distribution.metadata if text else None
        if facts is None or "Name" not in facts or "Version" not in facts:
            continue
        name = re.sub(r"[-_.]+", "_", facts["Name"]).lower()
        if name in stand_ins or not re.fullmatch(r"\w+ [0-9][\w.+!]*", f"{name} {facts['Version']}"):
            continue
        # With a leading zero it is the same version, but never the name of a folder that uv installs.
        folder = stand_ins[name] = target / f"{name}-0{facts['Version']}.dist-info"
        folder.mkdir(parents=True)
        fields = [("Metadata-Version", "2.1"), ("Name", name), ("Version", facts["Version"])]
        fields += [("Provides-Extra", extra) for extra in facts.get_all("Provides-Extra") or ()]
        fields += [("Requires-Dist", needed) for needed in distribution.requires or ()]
        (folder / "METADATA").write_text("".join(f"{key}: {value}\n" for key, value in fields), "utf-8")
        (folder / "RECORD").write_text(f"{folder.name}/METADATA,,\n{folder.name}/RECORD,,\n", "utf-8")
    return list(stand_ins.values())
