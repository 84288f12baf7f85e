"""nbharness and its peers on the same work: python -m benchmarks.speed [--repeat N] [CASE...]

Each time is that of the whole command, with no history. Ours includes Ray's start and the report.
"""

import argparse
from dataclasses import dataclass, field
from statistics import median

from benchmarks import work
from benchmarks.timing import prepare, timed

OURS, OURS_IN_TURN, PRELOADED = "nbharness", "nbharness -j 1", "nbharness with preload"
NBMAKE, XDIST, NBDEV = "nbmake in turn", "nbmake with xdist", "nbdev-test"
PAPERMILL, XARGS = "papermill in turn", "papermill under xargs"
COMMANDS = {
    OURS: "exec nbharness run -j {n}",
    OURS_IN_TURN: "exec nbharness run -j 1",
    PRELOADED: "exec nbharness run -j {n}",
    NBMAKE: "pytest -q -p no:cacheprovider --nbmake",
    XDIST: "pytest -q -p no:cacheprovider --nbmake -n {n}",
    NBDEV: "nbdev-test . --n-workers {n}",
    PAPERMILL: 'for f in *.ipynb; do papermill --no-progress-bar "$f" "out/$f" || exit 1; done',
    XARGS: "ls *.ipynb | xargs -P {n} -I @ papermill --no-progress-bar @ out/@",
}


@dataclass
class Case:
    suite: work.Work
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
    "plotting": Case(
        work.plotting(False), [PRELOADED, XDIST, NBDEV], [([XDIST], 1.9)], [XARGS, PAPERMILL], 120
    ),
    "trivial": Case(work.trivial(60), [XDIST, NBDEV], [([XDIST], 4)], [XARGS, PAPERMILL], 200),
    "waiting": Case(work.waiting(), [XDIST], slow_peers=[XARGS], patience=100),
    "short": Case(work.short(), [PAPERMILL, NBMAKE, NBDEV]),
    "long": Case(work.long(), [NBMAKE, NBDEV]),  # papermill rewrites the file twice for each cell
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--all-peers", action="store_true", help="also papermill on the suites")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}; choose from {', '.join(CASES)}")
    prepare()
    for case in map(CASES.get, arguments.cases or CASES):
        names = [OURS, *case.others, *(case.slow_peers if arguments.all_peers else [])]
        times = {name: [] for name in names if name.startswith(OURS) or not arguments.no_peers}
        for _ in range(arguments.repeat):  # in rounds, so that a drift in the machine's speed hits all
            for name, runs in times.items():
                suite = work.plotting(True) if name == PRELOADED else case.suite
                runs.append(timed(suite, COMMANDS[name].format(n=suite.at_once), case.patience))
                if name.startswith(OURS) and runs[-1] is None:
                    raise SystemExit(f"{name} got a wrong result, or hung, on: {suite.title}")
        show(case, times)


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
