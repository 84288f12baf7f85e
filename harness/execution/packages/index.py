"""Carries the user's choice of package index from pip to uv, and from uv to pip."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pip as own_pip

from harness.execution.packages.tools import run_tool

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# Run with our own pip, since the kernel's Python may have none. pip finds an environment's pip.conf by
# sys.prefix. `pip config list` would not do: newer pips print every file's value, and not which one wins.
# `pip config get` takes one section's key at a time, so it would start pip 27 times.
_READ_SETTINGS = """
import contextlib, json, sys
_, pip_folder, pip_version, sys.prefix, *keys = sys.argv
sys.path.append(pip_folder)
try:
    from pip._internal.configuration import Configuration, ConfigurationError
    settings, found = Configuration(isolated=False), {}
    try:
        settings.load()
    except ConfigurationError as error:
        sys.exit(f"pip's settings: {error}")
    for section in ("global", "install", ":env:"):
        for key in keys:
            with contextlib.suppress(ConfigurationError):
                found[key] = settings.get_value(f"{section}.{key}") or found.get(key)
except (ImportError, AttributeError, TypeError) as error:
    sys.exit(
        f"nbharness cannot read which package index to use from pip {pip_version} in {pip_folder} ({error}). "
        "Upgrade nbharness, or install an older pip there."
    )
print(json.dumps({key: value for key, value in found.items() if value}))
"""
_PIP_KEYS = "index-url extra-index-url no-index find-links constraint trusted-host cert client-cert proxy"
_UV_INDEX_KEYS = ("index", "index-url", "extra-index-url", "no-index", "find-links")


def pip_settings(env: Mapping[str, str], prefix: str, cwd: Path) -> dict[str, str]:
    """Return what `pip install` would read from its files and variables about where packages come from."""
    pip_folder = str(Path(own_pip.__file__).parents[1])
    arguments = [pip_folder, own_pip.__version__, prefix, *_PIP_KEYS.split()]
    command = [sys.executable, "-I", "-S", "-c", _READ_SETTINGS, *arguments]
    return dict(json.loads(run_tool(command, cwd, env)))


def variables_for_uv(pip: Mapping[str, str], env: Mapping[str, str], cwd: Path) -> dict[str, str]:
    """What was set for uv itself wins. Variables, unlike flags, keep an index's password out of `ps`."""
    links = [
        os.path.expanduser(link)
        for link in pip.get("find-links", "").split()
        if "://" in link or (cwd / os.path.expanduser(link)).exists()  # pip passes over a missing folder
    ]
    variables = {
        "UV_FIND_LINKS": ",".join(links),
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
        "UV_CONSTRAINT": " ".join(pip.get("constraint", "").split()),
        "SSL_CERT_FILE": pip.get("cert", ""),
        "SSL_CLIENT_CERT": pip.get("client-cert", ""),
        "HTTP_PROXY": pip.get("proxy", ""),
        "HTTPS_PROXY": pip.get("proxy", ""),
    }
    if not _uv_has_default_index(env, cwd):
        variables["UV_INDEX_URL"] = pip.get("index-url", "")
        variables["UV_EXTRA_INDEX_URL"] = " ".join(pip.get("extra-index-url", "").split())
        if "extra-index-url" in pip:
            variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # how pip treats several indexes
    return {name: value for name, value in variables.items() if value and not env.get(name)}


def variables_for_pip(pip: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """For a notebook's own `pip install`, where the user told only uv."""

    def addresses(*names: str) -> str:
        return " ".join(re.sub(r"^[\w.-]+=", "", url) for name in names for url in env.get(name, "").split())

    settings = {"find-links": env.get("UV_FIND_LINKS", "").replace(",", " ")}
    if "index-url" not in pip:
        settings["index-url"] = addresses("UV_DEFAULT_INDEX") or addresses("UV_INDEX_URL")
        settings["extra-index-url"] = addresses("UV_INDEX", "UV_EXTRA_INDEX_URL")
    return {
        "PIP_" + name.upper().replace("-", "_"): value
        for name, value in settings.items()
        if value and name not in pip
    }


def wants_no_index(pip: Mapping[str, str], env: Mapping[str, str], cwd: Path) -> bool:
    return pip.get("no-index", "").lower() in ("1", "true", "yes", "on") and not _uv_has_default_index(
        env, cwd
    )


def uv_configuration(env: Mapping[str, str], cwd: Path) -> list[dict[str, Any]]:
    """Return each table of uv's settings that says where packages come from."""
    if named := env.get("UV_CONFIG_FILE"):
        files = [cwd / named]
    elif env.get("UV_NO_CONFIG", "0").lower() not in ("", "0", "false"):
        files = []
    else:
        files = [folder / name for folder in (cwd, *cwd.parents) for name in ("uv.toml", "pyproject.toml")]
        user = env.get("XDG_CONFIG_HOME") or Path(env.get("HOME") or "/", ".config")
        system = (env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
        files += [Path(folder, "uv/uv.toml") for folder in (user, *system, "/etc")]
    tables = []
    for file in files:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):  # uv says so
            document = tomllib.loads(file.read_text("utf-8"))
            settings = document["tool"]["uv"] if file.name == "pyproject.toml" else document
            tables += [one for one in (settings, settings.get("pip", {})) if one.keys() & _UV_INDEX_KEYS]
    return tables


def _uv_has_default_index(env: Mapping[str, str], cwd: Path) -> bool:
    """An index that uv adds to the default one leaves open which the default is."""
    return bool(env.get("UV_DEFAULT_INDEX") or env.get("UV_INDEX_URL")) or any(
        table.get("index-url") or table.get("no-index") or _has_default(table.get("index"))
        for table in uv_configuration(env, cwd)
    )


def _has_default(indexes: object) -> bool:
    return isinstance(indexes, list) and any(isinstance(one, dict) and one.get("default") for one in indexes)
