"""Turns a fork of the base's interpreter into one of a package layer's (see packages/layers.py)."""

from __future__ import annotations

import contextlib
import glob
import os
import site
import sys

from . import start_up
from .journal import Journal, file_of, is_in_packages, names_in


def obstacle(requirements: list[str], journal: Journal) -> str:
    """The kernel's own modules are loaded for good."""
    if hook := start_up.hook_in(requirements):
        return f"its layer runs {hook} at its start"
    for name in (name.partition(".")[0] for folder in requirements for name in names_in(folder) or ()):
        is_kernels = name not in journal.records and is_in_packages(file_of(sys.modules.get(name)))
        if is_kernels or name.endswith("customize"):
            return f"its layer has its own {name}"
    return ""


def enter(python: str) -> None:
    prefix, base = os.path.dirname(os.path.dirname(python)), sys.executable
    for module in list(sys.modules.values()):  # some have kept it, as multiprocessing does
        with contextlib.suppress(AttributeError):
            names = object.__getattribute__(module, "__dict__")
            for key in [key for key, value in names.items() if value is base and key != "_base_executable"]:
                names[key] = python
    if "multiprocessing.spawn" in sys.modules:
        sys.modules["multiprocessing.spawn"].set_executable(python)
    packages = start_up.package_folders()
    sys.prefix = sys.exec_prefix = prefix
    site.PREFIXES[:] = [prefix, *([sys.base_prefix] if site.ENABLE_USER_SITE else [])]
    site.USER_BASE = site.USER_SITE = None
    site.getusersitepackages()
    if "sysconfig" in sys.modules:
        forgotten = {"_CONFIG_VARS": None, "_CONFIG_VARS_INITIALIZED": False}
        vars(sys.modules["sysconfig"]).update(forgotten, _PREFIX=prefix, _EXEC_PREFIX=prefix)
    del sys.path[next((at for at, folder in enumerate(sys.path) if folder in packages), len(sys.path)) :]
    for folder in glob.glob(f"{glob.escape(prefix)}/lib/*/site-packages"):
        site.addsitedir(folder)  # which brings back the base's
