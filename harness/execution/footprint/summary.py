"""Makes an attempt's footprint of its rows in the table, once its last process has ended."""

import contextlib
import os
import re
import shutil
from collections import defaultdict
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from harness import limits
from harness.execution.footprint.table import carrier_of, footprint_key, open_table
from harness.execution.job import PRODUCTS_FOLDER, Job, WorkerConfig
from harness.execution.kernel.standalone.watching import backups, touches
from harness.execution.kernel.standalone.watching.touches import Table, Touch
from harness.files import write_whole
from harness.masking.masker import Masker
from harness.model.event_log import to_json
from harness.model.footprint import FOOTPRINT_FILE, MISSING, Footprint
from harness.project.states import LINK, UNSTEADY, content_name, file_state, listing_state

_CONTAINER_CLIENTS = ("docker", "podman")
_SCRIPTS = ("", ".py", ".sh", ".bash", ".mk", ".r", ".js", ".yaml", ".yml", ".toml", ".ipynb", ".md", ".qmd")
_MOST_TIMED = 100
_SCRIPT_BYTES = 4 * limits.MIB
# No system call shows a variable being read, so what other programs read goes by their text.
_VARIABLE = re.compile(
    rb"""\$[{(]?([A-Za-z_]\w+)|(?:env|environ)\b\W{1,4}(?:get\W{1,4})?([A-Z_][A-Z\d_]+)\b"""
)
_PASSWORD_FILE_BYTES = 4 * limits.KIB


def sum_up(config: WorkerConfig, job: Job, masker: Masker) -> Footprint | None:
    if job.place is None:
        return None
    with open_table(config) as table:
        rows = table.of([job.key])
        with table.alone():
            for touch in (*rows, *table.of([carrier_of(job.key)])):
                if touch.mode == touches.WRITE:
                    table.note(touch.id, "after", backups.stamp(touch.key))
            table.free_ports(job.key)
        footprint = _Summary(config, job, masker, table, rows).footprint()
    footprint = _without_secrets(footprint, masker)
    write_whole(config.output / job.folder / FOOTPRINT_FILE, to_json(footprint))
    return footprint


def _without_secrets(footprint: Footprint, masker: Masker) -> Footprint:
    """A masked name would be that of no file, so it is left out."""

    def is_plain(*texts: str) -> bool:
        # A text that is taken for a path, as IPython's HTML() does, is cut at its first slash.
        odd = (one for one in texts if " " in one or "&" in one)
        return masker.mask(text := "\n".join(texts)) == text and all(
            masker.mask_cut(one) == one for one in odd
        )

    files = {name: getattr(footprint, name) for name in ("read", "looked", "listed", "written")}
    names = {name: getattr(footprint, name) for name in ("makes", "variables", "imports")}
    footprint = replace(footprint, unknown=masker.mask(footprint.unknown), alone=masker.mask(footprint.alone))
    links = (state for states in files.values() for state in states.values() if state.startswith(LINK))
    if is_plain(*chain(*files.values(), *names.values(), links)):
        return footprint
    plain: dict[str, Any] = {name: list(filter(is_plain, items)) for name, items in names.items()}
    plain |= {name: dict(one for one in states.items() if is_plain(*one)) for name, states in files.items()}
    return replace(footprint, **plain, unknown="the name of a file that it uses holds a secret")


class _Summary:
    def __init__(
        self, config: WorkerConfig, job: Job, masker: Masker, table: Table, rows: list[Touch]
    ) -> None:
        self._config, self._job, self._masker, self._table = config, job, masker, table
        self._rows: defaultdict[str, dict[str, Touch]] = defaultdict(dict)
        for row in rows:
            self._rows[row.mode][row.key] = row
        self._writes = self._rows[touches.WRITE]
        self._writes_in: defaultdict[str, list[Touch]] = defaultdict(list)
        for write in self._writes.values():
            self._writes_in[os.path.dirname(write.key)].append(write)
        self._room = limits.PRODUCT_BYTES if job.keeps_products else limits.DIGESTED_BYTES
        self._room_for_copies = limits.PRODUCT_BYTES if config.shares_ray else limits.CACHED_PASS_BYTES
        self._variables = set(self._rows[touches.VARIABLE])

    def footprint(self) -> Footprint:
        rows, job = self._rows, self._job
        unwatched = job.unwatched or next(iter(rows[touches.UNWATCHED]), "")
        unknown = [unwatched, *rows[touches.UNKNOWN], *self._container_clients()]
        timed = [key.split() for key in rows[touches.TIMED] if key.count(" ") == 2][:_MOST_TIMED]
        footprint = Footprint(
            makes=[self._key(path) for path in rows[touches.MAKE]][: limits.FOOTPRINT_PATHS],
            ports=[int(key.split()[1]) for key in rows[touches.BIND]][: limits.FOOTPRINT_PATHS],
            imports=sorted({*rows[touches.IMPORT], *rows[touches.PACKAGE]})[: limits.FOOTPRINT_PATHS],
            import_seconds={module: float(seconds) for module, seconds, _ in timed},
            seconds_ahead={module: float(ahead) for module, _, ahead in timed if float(ahead)},
            true_imports=job.true_imports,
            alone=next((f"it changes {self._key(path)}" for path in rows[touches.ALONE]), job.unwatched),
            is_watched=not unwatched,
        )
        reads = [row for mode in (touches.LIST, touches.LOOK, touches.READ) for row in rows[mode].values()]
        reads = sorted(
            row for row in reads if row.key not in self._writes or row.id < self._writes[row.key].id
        )
        if max(len(reads), len(self._writes)) > limits.FOOTPRINT_PATHS:
            unknown.append(f"it touches more than {limits.FOOTPRINT_PATHS:,} files")
        for row in reads[: limits.FOOTPRINT_PATHS]:
            if row.mode == touches.LIST:
                footprint.listed[self._key(row.key)] = self._listing(row)
            # Python only looks at a module's source, and reads its bytecode.
            elif row.mode == touches.READ or row.key.endswith(".py") or row.before.endswith(MISSING):
                footprint.read[self._key(row.key)] = self._found(row, with_content=True)
            elif self._is_on_the_way(row):
                continue
            elif row.key not in rows[touches.READ] or row.key in self._writes:
                footprint.looked[self._key(row.key)] = self._found(row, with_content=False)
        products = self._config.originals / job.folder / PRODUCTS_FOLDER
        for path in list(self._writes)[: limits.FOOTPRINT_PATHS]:
            footprint.written[self._key(path)] = self._left(path, products)
        self._find_variables(str(self._config.root / job.notebook.path))
        self._variables.update(
            _variables_in(" ".join([*job.notebook.setup, *job.notebook.teardown]).encode())
        )
        footprint.variables = sorted(self._variables)[: limits.FOOTPRINT_PATHS]
        footprint.unknown = next(filter(None, unknown), "")
        return footprint

    def _key(self, path: str) -> str:
        return footprint_key(self._config, path)

    def _is_on_the_way(self, look: Touch) -> bool:
        """Python looks at each folder above its own and the project's, and those differ between machines."""
        is_used = look.key in self._writes_in or look.key in self._rows[touches.MAKE]
        return " folder " in look.before and self._key(look.key).startswith("/") and not is_used

    def _container_clients(self) -> list[str]:
        used = self._rows[touches.PACKAGE]
        return [
            f"it uses {one}, whose containers cannot be watched" for one in _CONTAINER_CLIENTS if one in used
        ]

    def _listing(self, row: Touch) -> str:
        """As it was before the attempt's own changes."""
        names = set(filter(None, row.before.split("/")))
        for write in self._writes_in.get(os.path.dirname(row.key), ()):
            name = os.path.basename(write.key)
            names.discard(name) if write.before == MISSING else names.add(name)
        return listing_state(row.key, names)

    def _found(self, row: Touch, with_content: bool) -> str:
        changed, _, before = row.before.partition(" ")
        kind, _, detail = before.partition(" ")
        if kind != "file":
            return LINK + detail if kind == "link" else kind
        if not with_content:
            return f"{detail.split()[0]} bytes"
        if write := self._writes.get(row.key):
            is_saved = write.before == before
            return self._content(backups.backup_file(self._table, write.id)) if is_saved else UNSTEADY
        self._find_variables(row.key)
        state = self._content(row.key)
        with contextlib.suppress(OSError):
            if (str(os.lstat(row.key).st_ctime_ns), backups.stamp(row.key)) == (changed, before):
                return state
        return UNSTEADY

    def _content(self, path: str) -> str:
        """By its time, if reading it would take long, or its digest could be searched for a password."""
        with contextlib.suppress(OSError):
            size = os.path.getsize(path)
            if size > self._room or (size < _PASSWORD_FILE_BYTES and self._is_only_a_secret(path)):
                return file_state(path, "time")
            self._room -= size
        return file_state(path)

    def _is_only_a_secret(self, path: str) -> bool:
        return not path.endswith(".py") and self._masker.is_in_binary(Path(path).read_bytes())

    def _left(self, path: str, products: Path) -> str:
        state = file_state(path, "")
        if not (self._job.keeps_products and state.endswith(" bytes") and self._key(path)[0] != "/"):
            return state
        state = self._content(path)
        if name := content_name(state) or (
            self._config.shares_ray and content_name(state := file_state(path))
        ):
            with contextlib.suppress(OSError):  # whoever needs it is told that it is not there
                if (size := os.path.getsize(path)) > self._room_for_copies:
                    return state
                self._room_for_copies -= size
                products.mkdir(parents=True, exist_ok=True)
                os.replace(shutil.copy(path, products / "partial"), products / name)
        return state

    def _find_variables(self, path: str) -> None:
        with contextlib.suppress(OSError):
            if os.path.splitext(path)[1].lower() in _SCRIPTS:
                with open(path, "rb") as script:
                    self._variables.update(_variables_in(script.read(_SCRIPT_BYTES)))


def _variables_in(text: bytes) -> set[str]:
    if b"$" not in text and b"env" not in text:
        return set()
    return {(shell or python).decode() for shell, python in _VARIABLE.findall(text)}
