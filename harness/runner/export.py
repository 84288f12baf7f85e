"""`--export`: which file each notebook that passes is written to."""

import logging
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from harness.errors import UsageError, describe_error
from harness.files import folder_name
from harness.masking.masker import Masker
from harness.model.plan import Notebook, Plan
from harness.model.results import NotebookResult
from harness.text import some_of

log = logging.getLogger(__name__)

LONGEST_VARIANT = 60


@dataclass(frozen=True)
class NotExported:
    """Why a notebook that passed was not written. Unless that was by design, it makes the run red."""

    message: str
    by_design: bool = False


@dataclass(frozen=True)
class Export:
    """Made by `plan_export` before the run. `write` is called for each notebook as it finishes."""

    root: Path
    targets: Mapping[str, Path]  # by the notebook's name
    warnings: tuple[str, ...] = ()

    def write(self, notebook: NotebookResult, output: Path, masker: Masker) -> NotExported | None:
        target = self.targets.get(notebook.name)
        if not (target and notebook.status.is_pass and notebook.notebook):
            return None
        from harness.runner import exported_notebook

        try:
            exported_notebook.write(output / notebook.notebook, self.root / notebook.path, target, masker)
        except exported_notebook.Unfit as unfit:
            cause, by_design = str(unfit), isinstance(unfit, exported_notebook.WouldDamage)
        except Exception as error:
            log.exception("%s could not be exported", notebook.name)
            cause, by_design = describe_error(error), False
        else:
            return None
        return NotExported(masker.mask(f"{notebook.name} was not exported to {target}: {cause}"), by_design)


def plan_export(plan: Plan, folder: Path) -> Export:
    """Raise UsageError where one notebook would overwrite another, or the folder can't be written."""
    folder, root = folder.resolve(), plan.root.resolve()
    existing = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        raise UsageError(f"--export: {existing} is not a folder that can be written to. Name another")
    paths = {*plan.all_paths, *(notebook.path for notebook in plan.notebooks)}
    sources = {(root / path).resolve(): path for path in paths}
    writers: dict[Path, str] = {}
    texts, mistakes = [], []
    for notebook in plan.notebooks:
        if folder == root and not notebook.path.lower().endswith(".ipynb"):
            texts.append(notebook.path)
            continue
        target = (folder / _relative_target(notebook, in_place=folder == root)).resolve()
        if (other := writers.setdefault(target, notebook.name)) != notebook.name:
            mistakes.append(f"{other} and {notebook.name} would both be written to {target}. Rename one")
        elif target in sources and target != (root / notebook.path).resolve():
            mistakes.append(
                f"{notebook.name} would overwrite the notebook {sources[target]}. Export to another folder, "
                "or keep that file out of the registry"
            )
    if mistakes:
        raise UsageError("\n".join(f"--export: {mistake}" for mistake in mistakes[:20]))
    left = f"--export in place leaves text notebooks as they are: {some_of(list(dict.fromkeys(texts)))}"
    warnings = (f"{left}. Export to another folder to get them with outputs",) if texts else ()
    return Export(root, {name: target for target, name in writers.items()}, warnings)


def _relative_target(notebook: Notebook, in_place: bool) -> PurePosixPath:
    path = PurePosixPath(notebook.path)
    if not in_place:  # a notebook outside the registry's folder must not lead out of this one
        path = PurePosixPath(*(part for part in path.parts if part not in ("..", "/")))
    if not notebook.variant:
        return path if path.suffix.lower() == ".ipynb" else path.with_suffix(".ipynb")
    # Brackets are patterns to a shell and to Sphinx's toctree.
    variant = notebook.variant.replace("[", "-").replace("]", "")
    if len(variant) > LONGEST_VARIANT or not re.fullmatch(r"[\w.,=+-]+", variant):
        variant = folder_name(variant)
    return path.with_name(f"{path.stem}-{variant}.ipynb")
