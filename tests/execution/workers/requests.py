"""Requests that a real agent runs for the tests."""

import os
import signal
import threading
from dataclasses import dataclass

from harness import threads
from harness.execution.workers.protocol import Request


@dataclass
class Echo(Request):
    value: object

    def run(self, context):
        context.report("under way")
        return self.value


@dataclass
class Raise(Request):
    error: Exception

    def run(self, context):
        raise self.error


class AwaitInstruction(Request):
    def run(self, context):
        context.report(os.getpid())
        return context.next_instruction()


class Die(Request):
    def run(self, context):
        os.kill(os.getpid(), signal.SIGKILL)


class ReturnALock(Request):
    def run(self, context):
        return threading.Lock()


class FailOnAThread(Request):
    def run(self, context):
        threads.start("worker's own", lambda: 1 / 0).join()
