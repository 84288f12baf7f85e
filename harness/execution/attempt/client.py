"""The front end's part of Jupyter's protocol: it sends cells, and files what the kernel publishes."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import zmq
from jupyter_client.asynchronous.client import AsyncKernelClient
from nbformat import NotebookNode
from nbformat.v4 import output_from_msg

from harness.execution.attempt.cell import Cell
from harness.execution.attempt.outputs import OutputArea, OutputStore
from harness.execution.attempt.widgets import VIEW_TYPE, Widgets
from harness.execution.kernel.standalone.kernel_setup import ERROR_COMING

log = logging.getLogger(__name__)

Message = dict[str, Any]
PLOTLY_TYPE = "application/vnd.plotly.v1+json"
OUTPUT_MESSAGES = ("stream", "clear_output", "error", "display_data", "execute_result", "update_display_data")
MOST_ERRORS = 20  # that are remembered of one cell, beside its outputs


class Client:
    """Runs one cell at a time on a kernel that the caller starts, times and ends.

    From `attach` to `detach`, one task reads all that the kernel publishes, so that output which comes late
    still reaches its cell. The kernel waits for that reader (see kernel_setup.py). The reader must therefore
    never wait for the kernel: it sends nothing, and no message can end it.
    """

    cell_began: "asyncio.Future[None]"  # done once the kernel has taken up the current cell

    def __init__(self, store: OutputStore) -> None:
        self.listeners: dict[str, list[Callable[[Message], None]]] = defaultdict(list)
        self.on_error: Callable[[Cell], None] = lambda cell: None  # after the cell has shown one
        self.messages_read = 0
        self._store = store
        self._widgets = Widgets(store)
        self._areas: dict[Cell, OutputArea] = {}
        self._cell: Cell | None = None  # the latest
        self._cell_of_request: dict[str, Cell] = {}
        self._own_requests: set[str] = set()
        self._unsettled: set[OutputArea] = set()
        self._areas_by_name: dict[str, set[OutputArea]] = defaultdict(set)  # see OutputArea.add
        self._cut_in_widgets: dict[OutputArea | None, Cell] = {}  # None stands for their state
        self._until_idle: dict[str, asyncio.Future[None]] = {}
        self._announced: Message = {}  # the last error that kernel_setup.py told of
        self._has_plotly = False
        self._reader: asyncio.Task[None] | None = None

    def attach(self, kernel: AsyncKernelClient) -> None:
        self._kernel = kernel
        self._reader = asyncio.create_task(self._read(kernel))

    def detach(self) -> None:
        self._widgets.forget_kernel()
        if self._reader:
            self._reader.cancel()

    @property
    def has_plotly(self) -> bool:
        return self._has_plotly or self._widgets.has_plotly

    async def run_cell(self, cell: Cell) -> None:
        self.cell_began = asyncio.get_running_loop().create_future()
        for content in self._widgets.news_for_kernel():  # one at a time, so that no send ever has to wait
            message = self._kernel.session.msg("comm_msg", content)
            self._kernel.shell_channel.send(message)
            await self._idle_after(message["header"]["msg_id"])
        area = self._areas[cell] = OutputArea(cell.node.outputs, self._store)
        cell.node.execution_count = len(self._areas)
        request = self._kernel.execute(cell.node.source, allow_stdin=False, stop_on_error=False)
        self._cell = self._cell_of_request[request] = cell
        try:
            cell.reply = await self._reply_to(request)
        finally:
            area.finish()

    async def run_silently(self, code: str, expressions: Mapping[str, str] | None = None) -> Message:
        """Run code outside the notebook and its history. Return the reply, after its other messages."""
        request = self._kernel.execute(code, True, False, dict(expressions or {}), False, stop_on_error=False)
        self._own_requests.add(request)
        return await self._reply_to(request)

    def cut_cells(self) -> list[Cell]:
        in_widgets = {cell for area, cell in self._cut_in_widgets.items() if not area or area.was_cut}
        return [cell for cell, area in self._areas.items() if area.was_cut or cell in in_widgets]

    def settle(self, document: NotebookNode, final: bool) -> None:
        """Bring the document up to date, for saving."""
        for area in (*self._unsettled, *self._widgets.areas()):
            area.finish() if final else area.settle()
        if state := self._widgets.saved_state():
            document.metadata["widgets"] = state
        else:
            document.metadata.pop("widgets", None)

    def _idle_after(self, request: str) -> "asyncio.Future[None]":
        idle = self._until_idle[request] = asyncio.get_running_loop().create_future()
        return idle

    async def _reply_to(self, request: str) -> Message:
        """Idle alone is not enough: ipykernel 7.0 to 7.3 can miss a request that comes as it replies."""
        idle = self._idle_after(request)
        while (reply := await self._kernel.shell_channel.get_msg())["parent_header"].get("msg_id") != request:
            pass
        await idle
        return dict(reply["content"])

    async def _read(self, kernel: AsyncKernelClient) -> None:
        has_logged = False
        while True:
            try:
                self._take(await kernel.iopub_channel.get_msg(timeout=None))
            except zmq.ZMQError:
                log.exception("the kernel's output cannot be read")
                raise
            except Exception:  # a notebook can publish anything
                if not has_logged:
                    log.warning("a kernel published a malformed message", exc_info=True)
                has_logged = True
                if self._cell:
                    self._area_of(self._cell).write("stderr", "[nbharness: a malformed output is left out]\n")
            await asyncio.sleep(0)  # else a cell that never stops printing would starve the timeout

    def _take(self, message: Message) -> None:
        self.messages_read += 1
        kind, content, request = (
            message["msg_type"],
            message["content"],
            message["parent_header"].get("msg_id"),
        )
        cell = self._cell_of_request.get(request)
        if kind == "status":
            idle = self._until_idle.pop(request, None) if content["execution_state"] == "idle" else None
            if idle and not idle.done():
                idle.set_result(None)
        elif kind in ("error", ERROR_COMING) and self._cell and request not in self._own_requests:
            self._take_error(message, cell or self._cell, request)  # a callback may run between cells
        elif kind.startswith("comm_"):
            self._take_comm(kind, content, message["buffers"])
        elif cell and not kind.startswith("nbharness_"):
            self._take_output(message, cell, request)
        else:
            for receive in self.listeners.get(kind, ()):
                receive(content)

    def _take_comm(self, kind: str, content: Message, buffers: list[bytes]) -> None:
        widget = content["comm_id"]
        if kind == "comm_close":  # Jupyter removes a closed widget from the page
            self._widgets.close(widget)
            for area in self._areas_by_name.pop(widget, ()):
                area.remove(widget)
            return
        if kind == "comm_open" and content.get("target_name") == "jupyter.widget":
            self._widgets.open(widget)
        if not self._widgets.update(widget, content["data"], buffers) and self._cell:
            self._cut_in_widgets.setdefault(None, self._cell)

    def _take_error(self, message: Message, cell: Cell, request: str) -> None:
        """It counts wherever it is shown, and even if it is cleared or malformed."""
        error, errors = {"line": None, **message["content"]}, cell.shown_errors
        if message["msg_type"] == ERROR_COMING:
            self._announced = error
        elif errors and errors[-1] is self._announced:
            error["line"] = errors.pop()["line"]
        errors[MOST_ERRORS:] = [error]
        self.on_error(cell)
        self._take_output(message, cell, request)

    def _take_output(self, message: Message, cell: Cell, request: str) -> None:
        kind, content = message["msg_type"], message["content"]
        if kind == "execute_input" and not self.cell_began.done():
            self.cell_began.set_result(None)
        if kind not in OUTPUT_MESSAGES:
            return
        area = self._widgets.capturing(request) or self._area_of(cell)
        if kind == "stream":
            area.write("stderr" if content["name"] == "stderr" else "stdout", "" + content["text"])
        elif kind == "clear_output":
            area.clear(wait=bool(content.get("wait")))
        elif kind == "error":
            area.add(output_from_msg(message))
        else:
            self._display(message, area)
        if area.was_cut and area is not self._areas[cell]:
            self._cut_in_widgets.setdefault(area, cell)

    def _display(self, message: Message, area: OutputArea) -> None:
        is_update, content = message["msg_type"] == "update_display_data", message["content"]
        kind = "display_data" if is_update else message["msg_type"]
        output = output_from_msg({"header": {"msg_type": kind}, "content": {"metadata": {}, **content}})
        self._has_plotly |= PLOTLY_TYPE in output.data
        display_id = (content.get("transient") or {}).get("display_id")
        for other in self._areas_by_name.get(display_id, ()) if display_id else ():
            other.replace(str(display_id), output)
        if not is_update:
            widget = None if display_id else output.data.get(VIEW_TYPE, {}).get("model_id")
            names = [name for name in (display_id, widget) if name]
            area.add(output, *names)
            for name in names:
                self._areas_by_name[name].add(area)

    def _area_of(self, cell: Cell) -> OutputArea:
        self._unsettled.add(self._areas[cell])
        return self._areas[cell]
