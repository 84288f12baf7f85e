"""Links to files that a notebook wrote. One that a browser would run is opened in a sandbox."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from harness import limits
from harness.report.html.frames import write_frame

_MOST_LISTED = 200
_ACTIVE_NAME = re.compile(
    r".*\.(s?html?|xht(ml)?|mht(ml)?|svgz?|xml|xslt?|rss|atom)", re.IGNORECASE | re.DOTALL
)
_MARKUP = re.compile(rb"[\s\xef\xbb\xbf\xfe\xff\0]*<")  # some browsers go by the content


@dataclass(frozen=True)
class FileLink:
    name: str
    size: int | None  # None: it is missing
    target: str | None  # relative to the output folder
    sandboxed: bool = False


@dataclass(frozen=True)
class FileList:
    title: str
    files: list[FileLink]
    unlisted: int
    folder: str | None


def list_files(output: Path, title: str, paths: Sequence[str], base: str, viewers: str | None) -> FileList:
    """Names are shown without `base`. Sandboxes are written in the folder `viewers`, if there is one."""
    files = []
    room = limits.FRAME_BYTES
    for number, path in enumerate(paths[:_MOST_LISTED], 1):
        name = path.removeprefix(f"{base}/")
        try:
            size = (output / path).stat().st_size
            with (output / path).open("rb") as file:
                is_active = _MARKUP.match(file.read(1024)) or _ACTIVE_NAME.fullmatch(name)
        except OSError:
            files.append(FileLink(name, None, None))
            continue
        if not is_active:
            files.append(FileLink(name, size, path))
        elif viewers and size <= room:
            room -= size
            viewer = f"{viewers}/{PurePosixPath(base).name}-{number}.html"
            write_frame(output / viewer, (output / path).read_text("utf-8", "replace"))
            files.append(FileLink(name, size, viewer, sandboxed=True))
        else:
            files.append(FileLink(name, size, None))
    # A web server would answer a link to the folder with the index.html in it.
    is_listable = (output / base).is_dir() and not any((output / base).glob("[iI]ndex.*"))
    return FileList(title, files, len(paths) - len(files), base if is_listable else None)
