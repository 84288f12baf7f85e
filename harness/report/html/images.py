"""Images travel inside the page as data URLs, where an SVG can neither run nor be opened by itself."""

import base64
import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from harness import limits
from harness.files import write_whole

SVG = "image/svg+xml"
IMAGE_TYPES = (SVG, "image/png", "image/jpeg", "image/gif", "image/webp")
_BEGINNINGS = {
    "image/png": re.compile(rb"\x89PNG"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    SVG: re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:<[?!].{0,2000})?<svg[\s>]", re.DOTALL),
}


def joined(text: object) -> str:
    """A notebook's text is a string, or a list of lines."""
    return "".join(map(str, text)) if isinstance(text, list) else str(text)


def bundled_image(bundle: Mapping[str, Any]) -> tuple[str, bytes] | None:
    """The type and content of the best image in a MIME bundle."""
    kind = next((kind for kind in IMAGE_TYPES if kind in bundle), None)
    if kind is None:
        return None
    text = joined(bundle[kind])
    if kind == SVG and "<svg" in text:
        if "xmlns=" not in text:  # Jupyter forgives that; a browser does not
            text = text.replace("<svg", '<svg xmlns="http://www.w3.org/2000/svg"', 1)
        return kind, text.encode("utf-8", "replace")
    content = base64.b64decode(text)
    return (found, content) if (found := _type_of(content)) else None


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _type_of(content: bytes) -> str | None:
    return next((kind for kind, beginning in _BEGINNINGS.items() if beginning.match(content)), None)


def write_thumbnail(folder: Path, kind: str, content: bytes) -> None:
    if kind == SVG:  # wrapped, since this one is a file
        content = (
            '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 160 100">'
            f'<image width="160" height="100" href="{data_url(kind, content)}"/></svg>'
        ).encode()
    write_whole(folder / f"thumbnail.{kind.removeprefix('image/').removesuffix('+xml')}", content)


class LocalImages:
    """The image files that Markdown names. Copies are kept, for rendering again without the source."""

    def __init__(self, copies: Path, source_folder: Path | None) -> None:
        self._copies = copies
        self._source_folder = source_folder
        self._room = limits.LOCAL_IMAGE_BYTES

    def find(self, address: str) -> str | None:
        try:
            parts = urlsplit(address)
            name = unquote(parts.path)
            if parts.scheme or parts.netloc or name.startswith("/"):
                return None
            copy = self._copies / f"image-{hashlib.sha256(name.encode()).hexdigest()[:16]}"
            path = self._source_folder / name if self._source_folder else copy
            if not path.is_file() or path.stat().st_size > self._room:
                return None
            content = path.read_bytes()
        except (OSError, ValueError):
            return None
        if not (kind := _type_of(content)):
            return None
        if path != copy:
            write_whole(copy, content)
        self._room -= len(content)
        return data_url(kind, content)
