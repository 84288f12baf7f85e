"""Tiny wheels and interpreters, so that tests of layers need no index."""

import os
import subprocess
import sys
import zipfile

from uv import find_uv_bin


def write_wheel(folder, name, version, *, requires=(), files=None):
    """Its module has VERSION, and its console script prints that and the interpreter's prefix."""
    info = f"{name}-{version}.dist-info"
    contents = {
        f"{name}.py": f"import sys\nVERSION = {version!r}\ndef main():\n    print(VERSION, sys.prefix)\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {needed}\n" for needed in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nGenerator: test\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        **(files or {}),
    }
    contents[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*contents, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    wheel = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, text in contents.items():
            archive.writestr(path, text)
    return wheel


def offline_variables(wheels):
    """Make the folder the only source of packages, by telling pip alone."""
    return {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(wheels),
        "UV_NO_CONFIG": "1",
        "UV_OFFLINE": "1",
        "UV_CACHE_DIR": str(wheels.parent / "uv-cache"),
    }


def create_interpreter(folder, *wheels):
    """A virtual environment with these wheels and no pip. Returns its python and its site-packages."""
    uv = [find_uv_bin(), "--quiet", "--no-config", "--no-cache", "--offline"]
    subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    python = folder / "bin/python"
    if wheels:
        subprocess.run([*uv, "pip", "install", "--no-index", "--python", python, *wheels], check=True)
    return str(python), next(folder.glob("lib/*/site-packages"))


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in files}
