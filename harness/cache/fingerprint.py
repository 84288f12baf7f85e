"""All that a notebook's result depends on, as one digest for each reason why it might run again."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from harness import globs
from harness.cache.interpreter import UnknownInterpreter, interpreter_digest
from harness.cache.project import Files, NotCacheable, digest
from harness.model.options import Options
from harness.model.plan import Notebook, Plan
from harness.model.verdict import EarlyEnd
from harness.notebook_file import UnreadableNotebook, read_notebook
from harness.version import __version__

Fingerprint = dict[str, str]  # by what it means when that digest differs

CODE = "its code changed"
ENTRY = "its entry or parameters changed"
PACKAGES = "its interpreter or packages changed"
INPUTS = "its inputs changed"
PROJECT = "files of the project changed (`inputs` can say which ones count)"
DEPENDENCIES = "a notebook that it depends on ran again"

_DISPLAY_ONLY = ("nbharness", "papermill", "ExecuteTime", "collapsed", "scrolled", "jupyter")
_SECRET_ROUNDS = 200_000  # the digest is stored, and must not make a secret easy to guess


class Fingerprints:
    def __init__(self, plan: Plan, options: Options) -> None:
        self._plan, self._options = plan, options
        self._root = Path(os.path.realpath(plan.root))
        self._files = Files()
        paths = {*plan.all_paths, *(notebook.path for notebook in plan.notebooks)}
        self._registered = {os.path.normpath(self._root / path) for path in paths}
        self._known: dict[object, str] = {}
        self._matches: dict[str, list[str]] = {}
        self._code: dict[str, str] = {}

    def of(self, notebook: Notebook, source: Mapping[str, Any]) -> Fingerprint:
        """Without its dependencies, whose results only the cache knows."""
        if reason := self._objection(notebook):
            raise NotCacheable(reason)
        fingerprint = {
            CODE: _code_digest(notebook, source),
            ENTRY: self._entry_digest(notebook),
            PACKAGES: self._packages_digest(notebook, source),
        }
        if notebook.inputs:
            return fingerprint | {INPUTS: self._inputs_digest(notebook, source)}
        named = self._named_notebooks(notebook, source)
        return fingerprint | {PROJECT: digest(self._project_digest, self._files.digest_of(named, self._root))}

    def _objection(self, notebook: Notebook) -> str:
        if not notebook.cache:
            return "it has cache: false"
        if notebook.workload and not notebook.inputs:
            return "it has a workload and no inputs, so what it depends on is unknown"
        if self._options.ray_address:
            return "the packages of the Ray cluster's machines are unknown"
        return "--cov measures only notebooks that run" if self._options.cov else ""

    def _entry_digest(self, notebook: Notebook) -> str:
        workload, cluster = notebook.workload, self._plan.cluster
        named = list(workload.manifests) if workload else []
        named += [cluster.kind.config] if workload and cluster.kind and cluster.kind.config else []
        entry = replace(notebook, tags=(), retries=0, python=None, warnings=(), notes=(), code_digest="")
        described = ascii([asdict(entry), replace(cluster, kubeconfig=None) if workload else None])
        return digest(
            __version__,
            described.replace(ascii(str(self._plan.root))[1:-1], ""),
            [self._files.content(str(path)) for path in named],
            self._requirements(notebook),
            self._options.cold_kernels,
            self._plan.secrets,  # a secret that is declared later would not be masked in what was stored
            [self._secret_digest(name, notebook) for name in notebook.secrets],
        )

    def _requirements(self, notebook: Notebook) -> list[str]:
        if not (notebook.requirements or notebook.requirements_file):
            return []
        from harness.execution.packages.installer import is_changeable, requirement_lines

        file = self._root / notebook.requirements_file if notebook.requirements_file else None
        lines = requirement_lines(notebook.requirements, file, self._root)
        if is_changeable(lines):
            raise NotCacheable("its requirements name a path or an address, whose content is unknown")
        return lines

    def _secret_digest(self, name: str, notebook: Notebook) -> str:
        value = notebook.env.get(name) or os.environ.get(name, "")
        if (name, value) not in self._known:
            stretched = hashlib.pbkdf2_hmac("sha256", os.fsencode(value), name.encode(), _SECRET_ROUNDS)
            self._known[name, value] = stretched.hex()
        return self._known[name, value]

    def _packages_digest(self, notebook: Notebook, source: Mapping[str, Any]) -> str:
        python, kernel_env = _kernel(notebook, source["metadata"], self._root)
        env = {**os.environ, **kernel_env, **notebook.env}
        path = env.get("PYTHONPATH", "")
        cwd = self._root / notebook.cwd
        # A shim and a relative PYTHONPATH depend on the folder that the kernel starts in.
        key = python, path, cwd if path or python != sys.executable else None
        if key not in self._known:
            try:
                self._known[key] = interpreter_digest(python, cwd, env, self._files, self._is_notebook)
            except UnknownInterpreter:
                self._known[key] = ""
        if not self._known[key]:
            raise NotCacheable("its interpreter's packages could not be listed")
        return digest(self._known[key], sorted(kernel_env.items()))

    def _inputs_digest(self, notebook: Notebook, source: Mapping[str, Any]) -> str:
        own = os.path.normpath(self._root / notebook.path)
        patterns = tuple(globs.input_pattern(pattern, notebook.cwd) for pattern in notebook.inputs)
        paths = {path for pattern in patterns for path in self._matching(pattern)}
        with contextlib.suppress(NotCacheable):  # where git fails, `inputs` is the way out
            paths |= self._named_notebooks(notebook, source)
        return self._files.digest_of(paths - {own}, self._root)

    def _matching(self, pattern: str) -> list[str]:
        if pattern not in self._matches:
            fixed = re.split(r"[^/]*[*?[]", pattern)[0]
            start = Path(os.path.normpath(self._root / fixed))
            found = self._files.below(start) if start.is_dir() else [str(start)]
            self._matches[pattern] = [
                path
                for path in found
                if globs.covers(pattern, os.path.relpath(path, self._root))
                or (os.path.islink(path) and os.path.isdir(path))  # something behind it may match
            ]
        return self._matches[pattern]

    def _is_notebook(self, path: str) -> bool:
        return path.endswith(".ipynb") or path in self._registered

    @cached_property
    def _project(self) -> list[str]:
        return self._files.project(self._root)

    @cached_property
    def _project_digest(self) -> str:
        """Without the registry, of which only a notebook's own entry counts."""
        registry = self._plan.registry and os.path.realpath(self._plan.registry)
        counted = (path for path in self._project if not self._is_notebook(path) and path != registry)
        return self._files.digest_of(counted, self._root)

    @cached_property
    def _notebooks_by_word(self) -> dict[str, list[str]]:
        """By the last word of the file's stem."""
        found: dict[str, list[str]] = {}
        registry = [os.path.realpath(self._plan.registry)] if self._plan.registry else []
        for path in (*filter(self._is_notebook, self._project), *registry):
            found.setdefault(["", *re.findall(r"\w+", Path(path).stem)][-1], []).append(path)
        return found

    def _named_notebooks(self, notebook: Notebook, source: Mapping[str, Any]) -> set[str]:
        """Those that its code, its entry or a notebook so found names, as `%run` and `import` do."""
        own = os.path.normpath(self._root / notebook.path)
        texts = [
            _code_text(source),
            ascii([notebook.parameters, notebook.env, notebook.setup, notebook.cells]),
        ]
        named = {own}
        for text in texts:
            for path in set(self._named_in(text)) - named:
                named.add(path)
                texts.append(self._code_of(path))
        return named - {own}

    def _named_in(self, text: str) -> Iterator[str]:
        by_word = self._notebooks_by_word
        if re.search(r"[*}'\"]\.ipynb\b", text):  # a name that is put together could be any
            yield from (path for paths in by_word.values() for path in paths if path.endswith(".ipynb"))
        for word in {"", *re.findall(r"\w+", text)} & by_word.keys():
            for path in by_word[word]:
                stem = re.escape(Path(path).stem)
                if Path(path).name in text or re.search(rf"(%run|import|from)\b[^;\n]*\b{stem}\b", text):
                    yield path

    def _code_of(self, path: str) -> str:
        if path not in self._code:
            try:
                self._code[path] = _code_text(read_notebook(Path(path))) if self._is_notebook(path) else ""
            except UnreadableNotebook:
                self._code[path] = ""
        return self._code[path]


def code_cells(source: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [cell for cell in source["cells"] if cell["cell_type"] == "code"]


def _code_text(source: Mapping[str, Any]) -> str:
    return "\n".join(cell["source"] for cell in code_cells(source))


def _code_digest(notebook: Notebook, source: Mapping[str, Any]) -> str:
    """With the metadata that steers a run, and the saved outputs where they are compared."""
    cells = []
    for cell in code_cells(source):
        metadata = {key: value for key, value in cell["metadata"].items() if key not in _DISPLAY_ONLY}
        execution = metadata.pop("execution", None)
        if isinstance(execution, dict):  # JupyterLab keeps its timings there
            metadata |= {key: value for key, value in execution.items() if "." not in key}
        is_compared = notebook.compare_outputs is not None or "nbval" in f"{metadata}{cell['source']}".lower()
        cells.append((cell["source"], metadata, is_compared and cell["outputs"]))
    steering = [source["metadata"].get(key) for key in ("kernelspec", "execution", "nbmake")]
    return digest(json.dumps([cells, steering], sort_keys=True, default=str))  # editors reorder keys


def _kernel(notebook: Notebook, metadata: Mapping[str, Any], root: Path) -> tuple[str, Mapping[str, str]]:
    """Return its interpreter, and the variables that its kernelspec sets."""
    name = (metadata.get("kernelspec") or {}).get("name")
    if not notebook.kernel and name in ("python", "python3"):  # the usual case, which needs no Jupyter
        return shutil.which(notebook.python or sys.executable) or "", {}
    from harness.execution.kernel.choice import choose_kernel

    with contextlib.suppress(EarlyEnd):
        choice = choose_kernel(notebook, metadata, root)
        if choice.python:
            return choice.python, choice.env
    raise NotCacheable("its kernel's packages cannot be listed")
