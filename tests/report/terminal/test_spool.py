import os
from concurrent.futures import ThreadPoolExecutor

from harness.report.terminal import spool


def test_a_backlog_is_cut_from_its_oldest_end_and_says_so(monkeypatch):
    monkeypatch.setattr(spool, "BACKLOG_BYTES", 100_000)
    reading, writing = os.pipe()
    with open(reading) as reader, ThreadPoolExecutor(1) as thread:
        with open(writing, "w") as pipe:
            stream = spool.Spool(pipe)
            for number in range(1000):
                stream.write(f"{number:4000}\n")
            text = thread.submit(reader.read)
            stream.finish(None)
        lines = text.result().splitlines()
    assert spool.SKIPPED.decode().strip() in lines
    assert lines[-1].strip() == "999"
