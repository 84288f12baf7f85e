"""Carries the user's choice of package index from pip to uv, and from uv to pip."""

import configparser
import contextlib
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

_UV_INDEX_KEY = re.compile(r"^\s*(\[\[index\]\]|(extra-|no-)?index(-url)?\s*=)", re.MULTILINE)
_PROJECT_INDEX_KEY = re.compile(
    r"^\[\[tool\.uv\.index\]\]|^\[tool\.uv(\.pip)?\]\n(?:[^\[\n].*\n|\n)*?(extra-|no-)?index(-url)?\s*=",
    re.MULTILINE,
)


def pip_settings(env: Mapping[str, str], prefix: str) -> dict[str, str]:
    """Return what `pip install` would read from its files and variables. There may be no pip to ask."""
    home = Path(env.get("HOME") or "/")
    files = [Path(folder, "pip/pip.conf") for folder in _system_folders(env)] + [Path("/etc/pip.conf")]
    named = env.get("PIP_CONFIG_FILE", "")
    if not os.path.exists(named):
        files += [home / ".pip/pip.conf", _user_folder(env) / "pip/pip.conf"]
        if sys.platform == "darwin":
            files.append(home / "Library/Application Support/pip/pip.conf")
    parser = configparser.RawConfigParser(strict=False)
    for file in [] if named == os.devnull else [*files, Path(prefix, "pip.conf"), Path(named)]:
        with contextlib.suppress(configparser.Error, UnicodeError):  # pip says so itself, if it is run
            parser.read(file, "utf-8")
    pairs = [pair for name in ("global", "install") if name in parser for pair in parser.items(name)]
    pairs += [(name.removeprefix("PIP_"), value) for name, value in env.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in pairs if value}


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


def uv_configuration(env: Mapping[str, str], cwd: Path) -> list[str]:
    """Return the text of each file that names an index for uv."""
    if named := env.get("UV_CONFIG_FILE"):
        files = [cwd / named]
    elif env.get("UV_NO_CONFIG", "0").lower() not in ("", "0", "false"):
        files = []
    else:
        files = [folder / name for folder in (cwd, *cwd.parents) for name in ("uv.toml", "pyproject.toml")]
        files.append(_user_folder(env) / "uv/uv.toml")
        files += [Path(folder, "uv/uv.toml") for folder in (*_system_folders(env), "/etc")]
    texts = []
    for file in files:
        with contextlib.suppress(OSError):
            text = file.read_text("utf-8", "replace")
            if (_PROJECT_INDEX_KEY if file.name == "pyproject.toml" else _UV_INDEX_KEY).search(text):
                texts.append(text)
    return texts


def _uv_has_default_index(env: Mapping[str, str], cwd: Path) -> bool:
    """An index that uv adds to the default one leaves open which the default is."""
    return bool(env.get("UV_DEFAULT_INDEX") or env.get("UV_INDEX_URL")) or any(
        re.search(r"^\s*(index-url\s*=|no-index\s*=\s*true)|\bdefault\s*=\s*true", text, re.MULTILINE)
        for text in uv_configuration(env, cwd)
    )


def _user_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("XDG_CONFIG_HOME") or Path(env.get("HOME") or "/", ".config"))


def _system_folders(env: Mapping[str, str]) -> list[str]:
    return (env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
