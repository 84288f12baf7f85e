"""Lets the harness call the functions of this folder's modules inside a running ipykernel.

A call is a message of its own kind, so it fires none of IPython's events, and leaves nothing in the
notebook's namespace, its history or `sys.modules`. Each module is loaded once, and keeps its state.
"""

from __future__ import annotations

import importlib.util
import os
import traceback
from types import ModuleType
from typing import Any

REQUEST = "nbharness_call_request"
_modules: dict[str, ModuleType] = {}


def load(name: str, path: str | None = None) -> ModuleType:
    """Each module that this loads finds this function among its own globals, as `load_standalone`."""
    if name not in _modules:
        path = path or os.path.join(os.path.dirname(__file__), name + ".py")
        spec: Any = importlib.util.spec_from_file_location("nbharness_" + name, path)
        module = importlib.util.module_from_spec(spec)
        vars(module)["load_standalone"] = load
        spec.loader.exec_module(module)
        _modules[name] = module
    return _modules[name]


def serve(kernel: Any) -> None:
    def answer(stream: Any, identity: Any, request: dict[str, Any]) -> None:
        call = request["content"]
        try:
            value = getattr(load(call["module"]), call["function"])(*call["args"], **call["kwargs"])
            kernel.session.send(stream, "nbharness_call_reply", {"value": value}, request, identity)
        except BaseException as error:
            content = {"error": f"{type(error).__name__}: {error}", "traceback": traceback.format_exc()}
            kernel.session.send(stream, "nbharness_call_reply", content, request, identity)

    kernel.shell_handlers[REQUEST] = kernel.control_handlers[REQUEST] = answer
