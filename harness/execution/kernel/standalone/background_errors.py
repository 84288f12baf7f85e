"""Notices the errors that end no cell: in a thread, a process, a task, a future, or `__del__`."""

from __future__ import annotations

import asyncio
import concurrent.futures
import os
import re
import signal
import sys
import threading
import traceback
import weakref
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.execution.kernel.standalone.calls import load as load_standalone

MOST_FUTURES = 200
TASK = "a task that nobody awaited"
_STOPPED = (-signal.SIGINT, -signal.SIGTERM, -signal.SIGKILL)

failed_work = load_standalone("failed_work")
_started_by: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()  # the request of a cell
_failed_futures: dict[int, tuple[BaseException, Any, str]] = {}  # with its first traceback and its request
_looked_at: set[str] = set()  # the requests of which some future's error was asked for
_processes: list[Any] = []  # that a cell started, until they have ended
_is_ending = False


def watch(shell: Any) -> None:
    _watch_threads()
    _watch_asyncio()
    _watch_futures()
    hooks = load_standalone("import_hooks")
    hooks.after("multiprocessing.process", _watch_processes)
    hooks.after("multiprocessing.pool", _watch_pools)
    shell.events.register("post_execute", _report_dead_processes)


def report_unseen() -> None:
    """Report the errors that nobody has asked for. asyncio tells of one only when its task is collected."""
    global _is_ending
    _is_ending = True
    _forget_raised_errors()
    _report_dead_processes()
    load_standalone("process_calls").report_unawaited()
    for task in [one for one in list(_started_by) if getattr(one, "_log_traceback", False)]:
        _report(TASK, task.exception(), _started_by[task])
    for error, _, request in list(_failed_futures.values()):
        # Whoever catches the first error of a `map` has no way to ask for the others.
        _report("a future whose result nobody asked for", error, request, is_fatal=request not in _looked_at)


def _report(where: str, error: BaseException, request: str | None, is_fatal: bool = True) -> None:
    lines = "".join(traceback.format_exception(type(error), error, error.__traceback__)).splitlines()
    said = next(
        line for line in traceback.format_exception_only(type(error), error) if not line.startswith(" ")
    )
    failed_work.report(
        failed_work.BACKGROUND_ERROR,
        request=request or failed_work.current_request(),
        where=where,
        what=f"raised {said}",
        name=type(error).__name__,
        traceback=lines,
        is_fatal=is_fatal and _is_the_users(error),
    )


def _is_the_users(error: BaseException) -> bool:
    """An error from another process has its traceback only as text, in its cause."""
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    files += re.findall(r'File "(.*)", line', str(getattr(error.__cause__, "tb", "")))
    return any(map(load_standalone("places").is_users, files))


def _is_failure(error: BaseException | None) -> bool:
    return isinstance(error, Exception) or (isinstance(error, SystemExit) and bool(error.code))


def _watch_threads() -> None:
    thread_class: Any = threading.Thread
    start, thread_hook, unraisable_hook = thread_class.start, threading.excepthook, sys.unraisablehook

    def note_and_start(thread: threading.Thread) -> None:
        _started_by[thread] = _started_by.get(threading.current_thread()) or failed_work.current_request()
        start(thread)

    def in_thread(failure: Any) -> None:
        if _is_failure(failure.exc_value) and (thread := failure.thread):
            is_cut_off = _is_ending and thread.daemon  # what it works with is being taken down
            _report(f'the thread "{thread.name}"', failure.exc_value, _started_by.get(thread), not is_cut_off)
        thread_hook(failure)

    def unraisable(failure: Any) -> None:
        # Libraries' own finalizers often fail, and mean nothing by it.
        if isinstance(failure.exc_value, Exception) and _is_the_users(failure.exc_value):
            _report("a finalizer or callback", failure.exc_value, None, is_fatal=False)
        unraisable_hook(failure)

    thread_class.start, threading.excepthook, sys.unraisablehook = note_and_start, in_thread, unraisable


def _watch_asyncio() -> None:
    loop_class: Any = asyncio.BaseEventLoop
    create_task, handle = loop_class.create_task, loop_class.call_exception_handler

    def create_and_note_task(*arguments: Any, **keywords: Any) -> Any:
        task = create_task(*arguments, **keywords)
        _started_by[task] = failed_work.current_request()
        return task

    def handle_and_report(loop: Any, context: dict[str, Any]) -> None:
        if isinstance(context.get("exception"), Exception) and not loop.get_exception_handler():
            _report(TASK if "future" in context else "a callback of asyncio", context["exception"], None)
        handle(loop, context)

    loop_class.create_task, loop_class.call_exception_handler = create_and_note_task, handle_and_report


def _watch_futures() -> None:
    future_class: Any = concurrent.futures.Future
    create, set_exception, exception = (
        future_class.__init__,
        future_class.set_exception,
        future_class.exception,
    )

    def create_and_note(future: Any) -> None:
        create(future)
        future._nbharness_request = failed_work.current_request()

    def set_and_note_exception(future: Any, error: Any) -> None:
        _note_failed_future(error, getattr(future, "_nbharness_request", ""))
        set_exception(future, error)

    def give_exception(future: Any, timeout: float | None = None) -> Any:
        _note_looked_at(error := exception(future, timeout))
        return error

    future_class.__init__, future_class.set_exception = create_and_note, set_and_note_exception
    future_class.exception = give_exception


def _note_failed_future(error: object, request: str) -> None:
    _forget_raised_errors()
    if isinstance(error, Exception) and len(_failed_futures) < MOST_FUTURES and _is_the_users(error):
        _failed_futures[id(error)] = error, error.__traceback__, request


def _note_looked_at(error: object) -> None:
    if noted := _failed_futures.pop(id(error), None):
        _looked_at.add(noted[2])


def _forget_raised_errors() -> None:
    """An error gets a longer traceback when `result()` raises it."""
    for error, first, _ in list(_failed_futures.values()):
        if error.__traceback__ is not first:
            _note_looked_at(error)


def _watch_processes(module: Any) -> None:
    start, bootstrap = module.BaseProcess.start, module.BaseProcess._bootstrap

    def start_and_note(process: Any) -> None:
        start(process)
        if failed_work.is_in_a_cell(sys._getframe(1)):
            _started_by[process] = failed_work.current_request()
            _processes.append(process)

    def bootstrap_and_report(process: Any, *arguments: Any, **keywords: Any) -> Any:
        """Only a fork runs this. A process that is spawned is known by its status alone."""
        run = process.run

        def run_and_report() -> None:
            try:
                run()
            except BaseException as error:
                if _is_failure(error):
                    _report(f'the process "{process.name}"', error, None)
                raise

        stack = (frame for frame, _ in traceback.walk_stack(None))
        is_a_cells = any(
            one.f_code is start_and_note.__code__ and failed_work.is_in_a_cell(one.f_back) for one in stack
        )
        if is_a_cells:  # a library that starts a process looks after it
            process.run = run_and_report
        return bootstrap(process, *arguments, **keywords)

    module.BaseProcess.start, module.BaseProcess._bootstrap = start_and_note, bootstrap_and_report


def _report_dead_processes() -> None:
    for process in [
        one for one in _processes if one._closed or one._parent_pid != os.getpid() or one.exitcode is not None
    ]:
        _processes.remove(process)
        status = getattr(process._popen, "returncode", None)
        has_told = getattr(process._popen, "method", "") == "fork" and (status or 0) > 0
        if status and status not in _STOPPED and not has_told:
            load_standalone("native_output").forward()
            where = f'the process "{process.name}"'
            failed_work.report(
                failed_work.BACKGROUND_ERROR,
                request=_started_by[process],
                where=where,
                status=status,
                is_fatal=True,
            )


def _watch_pools(module: Any) -> None:
    join_exited, successful = module.Pool._join_exited_workers, module.ApplyResult.successful

    def join_exited_and_report(workers: list[Any]) -> Any:
        """A pool replaces a worker that has died, and then waits for ever for the task that it had."""
        before = list(workers)
        has_joined = join_exited(workers)  # first, since one may exit between our look and the pool's
        if statuses := [worker.exitcode for worker in before if worker.exitcode]:
            frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
            if any(frame.f_locals.get("cache") for frame in frames):  # the results that are awaited
                failed_work.report(failed_work.POOL_BROKEN, status=statuses[0])
        return has_joined

    def noting(set_result: Any) -> Any:
        def set_and_note(result: Any, index: int, outcome: tuple[bool, object]) -> None:
            is_first_error = not outcome[0] and getattr(result, "_success", True)  # a map keeps no other
            if is_first_error and not result._error_callback:
                _note_failed_future(outcome[1], failed_work.current_request())
            set_result(result, index, outcome)

        return set_and_note

    def note_and_tell(result: Any) -> Any:
        _note_looked_at(getattr(result, "_value", None))
        return successful(result)

    module.Pool._join_exited_workers, module.ApplyResult.successful = (
        staticmethod(join_exited_and_report),
        note_and_tell,
    )
    for kind in (module.ApplyResult, module.MapResult):
        kind._set = noting(kind._set)
