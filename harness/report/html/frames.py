"""HTML that needs its scripts or styles is shown in a frame with no rights and no network.

A frame's file holds only a second, sandboxed frame. So it is as harmless opened by itself, and its
policy also keeps the content from navigating away.
"""

from html import escape
from pathlib import Path

from harness.files import write_whole

_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval' data: blob:; "
    "style-src 'unsafe-inline' data:; img-src data: blob:; font-src data:; media-src data: blob:; "
    "connect-src data: blob:; form-action 'none'"
)
# report.js listens for the height. Content that is sized by the window (100vh) overflows by the same
# amount at any height, and must not make the frame grow for ever.
_INNER_HEAD = """<!doctype html><meta charset="utf-8">
<style>
body { box-sizing: border-box; display: flow-root; margin: 0; padding: 8px; font: 14px system-ui, sans-serif }
table { border-collapse: collapse }
td, th { padding: 4px 10px; text-align: right }
</style>
<script>
addEventListener("DOMContentLoaded", () => {
  let lastOverflow;
  new ResizeObserver(() => {
    const overflow = document.body.scrollHeight - document.documentElement.clientHeight;
    if (overflow !== lastOverflow) top.postMessage({ frameHeight: innerHeight + overflow }, "*");
    lastOverflow = overflow;
  }).observe(document.body);
});
</script><body>"""


def write_frame(path: Path, html: str) -> None:
    content = (_INNER_HEAD + html).replace("&", "&amp;").replace('"', "&quot;")
    write_whole(
        path,
        '<!doctype html><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><title>{escape(path.stem)}</title>'
        "<style>iframe{position:fixed;inset:0;width:100%;height:100%;border:0}</style>"
        f'<iframe title="Content" sandbox="allow-scripts" srcdoc="{content}"></iframe>',
    )
