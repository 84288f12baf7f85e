"""Files on their way between machines that share no disk."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InfrastructureError
from harness.limits import MIB, UPLOAD_BYTES
from harness.model.event_log import is_report
from harness.units import format_bytes

BATCH_BYTES = 8 * MIB
NEVER_SENT = ("__pycache__", "node_modules")


@dataclass(frozen=True)
class Piece:
    path: str  # that of a folder ends with a slash
    mode: int
    data: bytes
    is_first: bool
    is_last: bool


def files_below(base: Path, folder: Path) -> Iterator[str]:
    for parent, _, names in os.walk(folder):
        yield from (
            os.path.relpath(Path(parent, name), base)
            for name in names
            if not (name.startswith(".") and name.endswith(".partial"))
        )


def project_files(base: Path, folders: Iterable[Path], secrets: Iterable[str]) -> list[str]:
    """All but hidden files, environments, reports, and files that hold a secret's value."""
    found: dict[str, int] = {}
    for folder in folders:
        for parent, subfolders, names in os.walk(folder):
            subfolders[:] = [name for name in subfolders if _is_sent(Path(parent, name))]
            found[os.path.relpath(parent, base) + "/"] = 0
            for path in (Path(parent, name) for name in names if not name.startswith(".")):
                if path.is_file() and os.access(path, os.R_OK):
                    found[os.path.relpath(path, base)] = path.stat().st_size
    if (size := sum(found.values())) > UPLOAD_BYTES:
        raise InfrastructureError(
            f"{base} holds {format_bytes(size)}, and at most {format_bytes(UPLOAD_BYTES)} is sent to other "
            f"machines. The largest file is {max(found, key=found.__getitem__)}. Move data out of the project"
        )
    needles = [secret.encode(errors="surrogateescape") for secret in secrets if len(secret) >= 8]
    return [path for path in found if path.endswith("/") or not _holds_any(base / path, needles)]


def _is_sent(folder: Path) -> bool:
    marks = ("pyvenv.cfg", "conda-meta")
    hidden = folder.name.startswith(".") or folder.name in NEVER_SENT
    return not hidden and not is_report(folder) and not any(os.path.exists(folder / mark) for mark in marks)


def _holds_any(path: Path, needles: list[bytes]) -> bool:
    if not needles:
        return False
    overlap, window = max(map(len, needles)), b""
    with path.open("rb") as file:
        while data := file.read(BATCH_BYTES):
            window = window[-overlap:] + data
            if any(needle in window for needle in needles):
                return True
    return False


def in_batches(base: Path, paths: Iterable[str]) -> Iterator[list[Piece]]:
    batch: list[Piece] = []
    size = 0
    for path in paths:
        if path.endswith("/"):
            batch.append(Piece(path, 0, b"", is_first=True, is_last=True))
            continue
        try:
            file = (base / path).open("rb")
        except FileNotFoundError:
            continue
        with file:
            mode, is_first, is_last = os.fstat(file.fileno()).st_mode & 0o777, True, False
            while not is_last:
                data = file.read(BATCH_BYTES)
                is_last = len(data) < BATCH_BYTES
                batch.append(Piece(path, mode, data, is_first, is_last))
                is_first, size = False, size + len(data) + 1000
                if size >= BATCH_BYTES:
                    yield batch
                    batch, size = [], 0
    if batch:
        yield batch


def store(base: Path, batch: Iterable[Piece]) -> None:
    """Each file appears whole, with its last piece."""
    for piece in batch:
        path = base / piece.path
        if not Path(os.path.normpath(path)).is_relative_to(base):
            raise InfrastructureError(f"another machine sent {piece.path}, which is outside {base}")
        if piece.path.endswith("/"):
            path.mkdir(parents=True, exist_ok=True)
            continue
        partial = path.with_name(f".{path.name[:200]}.partial")
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb" if piece.is_first else "ab") as file:
            file.write(piece.data)
        if piece.is_last:
            partial.chmod(piece.mode | 0o600)
            partial.replace(path)
