"""Plotly figures, drawn offline by the kernel's own plotly.js, of which the report holds one copy."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.files import write_whole
from harness.report.html.layout import ASSETS_FOLDER, LIBRARY_RECORD, shared_libraries

MIME_TYPE = "application/vnd.plotly.v1+json"
_FROM_KERNEL = "plotly.min.js"  # in the attempt's folder
_TILE_HOSTS = {"open-street-map": ["tile.openstreetmap.org"], "white-bg": []}


def share_library(output: Path, attempt_folder: Path) -> str | None:
    """Move the attempt's copy among the assets, and return its name there. None if it never had one."""
    own = attempt_folder / _FROM_KERNEL
    library = (
        own if own.is_file() and not own.is_symlink() else next(iter(shared_libraries(attempt_folder)), None)
    )
    if not library:
        return None
    name = (
        f"plotly-{hashlib.sha256(own.read_bytes()).hexdigest()[:16]}.min.js"
        if library is own
        else library.name
    )
    if not (output / ASSETS_FOLDER / name).is_file():
        write_whole(output / ASSETS_FOLDER / name, library.read_bytes())
    if library is own:
        write_whole(attempt_folder / LIBRARY_RECORD, name)
        own.unlink()
    return name


def figure_html(figure: Mapping[str, Any], library_address: str) -> str:
    layout = figure.get("layout") or {}
    height = layout.get("height")
    config = {"responsive": True, **(figure.get("config") or {}), "displaylogo": False}
    spec = {
        "data": figure.get("data") or [],
        "layout": layout,
        "frames": figure.get("frames"),
        "config": config,
    }
    text = json.dumps(spec, separators=(",", ":")).replace("<", "\\u003c")
    return (
        f'<div id="plot"></div><script src="{library_address}" charset="utf-8"></script><script>'
        "if (window.Plotly) {"
        f'plot.style.height = "{height if isinstance(height, int | float) else 450}px";'
        f"Plotly.newPlot(plot, {text}) }}</script>"
    )


def hosts_needed(figure: Mapping[str, Any]) -> list[str]:
    """A map's outlines and tiles are no part of the library."""
    hosts = []
    for kind in {str(trace.get("type")) for trace in figure.get("data") or []}:
        if kind in ("scattergeo", "choropleth"):
            hosts.append("cdn.plot.ly")
        elif kind.removesuffix("box") in ("scattermap", "choroplethmap", "densitymap"):
            tiles = (figure.get("layout") or {}).get("mapbox" if kind.endswith("box") else "map") or {}
            usual = "api.mapbox.com" if tiles.get("accesstoken") else "basemaps.cartocdn.com"
            hosts += _TILE_HOSTS.get(str(tiles.get("style")), [usual])
    return sorted(set(hosts))
