"""The one way to start a thread, so that none can die in silence.

A thread's exception goes to the innermost `supervised` block of the code that started it, however many
threads deep that is. In a run, that block posts it to the dispatcher.
"""

import contextlib
import contextvars
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator

OnFailure = Callable[[str, BaseException], None]  # the thread's name, and what it raised


def _end_process(name: str, error: BaseException) -> None:
    """A helper process has no dispatcher. The driver notices its end, and reads these lines from its log."""
    traceback.print_exception(error)
    print(f'its thread "{name}" raised {error!r}', file=sys.stderr, flush=True)
    os._exit(3)


_on_failure = contextvars.ContextVar[OnFailure]("on_failure", default=_end_process)


@contextlib.contextmanager
def supervised(on_failure: OnFailure) -> Iterator[None]:
    token = _on_failure.set(on_failure)
    try:
        yield
    finally:
        _on_failure.reset(token)


def start(name: str, work: Callable[[], object]) -> threading.Thread:
    """The thread never keeps the process from ending."""

    def guarded() -> None:
        try:
            work()
        except BaseException as error:
            _on_failure.get()(name, error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(guarded,), name=name, daemon=True)
    thread.start()
    return thread


def stacks() -> str:
    """Where each thread is just now."""
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    return "\n".join(
        f'Thread "{names.get(ident, ident)}":\n{"".join(traceback.format_stack(frame))}'
        for ident, frame in sys._current_frames().items()
    )


class Stop(threading.Event):
    """An event that also calls back."""

    def __init__(self) -> None:
        super().__init__()
        self._callbacks: list[Callable[[], object]] = []

    def set(self) -> None:
        super().set()
        for callback in list(self._callbacks):
            callback()

    @contextlib.contextmanager
    def calling(self, callback: Callable[[], object]) -> Iterator[None]:
        """The callback may be called twice."""
        self._callbacks.append(callback)
        try:
            if self.is_set():
                callback()
            yield
        finally:
            self._callbacks.remove(callback)
