"""Notices the errors that end no cell: in a thread, a process, a task that nobody awaits, or `__del__`."""

from __future__ import annotations

import asyncio
import concurrent.futures
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from typing import Any

MOST_FUTURES = 20
TASK = "a task that nobody awaited"
_tasks: weakref.WeakSet[asyncio.Task[Any]] = weakref.WeakSet()
_failed_futures: dict[int, tuple[BaseException, Any]] = {}  # by the error's id, with its first traceback


def described(where: str, error: BaseException) -> dict[str, str]:
    text = traceback.format_exception_only(type(error), error)
    return {"where": where, "error": next(line for line in text if not line.startswith(" "))}


def watch(report: Callable[[dict[str, str]], None], namespace: dict[str, Any]) -> None:
    loop_class: Any = asyncio.BaseEventLoop
    future_class: Any = concurrent.futures.Future
    thread_hook, unraisable_hook = threading.excepthook, sys.unraisablehook
    create_task, handle = loop_class.create_task, loop_class.call_exception_handler
    set_exception, exception = future_class.set_exception, future_class.exception

    def is_the_notebooks(error: BaseException) -> bool:
        return any(frame.f_globals is namespace for frame, _ in traceback.walk_tb(error.__traceback__))

    def in_thread(failure: Any) -> None:
        if failure.exc_value and not (failure.exc_type is SystemExit and not failure.exc_value.code):
            report(described(f'the thread "{getattr(failure.thread, "name", "")}"', failure.exc_value))
        thread_hook(failure)

    def watch_fork() -> None:
        """In the child, so that the kernel need not import multiprocessing."""
        if "multiprocessing.process" not in sys.modules:
            return
        process_class = sys.modules["multiprocessing.process"].BaseProcess
        bootstrap = process_class._bootstrap

        def bootstrap_and_report(process: Any, *arguments: Any, **keywords: Any) -> Any:
            run = process.run

            def run_and_report() -> None:
                try:
                    run()
                except Exception as error:
                    if is_the_notebooks(error):
                        report(described(f'the process "{process.name}"', error))
                    raise

            process.run = run_and_report
            return bootstrap(process, *arguments, **keywords)

        process_class._bootstrap = bootstrap_and_report

    def unraisable(failure: Any) -> None:
        # Libraries' own finalizers often fail, and mean nothing by it.
        if isinstance(failure.exc_value, Exception) and is_the_notebooks(failure.exc_value):
            report(described("a finalizer or callback", failure.exc_value))
        unraisable_hook(failure)

    def create_and_note_task(*arguments: Any, **keywords: Any) -> Any:
        task = create_task(*arguments, **keywords)
        _tasks.add(task)
        return task

    def handle_and_report(loop: Any, context: dict[str, Any]) -> None:
        if isinstance(context.get("exception"), Exception) and not loop.get_exception_handler():
            report(described(TASK if "future" in context else "a callback of asyncio", context["exception"]))
        handle(loop, context)

    def set_and_note_exception(future: Any, error: Any) -> None:
        _forget_raised_errors()
        if isinstance(error, Exception) and len(_failed_futures) < MOST_FUTURES and is_the_notebooks(error):
            _failed_futures[id(error)] = error, error.__traceback__
        set_exception(future, error)

    def give_exception(future: Any, timeout: float | None = None) -> Any:
        error = exception(future, timeout)
        _failed_futures.pop(id(error), None)
        return error

    threading.excepthook, sys.unraisablehook = in_thread, unraisable
    os.register_at_fork(after_in_child=watch_fork)
    loop_class.create_task, loop_class.call_exception_handler = create_and_note_task, handle_and_report
    future_class.set_exception, future_class.exception = set_and_note_exception, give_exception


def _forget_raised_errors() -> None:
    """An error gets a longer traceback when `result()` raises it."""
    for key, (error, first) in list(_failed_futures.items()):
        if error.__traceback__ is not first:
            _failed_futures.pop(key, None)


def unseen() -> list[dict[str, str]]:
    """The errors that nobody has asked for. asyncio tells of one only when its task is collected."""
    _forget_raised_errors()
    errors = [task.exception() for task in list(_tasks) if getattr(task, "_log_traceback", False)]
    return [described(TASK, error) for error in errors if error] + [
        described("a future whose result nobody asked for", error)
        for error, _ in list(_failed_futures.values())
    ]
