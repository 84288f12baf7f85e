"""Links to files that a notebook wrote. One that a browser would run, or misread, gets a viewer."""

import base64
import json
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path, PurePosixPath

from harness import limits
from harness.files import write_whole

_MOST_LISTED = 200
_PAGE_NAME = re.compile(r".*\.(s?html?|xht(ml)?|svg)", re.IGNORECASE | re.DOTALL)
_ACTIVE_NAME = re.compile(r".*\.(mht(ml)?|svgz|xml|xslt?|rss|atom)", re.IGNORECASE | re.DOTALL)
_MARKUP = re.compile(rb"[\s\xef\xbb\xbf\xfe\xff\0]*<")  # some browsers go by the content
_TEXT_VIEWER = (
    '<!doctype html><meta charset="utf-8"><meta name="color-scheme" content="light dark">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
    '<title>{title}</title><pre style="white-space:pre-wrap;overflow-wrap:anywhere">\n{text}</pre>'
)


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
    """Names are shown without `base`. Viewers are written in the folder `viewers`, if there is one."""
    files = []
    room = limits.FRAME_BYTES
    for number, path in enumerate(paths[:_MOST_LISTED], 1):
        name = path.removeprefix(f"{base}/")
        is_page = bool(_PAGE_NAME.fullmatch(name))
        try:
            size = (output / path).stat().st_size
            with (output / path).open("rb") as file:
                is_active = is_page or _ACTIVE_NAME.fullmatch(name) or _MARKUP.match(file.read(1024))
        except OSError:
            files.append(FileLink(name, None, None))
            continue
        if not is_active:
            files.append(FileLink(name, size, path))
        elif viewers and size <= room:
            room -= size
            viewer = f"{viewers}/{PurePosixPath(base).name}-{number}.html"
            _write_viewer(output / viewer, name, (output / path).read_text("utf-8", "replace"), is_page)
            files.append(FileLink(name, size, viewer, sandboxed=is_page))
        else:
            files.append(FileLink(name, size, None))
    # A web server would answer a link to the folder with the index.html in it.
    is_listable = (output / base).is_dir() and not any((output / base).glob("[iI]ndex.*"))
    return FileList(title, files, len(paths) - len(files), base if is_listable else None)


def _write_viewer(viewer: Path, name: str, text: str, is_page: bool) -> None:
    from harness.report.html.outputs.frames import hosts_needed, write_frame

    if is_page:
        write_frame(viewer, text, hosts_needed(text))
    else:
        write_whole(viewer, _TEXT_VIEWER.format(title=escape(name), text=escape(text, quote=False)))


def write_download(source: Path, script: Path) -> bool:
    """A page on disk can neither fetch a file nor make a link to it a download, but it can load a script.

    So report.js takes the file from this script. Return False if it is too large for that.
    """
    if source.stat().st_size > limits.DOWNLOAD_BYTES:
        return False
    packed = base64.b64encode(zlib.compress(source.read_bytes(), 1)).decode()
    write_whole(script, f"document.currentScript.deliver({json.dumps(packed)})")
    return True
