"""The widgets of a notebook, kept as Jupyter's front end keeps them, and saved in its metadata."""

import base64
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import nbformat

from harness.execution.attempt.outputs import OutputArea, OutputStore

STATE_TYPE = "application/vnd.jupyter.widget-state+json"
VIEW_TYPE = "application/vnd.jupyter.widget-view+json"


@dataclass(eq=False)
class Widget:
    id: str
    state: dict[str, Any] = field(default_factory=dict)
    buffers: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # by the key that they belong to
    sizes: dict[str, int] = field(default_factory=dict)  # of each key, with its buffers
    area: OutputArea | None = None  # of an Output widget


class Widgets:
    def __init__(self, store: OutputStore) -> None:
        self._store = store
        self._widgets: dict[str, Widget] = {}
        self._capturing: list[Widget] = []  # the Output widgets inside whose `with` the kernel is
        self._unknown_to_kernel: set[Widget] = set()
        self.has_plotly = False

    def open(self, widget_id: str) -> None:
        self._widgets[widget_id] = Widget(widget_id)

    def update(self, widget_id: str, data: dict[str, Any], buffers: list[bytes]) -> bool:
        """Return False if a limit left some of the new state out."""
        widget = self._widgets.get(widget_id)
        if not widget or data.get("method", "update") != "update":
            return True
        state = nbformat.from_dict(data.get("state", {}))
        self.has_plotly |= "_widget_data" in state
        if state.get("_model_name") == "OutputModel" and not widget.area:
            widget.area = OutputArea([], self._store)
        if widget.area and "outputs" in state:
            widget.area.set(state.pop("outputs"))
        if widget.area and "msg_id" in state:
            self._capturing = [other for other in self._capturing if other is not widget]
            self._capturing += [widget] if state["msg_id"] else []
            widget.state["msg_id"] = state.pop("msg_id")
        encoded: dict[str, list[dict[str, Any]]] = {}
        for path, buffer in zip(data.get("buffer_paths") or (), buffers, strict=False):
            entry = {"path": path, "encoding": "base64", "data": base64.b64encode(buffer).decode()}
            encoded.setdefault(path[0], []).append(entry)
        kept = [self._set(widget, key, state, encoded.get(key, [])) for key in {**state, **encoded}]
        return all(kept)

    def close(self, widget_id: str) -> None:
        if widget := self._widgets.pop(widget_id, None):
            self._store.room += sum(widget.sizes.values())
            self._capturing = [other for other in self._capturing if other is not widget]
            self._unknown_to_kernel.discard(widget)
            if widget.area:
                widget.area.clear()

    def capturing(self, request: str) -> OutputArea | None:
        """The Output widget that takes this request's outputs in place of its cell."""
        for widget in reversed(self._capturing):
            if widget.state["msg_id"] == request:
                self._unknown_to_kernel.add(widget)
                return widget.area
        return None

    def news_for_kernel(self) -> Iterable[dict[str, Any]]:
        """The messages that tell Output widgets what they captured, since code may read their `outputs`."""
        widgets, self._unknown_to_kernel = self._unknown_to_kernel, set()
        for widget in widgets:
            assert widget.area
            widget.area.finish()
            data = {"method": "update", "state": {"outputs": widget.area.outputs}, "buffer_paths": []}
            yield {"comm_id": widget.id, "data": data}

    def forget_kernel(self) -> None:
        self._capturing, self._unknown_to_kernel = [], set()

    def areas(self) -> list[OutputArea]:
        return [widget.area for widget in self._widgets.values() if widget.area]

    def saved_state(self) -> dict[str, Any] | None:
        """As the schema of @jupyter-widgets has it."""
        models = {
            widget.id: _saved(widget) for widget in self._widgets.values() if "_model_name" in widget.state
        }
        return {STATE_TYPE: {"state": models, "version_major": 2, "version_minor": 0}} if models else None

    def _set(self, widget: Widget, key: str, state: dict[str, Any], buffers: list[dict[str, Any]]) -> bool:
        self._store.room += widget.sizes.pop(key, 0)
        widget.state.pop(key, None)
        widget.buffers.pop(key, None)
        size = len(key) + len(json.dumps(state.get(key))) + sum(len(buffer["data"]) for buffer in buffers)
        if size > self._store.room:
            return False
        self._store.room -= size
        widget.sizes[key] = size
        if key in state:
            widget.state[key] = state[key]
        if buffers:
            widget.buffers[key] = buffers
        return True


def _saved(widget: Widget) -> dict[str, Any]:
    state = {**widget.state, "outputs": widget.area.outputs, "msg_id": ""} if widget.area else widget.state
    model = {name: state.get(f"_{name}") for name in ("model_name", "model_module", "model_module_version")}
    buffers = [buffer for of_key in widget.buffers.values() for buffer in of_key]
    return {**model, "state": state, **({"buffers": buffers} if buffers else {})}
