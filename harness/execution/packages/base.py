"""What a layer needs to know of the interpreter beneath it."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from harness.execution.packages.tools import LayerFailed, run_tool

_PROBE = """
import sys
sys.path[:] = filter(None, sys.path)  # a notebook's own json.py is not the one meant
import json, os, site, sysconfig
known = site.getsitepackages() + [site.getusersitepackages()]
print("\\n" + json.dumps({
    "python": sys.executable,
    "build": sys.version + sysconfig.get_platform(),
    "version": "%d.%d" % sys.version_info[:2],
    "prefix": sys.prefix,
    "sees_user_packages": bool(site.ENABLE_USER_SITE),
    "package_folders": [
        path for path in sys.path
        if os.path.isdir(path)
        and (path in known or os.path.basename(path) in ("site-packages", "dist-packages"))
    ],
    "wheel_folders": list(filter(None, [
        os.path.join(os.path.dirname(os.__file__), "ensurepip", "_bundled"),
        sysconfig.get_config_var("WHEEL_PKG_DIR"),
    ])),
}))
"""


@dataclass(frozen=True)
class Base:
    python: str
    build: str
    version: str
    prefix: str
    sees_user_packages: bool
    package_folders: list[str]  # in the order of sys.path
    wheel_folders: list[str]  # where ensurepip keeps its pip

    def installed(self) -> list[str]:
        """The metadata folders' names, which hold each package's name and version."""
        return [
            name
            for folder in self.package_folders
            for name in sorted(os.listdir(folder))
            if name.endswith((".dist-info", ".egg-info"))
        ]

    def has_pip(self) -> bool:
        return any(Path(folder, "pip", "__main__.py").exists() for folder in self.package_folders)

    def bundled_pip(self) -> Path | None:
        return next(
            (wheel for folder in self.wheel_folders for wheel in Path(folder).glob("pip-*.whl")), None
        )


def inspect_base(python: str, cwd: Path, env: Mapping[str, str]) -> Base:
    printed = run_tool([python, "-c", _PROBE], cwd, env)
    for line in printed.splitlines():  # a sitecustomize may print too
        if line.startswith('{"python": '):
            return Base(**json.loads(line))
    raise LayerFailed(f"{python} is not a Python interpreter")
