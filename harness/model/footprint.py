"""What an attempt was seen to touch. It is stored as footprint.json, in the report and the state folder."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

FOOTPRINT_VERSION = 2
FOOTPRINT_FILE = "footprint.json"
MISSING = "missing"
FOLDER = "folder"
_ITEMS = {"ports": int, "import_seconds": float, "seconds_ahead": float}
_START_UP = re.compile(r"\.\*$|(^|/)ipython(\w*_config\.\w+)?$")


@dataclass
class Footprint:
    """Paths in the project are relative to the registry, and others absolute.

    project/states.py describes the states. What it wrote before it looked is in `written` alone.
    """

    read: dict[str, str] = field(default_factory=dict)  # files, as it found them
    looked: dict[str, str] = field(default_factory=dict)  # those of which it asked only the kind and size
    # FOLDER/* is all names, FOLDER/*.py all modules, and FOLDER/NAME.* those that import as NAME.
    listed: dict[str, str] = field(default_factory=dict)
    written: dict[str, str] = field(default_factory=dict)  # as it left them
    makes: list[str] = field(default_factory=list)  # what it would write, if that were missing
    ports: list[int] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    imports: list[str] = field(default_factory=list)  # top-level modules, found or not, and programs
    import_seconds: dict[str, float] = field(default_factory=dict)  # the CPU time of each heavy import
    seconds_ahead: dict[str, float] = field(default_factory=dict)  # the part of it that a launcher spent
    true_imports: str = ""  # why nothing could be imported ahead for it
    unknown: str = ""  # why it may have read more
    alone: str = ""  # why what it writes may matter to any notebook
    is_watched: bool = True
    version: int = FOOTPRINT_VERSION

    @property
    def found(self) -> dict[str, str]:
        return {**self.listed, **self.looked, **self.read}

    def some_data(self) -> str | None:
        """Something that it read or looked for, and that a kernel does not by merely starting."""
        data = (key for key, state in self.found.items() if state != FOLDER and not _START_UP.search(key))
        return next(data, None)

    def missing_file_in(self, message: str) -> str | None:
        """The file or module that it looked for in vain, and that this message names."""
        words = set(re.findall(r"[\w.+@%=~-]*\w", message))
        modules = {f"{name}.*" for name in re.findall(r"(?:named|import name) '(?:\w+\.)*(\w+)'", message)}
        for key, state in self.found.items():
            name = key.rpartition("/")[2]
            if state == MISSING and (name in words or name in modules or (" " in name and name in message)):
                return key
        return None


@dataclass(frozen=True)
class Product:
    """A file as an earlier notebook left it."""

    state: str
    notebook: str
    folder: str  # has its content. Relative to `WorkerConfig.originals`


def footprint_from(stored: Any) -> Footprint:
    """Raise ValueError if it is damaged, or of a later version."""
    if not isinstance(stored, dict) or stored.get("version") not in (1, FOOTPRINT_VERSION):
        raise ValueError("not a footprint")
    blank = vars(Footprint())
    if stored["version"] == 1:
        stored = stored | {
            name: blank[name] for name in ("import_seconds", "seconds_ahead", "true_imports", "version")
        }
    for name, empty in blank.items():
        value = stored.get(name)
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        if type(value) is not type(empty) or not set(map(type, items)) <= {_ITEMS.get(name, str)}:
            raise ValueError(f"a footprint's {name} is damaged")
    fields: dict[str, Any] = {name: stored[name] for name in blank}
    return Footprint(**fields)


def read_footprint(folder: Path) -> Footprint | None:
    """That of the attempt with this folder."""
    try:
        return footprint_from(json.loads((folder / FOOTPRINT_FILE).read_bytes()))
    except (OSError, ValueError):
        return None


def described(key: str) -> str:
    """A key of a footprint, for people."""
    folder, slash, name = key.rpartition("/")
    if name in ("*", "*.py"):
        return f"the list of {'files' if name == '*' else 'modules'} in {folder + slash or './'}"
    return f"the module {key[:-2]}" if name.endswith(".*") else key


def agrees(found: str, state: str) -> bool:
    """Whether a file in this state is what was found, in as much detail as that has."""
    return state == found or state.startswith(f"{found}, ")
