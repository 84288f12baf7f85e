"""A cell's outputs and Markdown as HTML, choosing among MIME types as Jupyter does."""

import json
import re
from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from markupsafe import Markup

from harness import limits
from harness.report.html.code import highlighted
from harness.report.html.frames import write_frame
from harness.report.html.images import LocalImages, bundled_image, data_url, joined
from harness.report.html.text import folded, folded_traceback

_PANDAS_STYLE = re.compile(r"<style scoped>[^<]*</style>")  # report.css has its like
_NEEDS_FRAME = re.compile(r"<(?:script|style|svg|canvas|video|audio|input|button|select)\b", re.IGNORECASE)
_SCRIPT = re.compile(r"<script\b.*?(?:</script\s*>|\Z)", re.IGNORECASE | re.DOTALL)
_NEEDS_NETWORK = re.compile(
    r"""<(?:script|iframe|img)\b[^<>]{0,500}\bsrc=["']?(?:https?:)?//""", re.IGNORECASE
)
_LIBRARY_CHARACTERS = 50_000  # an output that is only script, and this long, is a plotting library
_REMOTE_SCRIPT = re.compile(r"""<script\b[^<>]{0,500}\bsrc=["']?(?:https?:)?//[^<>]*>\s*</script>""")
_WHOLE_DOCUMENT = re.compile(r"\s*<(?:!doctype|html)", re.IGNORECASE)
_BOKEH_LIBRARY = "application/vnd.bokehjs_load.v0+json"
_OFFLINE = '<p class="note">What this output loads from the network is left out.</p>'


class OutputRenderer:
    """For one executed notebook. Its frames and copies of images go in `folder`, which `url` leads to."""

    def __init__(self, folder: Path, url: str, source_folder: Path | None) -> None:
        self.last_plot: tuple[str, bytes] | None = None
        self._folder, self._url = folder, url
        self._local_images = LocalImages(folder, source_folder)
        self._libraries = ""
        self._frames = 0
        self._room_for_frames = limits.FRAME_BYTES

    def markdown(self, source: str, attachments: Mapping[str, Any] | None = None) -> Markup:
        from harness.report.html.prose import markdown_html

        return self._sanitized(markdown_html(source), attachments or {})

    def outputs(self, outputs: list[Any]) -> Markup:
        html = []
        for output in _with_scripts_joined(outputs):
            try:
                kind, content = self._output(output)
            except OSError:
                raise
            except Exception:  # no output, however broken, costs the page
                kind, content = "text", folded(_as_text(output))
            html.append(f'<div class="output {kind}">{content}</div>')
        return Markup("".join(html))

    def _output(self, output: Mapping[str, Any]) -> tuple[str, str]:
        if output["output_type"] == "stream":
            return "text stderr" if output["name"] == "stderr" else "text", folded(joined(output["text"]))
        if output["output_type"] == "error":
            traceback = "\n".join(output["traceback"]) or f"{output['ename']}: {output['evalue']}"
            return "text raised", folded_traceback(traceback)
        bundle = output["data"]
        html, image = joined(bundle.get("text/html", "")), bundled_image(bundle)
        if html and not (image and _NEEDS_NETWORK.search(html)):
            return self._html(html)
        if "text/markdown" in bundle:
            return "prose", self.markdown(joined(bundle["text/markdown"]))
        if "text/latex" in bundle:
            return "prose", self.markdown(_delimited(joined(bundle["text/latex"])))
        if image:
            return "image", self._image(*image, output)
        if "application/json" in bundle:
            text = json.dumps(bundle["application/json"], indent=2, ensure_ascii=False)
            return "text scrolls", f"<pre>{highlighted(text, 'json')}</pre>"
        return "text", folded(_as_text(output))

    def _image(self, kind: str, content: bytes, output: Mapping[str, Any]) -> str:
        if len(content) <= limits.THUMBNAIL_BYTES:
            self.last_plot = kind, content
        width = output.get("metadata", {}).get(kind, {}).get("width")
        size = f' width="{width:.0f}"' if isinstance(width, int | float) else ""
        description = escape(joined(output["data"].get("text/plain", "Image"))[:200])
        return f'<img src="{data_url(kind, content)}" alt="{description}"{size}>'

    def _html(self, html: str) -> tuple[str, str]:
        note = _OFFLINE if _NEEDS_NETWORK.search(html) else ""
        if not _NEEDS_FRAME.search(_PANDAS_STYLE.sub("", html)):
            return "prose scrolls", f"{self._sanitized(html, {})}{note}"
        html = _REMOTE_SCRIPT.sub("", html)
        if len(html) >= _LIBRARY_CHARACTERS and not _SCRIPT.sub("", html).strip():
            # In Jupyter all outputs share a window; here each frame needs its own copy.
            self._libraries += "" if html in self._libraries else html
            return "text", '<p class="note">A script library, which the frames below load.</p>'
        if _SCRIPT.search(html) and not _WHOLE_DOCUMENT.match(html):
            html = self._libraries + html
        if len(html) > self._room_for_frames:
            return "text", '<p class="note">Not shown: the frames are too large. It is in the .ipynb.</p>'
        self._room_for_frames -= len(html)
        self._frames += 1
        name = f"frame-{self._frames}.html"
        write_frame(self._folder / name, html)
        return "framed", (
            f'<iframe src="{escape(self._url)}/{name}" title="Output, in a sandbox" sandbox="allow-scripts"'
            f' loading="lazy"></iframe>{note}'
        )

    def _sanitized(self, html: str, attachments: Mapping[str, Any]) -> Markup:
        from harness.report.html.sanitizer import sanitized

        def find_image(address: str) -> str | None:
            if not address.startswith("attachment:"):
                return self._local_images.find(address)
            try:
                image = bundled_image(attachments[unquote(address.removeprefix("attachment:"))])
            except (KeyError, TypeError, ValueError):
                return None
            return data_url(*image) if image else None

        return sanitized(html, find_image)


def _with_scripts_joined(outputs: list[Any]) -> list[Any]:
    """JavaScript becomes HTML, and joins the HTML just before it, which it usually draws in."""
    result: list[Any] = []
    for output in outputs:
        bundle = _bundle(output)
        if "application/javascript" not in bundle or "text/html" in bundle:
            result.append(output)
            continue
        script = re.sub("(?i)</(?=script)", r"<\\/", joined(bundle["application/javascript"]))
        draws_in_last = result and "text/html" in _bundle(result[-1]) and _BOKEH_LIBRARY not in bundle
        before = joined(_bundle(result.pop())["text/html"]) if draws_in_last else ""
        element = 'document.body.appendChild(document.createElement("div"))'
        html = f"{before}<script>(function(element){{{script}\n}})({element})</script>"
        result.append({"output_type": "display_data", "data": {"text/html": html}})
    return result


def _bundle(output: object) -> Mapping[str, Any]:
    bundle = output.get("data") if isinstance(output, dict) else None
    return bundle if isinstance(bundle, dict) else {}


def _delimited(tex: str) -> str:
    tex = re.sub(r"^\\[\[(]|\\[\])]$", "$$", tex.strip())
    return tex if "$" in tex else f"$${tex}$$"


def _as_text(output: object) -> str:
    bundle = _bundle(output)
    if "text/plain" in bundle:
        return joined(bundle["text/plain"])
    return f"[{', '.join(bundle)}: not shown]" if bundle else json.dumps(output)[:10_000]
