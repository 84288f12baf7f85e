"""The namespaces in the YAML files that a notebook's code or settings name."""

import contextlib
import json
import re
from pathlib import Path

from harness.limits import KIB
from harness.model.plan import Notebook
from harness.notebook_file import UnreadableNotebook, read_notebook

MOST_FILES = 50
MOST_FILE_BYTES = 256 * KIB
_COMMENT = re.compile(r"(?m)^[ \t]*#.*")
_YAML_FILE = re.compile(r"(?<![\w./-])[\w./-]+\.ya?ml\b")
_NAMESPACE = re.compile(
    r"""(?m)(?:^|[{,])[ \t]*namespace: *["']?([a-z0-9][a-z0-9-]{0,62})["']? *(?:$|[,}#])"""
)


def namespaces_in_yaml_files(notebook: Notebook, root: Path) -> list[str]:
    settings = json.dumps([*notebook.parameters.values(), *notebook.env.values()], default=str)
    code = _COMMENT.sub("", "\n".join([*_code(root / notebook.path), *notebook.setup, settings]))
    named = list(dict.fromkeys(_YAML_FILE.findall(code)))[:MOST_FILES]
    files = _COMMENT.sub("", "\n".join(_start_of(root / notebook.cwd / name) for name in named))
    return _NAMESPACE.findall(files)


def _code(path: Path) -> list[str]:
    with contextlib.suppress(UnreadableNotebook):  # its attempt says why
        return [cell["source"] for cell in read_notebook(path)["cells"] if cell["cell_type"] == "code"]
    return []


def _start_of(path: Path) -> str:
    with contextlib.suppress(OSError):
        if path.is_file():
            with open(path, encoding="utf-8", errors="replace") as file:
                return file.read(MOST_FILE_BYTES)
    return ""
