"""Puts the list of the kernel's packages into the attempt's folder, for pip and for a later comparison."""

import contextlib
import json
import logging
from pathlib import Path
from typing import Any

from harness.execution.checks.check import Check
from harness.execution.kernel.environment import Workspace
from harness.execution.kernel.roots import folder_matters
from harness.files import write_whole
from harness.masking.masker import Masker
from harness.model.report_layout import PACKAGES_FILE, PACKAGES_VERSION, REQUIREMENTS_FILE
from harness.model.verdict import Verdict
from harness.project.files import digest
from harness.project.interpreter import Interpreter, UnknownInterpreter, probe
from harness.project.packages import installed_packages

log = logging.getLogger(__name__)

LISTING_SECONDS = 30
Listing = dict[str, dict[str, Any]]  # by name, each one's version, modules and origin


class PackageList(Check):
    """At the end, so that it has what the notebook installed. Only a layer is listed for each attempt."""

    _from_kernel: Listing | None = None

    @property
    def _local_python(self) -> str | None:
        return None if self.run.job.notebook.pod else self.run.session.python

    async def before_kernel_exit(self) -> None:
        session = self.run.session
        if session.is_ipython and not self._local_python:
            asked = session.kernel.call("own_packages", "listing")
            self._from_kernel = await session.try_for(asked, LISTING_SECONDS)

    def conclude(self, outcome: Verdict) -> Verdict:
        run = self.run
        try:
            if self._from_kernel:
                texts = self._texts(self._from_kernel)
            elif self._local_python and run.session.env:
                texts = self._local_texts(self._local_python)
            else:
                return Verdict()
            for name, text in zip((PACKAGES_FILE, REQUIREMENTS_FILE), texts, strict=True):
                write_whole(run.context.config.output / run.job.folder / name, text)
            run.findings.packages = digest(texts[1])[:16]
        except (OSError, UnknownInterpreter):
            log.exception("the packages of %s could not be listed", run.job.notebook.name)
        return Verdict()

    def _local_texts(self, python: str) -> list[str]:
        config, job, env = self.run.context.config, self.run.job, self.run.session.env
        cwd = config.root / job.notebook.cwd
        if layer := next(Workspace(config, job).layer.glob("*/bin/python"), None):
            return self._texts(_listing(probe(str(layer), cwd, env), self.run.masker))
        key = digest(python, env.get("PYTHONPATH"), folder_matters(python, env) and cwd)[:16]
        of_this_run = config.scratch.files / f"packages-{key}"
        with contextlib.suppress(FileNotFoundError):
            return of_this_run.read_text("utf-8").split("\0")
        kept = config.layer_cache.parent / "packages" / f"{digest(python)[:16]}.json"
        texts = self._texts(_remembered_listing(probe(python, cwd, env), self.run.masker, kept))
        write_whole(of_this_run, "\0".join(texts))
        return texts

    def _texts(self, listing: Listing) -> list[str]:
        """Those of the two files."""
        python = f" For Python {self.run.findings.python}:" if self.run.findings.python else ""
        lines = [f"#{python} pip install --no-deps -r {REQUIREMENTS_FILE}"]
        for name, package in sorted(listing.items()):
            origin = " ".join(package["origin"].split())
            if origin.startswith("file:"):  # pip would stop at a path that another machine lacks
                lines.append(f"# {name}=={package['version']} was installed from {origin}")
            else:
                lines.append(f"{name} @ {origin}" if origin else f"{name}=={package['version']}")
        return [json.dumps({"version": PACKAGES_VERSION, "packages": listing}), "\n".join([*lines, ""])]


def _listing(interpreter: Interpreter, masker: Masker) -> Listing:
    return {
        name: {
            "version": package.version,
            "modules": sorted(package.modules),
            "origin": masker.mask(package.origin),
        }
        for name, package in installed_packages(interpreter, with_files=False).items()
        if package.version
    }


def _remembered_listing(interpreter: Interpreter, masker: Masker, kept: Path) -> Listing:
    """Reading every package's list of files would be a tenth of a short run."""
    infos = (info for folder in interpreter.import_folders for info in sorted(Path(folder).glob("*.*-info")))
    state = digest(PACKAGES_VERSION, [(str(info), info.lstat().st_ctime_ns) for info in infos])
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        if (stored := json.loads(kept.read_bytes()))["state"] == state:
            found = dict(stored["packages"])
            return {name: one | {"origin": masker.mask(one["origin"])} for name, one in found.items()}
    listing = _listing(interpreter, masker)
    with contextlib.suppress(OSError):
        write_whole(kept, json.dumps({"version": PACKAGES_VERSION, "state": state, "packages": listing}))
    return listing
