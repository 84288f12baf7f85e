"""`nbharness init`: a first registry, written from the notebooks in a folder."""

import json
import os
import re
from pathlib import Path, PurePosixPath
from typing import Any

from harness.errors import InfrastructureError, UsageError
from harness.files import write_whole
from harness.notebook_file import UnreadableNotebook, read_notebook
from harness.registry.loading import REGISTRY_NAMES, registry_in
from harness.registry.notebook_code import NotebookCode, analyse
from harness.registry.paths import Tree
from harness.registry.schema.yaml_reader import parse_value

_LIBRARY_TAGS = ("jax", "torch", "tensorflow", "xgboost")
_GPU_PACKAGES = {"cupy", "cudf", "cuml", "pycuda", "triton", "deepspeed"}
_GPU_USE = re.compile(r"""nvidia\.com/gpu|nvidia-smi|\.cuda\(\)|["']gpu["'] *:|\.to\(["']cuda""")
_CLUSTER_PACKAGES = {"kubernetes", "kubernetes_asyncio", "kubeflow", "kfp", "kr8s", "lightkube"}
_CLUSTER_COMMAND = re.compile(r"""(^[ \t]*|[!"'])(kubectl|helm)[ "']""", re.MULTILINE)
_LOCAL_BACKEND = re.compile(r"\b(LocalProcess|Container)BackendConfig\(")  # the Kubeflow SDK with no cluster
_DEFAULT_BACKEND = re.compile(r"Client\(\s*\)|KubernetesBackendConfig\(")
_SECRET_NAME = re.compile(r"(^|_)(token|secret|password|(api|access)_?key)$", re.IGNORECASE)
_FOLDERS_THAT_SAY_NOTHING = ("examples", "notebooks", "src", "and", "or", "not")

_HEAD = """\
# The notebooks that `nbharness run` runs. After an edit, `nbharness check` finds any mistake.
version: 1

defaults:
  timeout: 30m  # for the whole notebook

"""
_CLUSTER = """\
# Each notebook with a workload gets a namespace of its own in this cluster.
cluster:
  kind:  # created for the run; to use a cluster that you have, replace it with `context: NAME`
    name: nbharness
    # setup: [kubectl apply --server-side -k manifests]

"""


def write_starter(folder: Path) -> tuple[Path, int]:
    """Return the new registry, and how many notebooks it lists."""
    root = Path(os.path.realpath(folder))
    if existing := registry_in(root):
        raise UsageError(
            f"{os.path.relpath(existing)} exists, and init never overwrites it. "
            "`nbharness check` shows the notebooks that it doesn't cover."
        )
    paths = Tree(root).all_notebooks
    if not paths:
        raise UsageError(
            f"There is no notebook in {root}. Add one, or name their folder: nbharness init DIR."
        )
    entries = [_entry(root, path) for path in paths]
    uses_cluster = any(line.startswith("    workload:") for entry in entries for line in entry)
    listed = "\n".join(line for entry in entries for line in entry)
    registry = root / REGISTRY_NAMES[0]
    try:
        write_whole(registry, f"{_HEAD}{_CLUSTER if uses_cluster else ''}notebooks:\n{listed}\n")
    except OSError as error:
        raise InfrastructureError(f"{registry} can't be written: {error.strerror}.") from None
    return registry, len(paths)


def _entry(root: Path, path: str) -> list[str]:
    lines = [f"  - path: {_yaml(path)}"]
    try:
        notebook = read_notebook(root / path)
        code = analyse(notebook)
    except (UnreadableNotebook, RecursionError) as error:
        return [*lines, f"    # Unreadable: {_yaml(str(error))}"]
    cells = [cell["source"] for cell in notebook["cells"] if cell["cell_type"] == "code"]
    text = re.sub(r"(?m)^[ \t]*#.*", "", "\n".join(cells))
    stays_local = _LOCAL_BACKEND.search(text) and not _DEFAULT_BACKEND.search(text)
    uses_cluster = _CLUSTER_COMMAND.search(text) or (code.imports & _CLUSTER_PACKAGES and not stays_local)
    uses_gpu = bool(code.imports & _GPU_PACKAGES or _GPU_USE.search(text))
    tags = [*_folder_tags(path), *(tag for tag in _LIBRARY_TAGS if tag in code.imports), *["gpu"] * uses_gpu]
    if tags:
        lines.append(f"    tags: {_yaml(list(dict.fromkeys(tags)))}")
    lines += _parameters(code)
    if uses_cluster:
        lines.append("    workload: true  # or what its pods take: {pods: 2, cpus: 1, memory: 2Gi, gpus: 1}")
    elif uses_gpu:
        lines.append("    # gpus: 1  # a kernel sees no GPU unless it asks for one")
    return lines


def _folder_tags(path: str) -> list[str]:
    words = [re.sub(r"[^\w.-]+", "-", name.lower()).strip("-") for name in PurePosixPath(path).parent.parts]
    return [word for word in words if word and word not in _FOLDERS_THAT_SAY_NOTHING]


def _parameters(code: NotebookCode) -> list[str]:
    """As comments, since a copied value would hide later edits of the notebook. Never a secret's value."""
    lines = []
    for name in code.declared:
        if _SECRET_NAME.search(name):
            lines.append(f"    #   {name}: {{from_env: {name.upper()}}}")
        elif name in code.literals and _survives_yaml(code.literals[name]) and name not in code.overwritten:
            lines.append(f"    #   {_yaml(name)}: {_yaml(code.literals[name])}")
        elif name in code.literals or name not in code.imports:
            lines.append(f"    #   {name}:")
    return (
        ["    # parameters:  # uncomment those that are to differ from the notebook's own", *lines]
        if lines
        else []
    )


def _survives_yaml(value: Any) -> bool:
    try:
        return repr(parse_value(_yaml(value))) == repr(value)
    except (ValueError, TypeError):
        return False


def _yaml(value: Any) -> str:
    """Return it on one line, quoted only where it has to be."""
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_yaml(key)}: {_yaml(item)}' for key, item in value.items())}}}"
    if isinstance(value, str) and re.fullmatch(r"\w([\w./ -]*\w)?", value) and parse_value(value) == value:
        return value
    return json.dumps(value, ensure_ascii=not str(value).isprintable())
