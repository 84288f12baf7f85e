"""Code that an interpreter runs at its start. Each kernel has to run that itself, and so starts cold."""

from __future__ import annotations

import contextlib
import fnmatch
import glob
import os
import site
import sys
from collections.abc import Iterable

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


def hook() -> str:
    """The file of any such code."""
    standard = os.path.dirname(os.__file__)  # Debian has a sitecustomize there, for its crash reports
    for name in ("sitecustomize", "usercustomize"):
        path = getattr(sys.modules.get(name), "__file__", None)
        if path and os.path.dirname(path) != standard:
            return str(path)
    return hook_in(package_folders())


def package_folders() -> list[str]:
    return [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]


def hook_in(folders: Iterable[str]) -> str:
    for path in (path for folder in folders for path in glob.glob(glob.escape(folder) + "/*.pth")):
        if not any(fnmatch.fnmatch(os.path.basename(path), pattern) for pattern in HARMLESS_HOOKS):
            with contextlib.suppress(OSError), open(path, "rb") as lines:
                if any(line.startswith((b"import ", b"import\t")) for line in lines):
                    return path
    return ""
