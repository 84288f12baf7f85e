"""Runs a folder of notebooks warm, cold and under papermill, and lists where they differ.

    python -m benchmarks.differential FOLDER [--against PROGRAM | --no-papermill] [--timeout SECONDS]

Each way gets a fresh copy of the folder, at the same path. A notebook that differs is run under papermill
a second time: cells that then differ from its first run print random values or times, and do not count.

With --no-papermill, a second cold run tells which cells those are. It also gives the share of the heavy
imports that were warm.

With --against, the nbharness of another build takes the place of papermill, and text notebooks count too.
Each notebook runs twice in one copy. Those that are red run under the other build, and are listed if they
pass there.

The notebooks run with your rights, so run those of strangers in a sandbox. It exits with 1 on a difference.
"""

import argparse
import difflib
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from benchmarks.timing import environment
from harness.model.footprint import Footprint, read_footprint
from harness.notebook_file import UnreadableNotebook, has_code, read_notebook
from harness.notebook_file.text_formats import is_marked_as_notebook, is_text_format
from harness.text import strip_ansi
from tests.support import stored_results, write_registry

HEAVY_SECONDS = 0.1  # of CPU time, for an import
# What differs between any two runs: addresses, a kernel's temporary files, and the lines of %time.
VOLATILE = re.compile(
    r"0x[0-9a-f]{6,}|ipykernel_\d+/\d+\.py|^(CPU times|Wall time): .*|^.* per loop \(mean ± .*", re.MULTILINE
)


@dataclass
class Outcome:
    verdict: str
    cells: list  # the lines that each code cell printed
    reason: str = ""
    footprint: Footprint | None = None
    starts: int = 1


def printed(path):
    if not path or not path.exists():
        return []
    cells = []
    for cell in json.loads(path.read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            parts = {"stdout": "", "stderr": "", "shown": ""}  # streams interleave by chance
            for output in cell["outputs"]:
                if output["output_type"] == "stream":
                    parts[output["name"]] += "".join(output["text"])
                elif output["output_type"] == "error":
                    parts["shown"] += f"{output['ename']}: {output['evalue']}\n"
                else:
                    parts["shown"] += "".join(output["data"].get("text/plain", "")) + "\n"
            text = VOLATILE.sub("...", strip_ansi("\n".join(filter(None, parts.values()))))
            # As a terminal shows them.
            cells.append([line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n")])
    return cells


class Comparison:
    def __init__(self, arguments, work):
        self._arguments, self._work, self._copy = arguments, work, work / "copy"
        found = (path.relative_to(arguments.folder) for path in arguments.folder.rglob("*"))
        visible = (path for path in found if not any(part[0] == "." for part in path.parts))
        self.paths = sorted(str(path) for path in visible if self._is_notebook(arguments.folder / path))

    def _is_notebook(self, path):
        is_text = self._arguments.against and is_text_format(path.name)
        try:
            return path.suffix == ".ipynb" or (
                is_text and is_marked_as_notebook(path) and has_code(read_notebook(path))
            )
        except UnreadableNotebook:
            return True

    def _fresh_copy(self):
        shutil.rmtree(self._copy, ignore_errors=True)
        shutil.copytree(self._arguments.folder, self._copy, symlinks=True)

    def under_nbharness(self, name, paths, *flags):
        self._fresh_copy()
        return self._run("nbharness", name, paths, flags) if paths else {}

    def twice(self, program, name, paths):
        """The second run finds what the first has left, in the folder and in its home."""
        self._fresh_copy()
        (home := self._work / f"{name}-home").mkdir()
        return [self._run(program, f"{name}-{number}", paths, HOME=str(home)) for number in (1, 2)]

    def _run(self, program, name, paths, flags=(), **variables):
        entries = [{"name": f"n{self.paths.index(path)}", "path": path} for path in paths]
        defaults = {"timeout": self._arguments.timeout, "python": sys.executable}
        write_registry(self._copy, {"defaults": defaults, "notebooks": entries})
        output = self._work / name
        command = [program, "run", "-j", str(self._arguments.jobs), "-o", output, *flags]
        ended = subprocess.run(
            command, cwd=self._copy, env=environment() | variables, capture_output=True, text=True
        )
        if not (output / "results.json").exists():
            # One build may take for a notebook what the other refuses.
            refused = {path: Outcome("refused", []) for path in paths if f'"{path}"' in ended.stderr}
            if not refused:
                raise SystemExit(ended.stdout + ended.stderr)
            rest = [path for path in paths if path not in refused]
            return refused | (self._run(program, name, rest, flags, **variables) if rest else {})
        return {
            self.paths[int(name[1:])]: Outcome(
                result["status"],
                printed(result["notebook"] and output / result["notebook"]),
                result["reason"],
                result["notebook"] and read_footprint((output / result["notebook"]).parent),
                1 + sum("true imports" in (one["requeued"] or "") for one in result["attempts"]),
            )
            for name, result in stored_results(output).items()
        }

    def under_papermill(self, name, paths):
        self._fresh_copy()

        def run(path):
            source, executed = self._copy / path, self._work / name / f"{self.paths.index(path)}.ipynb"
            executed.parent.mkdir(exist_ok=True)
            # The seconds on top are for papermill's own start.
            limit = ["timeout", str(self._arguments.timeout + 5)]
            options = ["--no-progress-bar", "--no-request-save-on-cell-execute", "-k", "python3"]
            ended = subprocess.run(
                [*limit, "papermill", *options, source.name, executed],
                cwd=source.parent,
                env=environment(),
                stdin=subprocess.DEVNULL,
                capture_output=True,
            )
            verdict = {0: "passed", 124: "timeout"}.get(ended.returncode, "failed")
            reason = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            return Outcome(verdict, printed(executed), strip_ansi(reason))

        with ThreadPoolExecutor(self._arguments.jobs) as pool:
            return dict(zip(paths, pool.map(run, paths), strict=True))


def differences(one, other, unstable=()):
    """Lines to show: the verdicts if they differ, or else the start of each cell's difference."""
    if one.verdict != other.verdict:
        return [f"{outcome.verdict}: {outcome.reason[:150]}" for outcome in (one, other)]
    found = []
    for index, (ours, theirs) in enumerate(zip_longest(one.cells, other.cells, fillvalue=[""])):
        if ours != theirs and index not in unstable and one.verdict != "timeout":
            changed = [line for line in list(difflib.unified_diff(ours, theirs, n=0))[2:] if line[0] != "@"]
            found += [f"code cell {index + 1}: {line[:150]}" for line in changed[:4]]
    return found


def against_cold(comparison, with_papermill):
    def under_reference(name, paths):
        if with_papermill:
            return comparison.under_papermill(name, paths)
        return comparison.under_nbharness(name, paths, "--cold-kernels")

    warm = comparison.under_nbharness("warm", comparison.paths)
    cold = reference = comparison.under_nbharness("cold", comparison.paths, "--cold-kernels")
    pairs = {"warm against cold": (warm, cold)}
    if with_papermill:
        reference = under_reference("papermill", comparison.paths)
        pairs["cold against papermill"] = cold, reference
    suspects = [
        path for path in comparison.paths if any(differences(a[path], b[path]) for a, b in pairs.values())
    ]
    again = under_reference("again", suspects)
    counts = Counter()
    for path in suspects:
        both = zip_longest(reference[path].cells, again[path].cells)
        unstable = {index for index, (first, second) in enumerate(both) if first != second}
        for title, (one, other) in pairs.items():
            if lines := differences(one[path], other[path], unstable):
                counts[title] += 1
                print(f"{path}: {title}", *lines[:12], sep="\n    ")
    print(f"{len(comparison.paths)} notebooks, warm: {dict(Counter(one.verdict for one in warm.values()))}")
    print(f"{len(suspects)} differed somewhere. Without the cells that differ between any two runs:")
    for title in pairs:
        print(f"  {title}: {counts[title]} differ")
    show_warm_share(warm.values())
    return counts.total()


def show_warm_share(outcomes):
    """An import counts as warm if a launcher spent most of its time."""
    heavy = [
        (seconds, one.footprint.seconds_ahead.get(module, 0))
        for one in outcomes
        if one.footprint
        for module, seconds in one.footprint.import_seconds.items()
        if seconds >= HEAVY_SECONDS
    ]
    if heavy:
        warm, (seconds, ahead) = (
            sum(2 * ahead > all_ for all_, ahead in heavy),
            map(sum, zip(*heavy, strict=True)),
        )
        print(f"{warm} of {len(heavy)} heavy imports were warm: {warm / len(heavy):.0%}", end=", ")
        print(f"and {ahead / seconds:.0%} of their {seconds:.0f} s")
    print(f"{sum(one.starts > 1 for one in outcomes)} notebooks started again with true imports")


def against_another_build(comparison, program):
    ours = comparison.twice("nbharness", "ours", comparison.paths)  # a pair of files runs as one
    red = [path for path in ours[0] if any(run[path].verdict != "passed" for run in ours)]
    theirs = comparison.twice(program, "theirs", red) if red else [{}, {}]
    newly_red = set()
    for number, (now, before) in enumerate(zip(ours, theirs, strict=True), 1):
        found = [path for path in red if before[path].verdict == "passed" != now[path].verdict]
        for path in found:
            print(f"{path}, run {number}: {now[path].verdict}: {now[path].reason[:300]}")
        counts = dict(Counter(one.verdict for one in now.values()))
        print(f"Run {number} of {len(now)} notebooks: {counts}. {len(found)} pass only under {program}")
        newly_red.update(found)
    return len(newly_red)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--against", type=Path, help="the nbharness program of another build")
    parser.add_argument("--no-papermill", action="store_true")
    parser.add_argument("--timeout", type=int, default=60)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="a new folder for the reports and papermill's notebooks")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        work = (arguments.keep or Path(temporary, "work")).absolute()
        work.mkdir(parents=True)
        comparison = Comparison(arguments, work)
        if arguments.against:
            sys.exit(bool(against_another_build(comparison, arguments.against.absolute())))
        sys.exit(bool(against_cold(comparison, not arguments.no_papermill)))


if __name__ == "__main__":
    main()
