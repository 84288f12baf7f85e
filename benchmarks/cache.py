"""A run in which nothing has changed, against the run that filled the cache: python -m benchmarks.cache"""

import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks import work
from benchmarks.timing import environment, prepare
from tests.support import stored_results

NOTEBOOKS = 200


def timed_run(folder, *flags):
    began = time.perf_counter()
    subprocess.run(
        ["nbharness", "run", "-q", *flags], cwd=folder, env=environment(), check=True, capture_output=True
    )
    return time.perf_counter() - began


def main():
    prepare()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        work.trivial(NOTEBOOKS).write(folder)
        (folder / ".gitignore").write_text("*.proof\n")
        subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
        plain, filling, cached = timed_run(folder), timed_run(folder, "--cache"), timed_run(folder, "--cache")
        hits = sum(result["cached"] for result in stored_results(folder / "reports").values())
    print(f"{NOTEBOOKS} trivial notebooks: {plain:.1f} s without --cache, {filling:.1f} s to fill it")
    print(f"{hits} hits in {cached:.1f} s, which is {cached / plain:.1%} of the time without")


if __name__ == "__main__":
    main()
