"""nbclient, with bounded output, and with late output kept as Jupyter keeps it."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from jupyter_client.asynchronous.client import AsyncKernelClient
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionComplete
from nbformat import NotebookNode

from harness.execution.attempt.cell import Cell
from harness.execution.attempt.outputs import CellOutputs, NotebookAllowance
from harness.execution.kernel.standalone.kernel_setup import COMMAND_FAILED
from harness.masking.masker import Masker

Message = dict[str, Any]
OUTPUT_TYPES = ("stream", "display_data", "execute_result", "error")


class Client(NotebookClient):
    """Runs one cell at a time on a kernel that the caller starts, times and ends."""

    cell_began: "asyncio.Future[None]"  # done once the kernel has taken up the current cell

    def __init__(self, document: NotebookNode, masker: Masker, echo: Callable[[str], None]) -> None:
        # Output waits for us (kernel_setup.py), so however late a cell's last message is, it comes.
        ran = NotebookNode(cells=[], metadata=document.metadata)
        super().__init__(
            ran, record_timing=False, iopub_timeout=10**6, allow_errors=True, skip_cells_with_tag=""
        )
        self._cells: list[Cell] = []
        self.listeners: dict[str, list[Callable[[Message], None]]] = defaultdict(list)
        self._masker, self._echo = masker, echo
        self._allowance = NotebookAllowance()
        self._cell_of_request: dict[str, int] = {}
        self._unsettled: set[int] = set()
        self._reply: Message = {}
        self._reader: asyncio.Task[None] | None = None
        self._until_idle: dict[str, asyncio.Future[None]] = {}
        self.on_cell_executed = lambda execute_reply, **_: self._reply.update(execute_reply["content"])
        self.clear_before_next_output = False
        self.messages_read = 0
        self.cell_outputs: dict[int, CellOutputs] = {}
        self.failed_commands: list[tuple[str, int]] = []  # of the current cell

    def attach(self, kernel: AsyncKernelClient) -> None:
        """One reader for the kernel's life: a kernel whose output is not read cannot even reply."""
        self.kc = kernel
        self._reader = asyncio.create_task(self._read_output(kernel))

    def detach(self) -> None:
        if self._reader:
            self._reader.cancel()

    async def run_cell(self, cell: Cell) -> None:
        index = self.code_cells_executed  # nbclient counts the cells that have run
        self.nb.cells.append(cell.node)
        self._cells.append(cell)
        cell.reply = self._reply = {}
        self.failed_commands = []
        self.cell_began = asyncio.get_running_loop().create_future()
        self.cell_outputs[index] = CellOutputs(cell.node, self._allowance, self._masker, self._echo)
        try:
            await self.async_execute_cell(cell.node, index, execution_count=index + 1)
        finally:
            self.cell_outputs[index].finish()

    async def run_silently(self, code: str, expressions: Mapping[str, str] | None = None) -> Message:
        """Run code outside the notebook and its history. Return the reply, after its other messages."""
        assert self.kc
        request = self.kc.execute(code, True, False, dict(expressions or {}), False, stop_on_error=False)
        idle = self._until_idle[request] = asyncio.get_running_loop().create_future()
        while (reply := await self.kc.shell_channel.get_msg())["parent_header"].get("msg_id") != request:
            pass
        await idle
        return dict(reply["content"])

    def cut_cells(self) -> list[Cell]:
        return [self._cells[index] for index, outputs in self.cell_outputs.items() if outputs.was_cut]

    def settle(self, final: bool) -> None:
        for index in self._unsettled:
            outputs = self.cell_outputs[index]
            outputs.finish() if final else outputs.settle()
        if final:
            self.set_widgets_metadata()

    async def _async_poll_kernel_alive(self) -> None:
        """The kernel's supervisor tells of its death at once, so nothing need be polled."""

    def _async_poll_output_msg(self, parent_msg_id: str, cell: NotebookNode, cell_index: int) -> Any:
        self._cell_of_request[parent_msg_id] = cell_index
        idle = self._until_idle[parent_msg_id] = asyncio.get_running_loop().create_future()
        return idle

    async def _read_output(self, kernel: AsyncKernelClient) -> None:
        while True:
            with contextlib.suppress(ValueError, TypeError):  # not a message of the protocol
                self._take(await kernel.iopub_channel.get_msg(timeout=None))
            await asyncio.sleep(0)  # else a cell that never stops printing would starve the timeout

    def _take(self, message: Message) -> None:
        self.messages_read += 1
        request = message["parent_header"].get("msg_id")
        if message["msg_type"] == COMMAND_FAILED:
            self.failed_commands.append((message["content"]["command"], message["content"]["status"]))
        elif (index := self._cell_of_request.get(request)) is None or message["msg_type"].startswith(
            "nbharness_"
        ):
            for receive in self.listeners.get(message["msg_type"], ()):
                receive(message["content"])
            is_idle = message["content"].get("execution_state") == "idle"
            if is_idle and (idle := self._until_idle.pop(request, None)) and not idle.done():
                idle.set_result(None)
        else:
            if message["msg_type"] == "error":
                self._cells[index].shown_errors.append(message["content"])
            if message["msg_type"] == "execute_input" and not self.cell_began.done():
                self.cell_began.set_result(None)
            try:
                self.process_message(message, self.nb.cells[index], index)
            except CellExecutionComplete:
                if (idle := self._until_idle.pop(request, None)) and not idle.done():
                    idle.set_result(None)
            except Exception:  # a notebook can publish anything
                self.cell_outputs[index].write("stderr", "[nbharness: a malformed output is left out]\n")

    def handle_comm_msg(self, outs: list[NotebookNode], msg: Message, cell_index: int) -> None:
        """A widget's state is saved with the notebook, so it counts towards the notebook's limit."""
        if msg["msg_type"] == "comm_open":
            self._allowance.left -= len(str(msg["content"])) + sum(map(len, msg["buffers"]))
            if self._allowance.left < 0:
                self.store_widget_state, self.comm_open_handlers = False, {}
                self.cell_outputs[cell_index].was_cut = True
        super().handle_comm_msg(outs, msg, cell_index)

    def output(
        self, outs: list[NotebookNode], msg: Message, display_id: str | None, cell_index: int
    ) -> NotebookNode | None:
        kind, content, outputs = msg["msg_type"], msg["content"], self.cell_outputs[cell_index]
        if kind not in OUTPUT_TYPES:
            return None
        self._unsettled.add(cell_index)
        if not self.output_hook_stack[msg["parent_header"].get("msg_id")]:  # else an Output widget takes it
            if self.clear_before_next_output:
                self.clear_before_next_output = False
                self.clear_output(outs, {**msg, "content": {}}, cell_index)
            if kind == "stream":
                outputs.write(content["name"], content["text"])
                return None
        is_first_error = kind == "error" and not any(out.output_type == "error" for out in outs)
        if not outputs.admit(content, always=is_first_error):
            return None
        return super().output(outs, msg, display_id, cell_index)

    def clear_output(self, outs: list[NotebookNode], msg: Message, cell_index: int) -> None:
        super().clear_output(outs, msg, cell_index)
        if not outs:
            self.cell_outputs[cell_index].cleared()
