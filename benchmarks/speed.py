"""nbharness and its peers on the same work: python -m benchmarks.speed [--repeat N] [CASE|FOLDER...]

A case is a suite of our own making. A folder has any notebooks, which all have to pass.
Each time is that of the whole command, with no history. Ours includes Ray's start and the report.
"""

import argparse
import shlex
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from benchmarks import work
from benchmarks.timing import prepare, timed

OURS, OURS_IN_TURN, FLOOR = "nbharness", "nbharness -j 1", "the floor"
NBMAKE, XDIST, NBDEV = "nbmake in turn", "nbmake with xdist", "nbdev-test"
PAPERMILL, XARGS = "papermill in turn", "papermill under xargs"
_NBMAKE = "pytest -q -p no:cacheprovider --noconftest -o python_files=none --nbmake"  # only the notebooks
COMMANDS = {
    OURS: "exec nbharness run -j {n}",
    OURS_IN_TURN: "exec nbharness run -j 1",
    FLOOR: "find . -name '*.ipynb' -print0 | sort -z | xargs -0 python {floor} {n} {modules}",
    NBMAKE: _NBMAKE,
    XDIST: _NBMAKE + " -n {n}",
    NBDEV: "nbdev-test . --n-workers {n}",
    PAPERMILL: 'for f in *.ipynb; do papermill --no-progress-bar "$f" "out/$f" || exit 1; done',
    XARGS: "ls *.ipynb | xargs -P {n} -I @ papermill --no-progress-bar @ out/@",
}


@dataclass
class Case:
    suite: work.Work | work.Folder
    others: list
    # Against the best of some contenders, ours is to be at least so many times faster.
    targets: list = field(default_factory=list)
    slow_peers: list = field(default_factory=list)  # never the best, and run only with --all-peers
    patience: float = 60  # seconds, after which a contender is stopped


CASES = {
    "scikit-learn": Case(
        work.learning(),
        [OURS_IN_TURN, NBMAKE, XDIST, NBDEV],
        [([OURS_IN_TURN], 1.4), ([NBMAKE, XDIST], 2)],
    ),
    "heavy": Case(work.one_heavy(), [OURS_IN_TURN], [([OURS_IN_TURN], 1 / 1.15)]),
    "plotting": Case(work.plotting(), [XDIST, NBDEV], [([XDIST], 1.9)], [XARGS, PAPERMILL], 120),
    "trivial": Case(work.trivial(60), [XDIST, NBDEV], [([XDIST], 4.5)], [XARGS, PAPERMILL], 200),
    "waiting": Case(work.waiting(), [XDIST], slow_peers=[XARGS], patience=100),
    "short": Case(work.short(), [PAPERMILL, NBMAKE, NBDEV]),
    "long": Case(work.long(), [NBMAKE, NBDEV]),  # papermill rewrites the file twice for each cell
}


def case_of(word):
    if word in CASES:
        return CASES[word]
    if not Path(word).is_dir():
        raise argparse.ArgumentTypeError(f"{word} is neither a folder nor one of {', '.join(CASES)}")
    return Case(work.Folder(Path(word).resolve()), [FLOOR, XDIST, NBDEV], [([FLOOR], 1 / 1.3)], patience=300)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=case_of, metavar="CASE|FOLDER", help=", ".join(CASES))
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true", help="only nbharness and the floor")
    parser.add_argument("--all-peers", action="store_true", help="also papermill on the suites")
    arguments = parser.parse_args()
    prepare()
    for case in arguments.cases or CASES.values():
        names = [OURS, *case.others, *(case.slow_peers if arguments.all_peers else [])]
        names = [name for name in names if name.startswith((OURS, FLOOR)) or not arguments.no_peers]
        show(case, time_all(case, names, arguments.repeat))


def time_all(case, names, rounds):
    """In rounds, so that a drift in the machine's speed hits all."""
    times = {name: [] for name in names}
    with tempfile.TemporaryDirectory() as folder:
        files = {"floor": Path(__file__).with_name("floor.py"), "modules": Path(folder, "modules")}
        words = {name: shlex.quote(str(path)) for name, path in files.items()}
        commands = {name: COMMANDS[name].format(n=case.suite.at_once, **words) for name in names}
        if FLOOR in commands:
            timed(case.suite, commands[FLOOR], case.patience)  # its rehearsal
        for _ in range(rounds):
            for name, runs in times.items():
                runs.append(timed(case.suite, commands[name], case.patience))
                if name.startswith(OURS) and runs[-1] is None:
                    raise SystemExit(f"{name} got a wrong result, or hung, on: {case.suite.title}")
    return times


def show(case, times):
    print(case.suite.title)
    medians = {}
    for name, runs in times.items():
        right = [seconds for seconds in runs if seconds is not None]
        figure = "    no result"
        if right:
            medians[name] = median(right)
            figure = f"{medians[name]:7.2f} s  {medians[name] / medians[OURS]:5.2f} times ours"
        if wrong := len(runs) - len(right):
            figure += f"  ({wrong} of {len(runs)} runs wrong, or over {case.patience:g} s)"
        print(f"  {name:24}{figure}", flush=True)
    for names, least in case.targets:
        if measured := [medians[name] for name in names if name in medians]:
            ratio = min(measured) / medians[OURS]
            verdict = "met" if ratio >= least else "MISSED"
            print(
                f"  against {' or '.join(names)}: {ratio:.2f}, of at least {least:.2f}: {verdict}", flush=True
            )


if __name__ == "__main__":
    main()
