"""What git says has changed since the merge base."""

import os
import posixpath
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness.errors import UsageError

_FULL_HISTORY = "Run `git fetch --unshallow origin`, or set `fetch-depth: 0` on actions/checkout"


@dataclass(frozen=True)
class Changes:
    base: str  # the merge base's commit
    paths: frozenset[str]  # absolute; committed, staged, unstaged, untracked or deleted


def changes_since(ref: str, root: Path) -> Changes:
    top = _text(_git(root, "rev-parse", "--show-toplevel"))
    base = _merge_base(ref, root)
    listed = _git(Path(top), "diff", "--name-only", "--no-renames", "--no-relative", "-z", base, "--")
    listed += _git(Path(top), "ls-files", "--others", "--exclude-standard", "-z")
    paths = (posixpath.join(top, os.fsdecode(path)) for path in listed.split(b"\0") if path)
    return Changes(base, frozenset(paths))


def content_at(commit: str, file: Path) -> bytes | None:
    shown = _run(file.parent, "cat-file", "blob", f"{commit}:./{file.name}")
    return shown.stdout if shown.returncode == 0 else None


def _merge_base(ref: str, root: Path) -> str:
    commit = _run(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    if commit.returncode == 0 and (base := _run(root, "merge-base", _text(commit.stdout), "HEAD").stdout):
        return _text(base)
    problem = f'git knows no commit "{ref}"' if commit.returncode else f'"{ref}" and HEAD have no merge base'
    if _text(_git(root, "rev-parse", "--is-shallow-repository")) == "true":
        raise UsageError(f"--changed-since: {problem}, and this is a shallow clone. {_FULL_HISTORY}.")
    if commit.returncode and _run(root, "rev-parse", "--verify", "--quiet", f"origin/{ref}").returncode == 0:
        raise UsageError(f'--changed-since: {problem}. Did you mean "origin/{ref}"?')
    raise UsageError(f"--changed-since: {problem}. Fetch it, or name a branch that this one started from.")


def _git(folder: Path, *arguments: str) -> bytes:
    done = _run(folder, *arguments)
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise UsageError(f"--changed-since needs a git checkout at {folder}, and git says: {said}")
    return done.stdout


def _run(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(["git", *arguments], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        raise UsageError(f"--changed-since could not start git: {error.strerror}. Install git.") from None


def _text(output: bytes) -> str:
    return os.fsdecode(output).rstrip("\n")
