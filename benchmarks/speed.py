"""nbharness and its peers on the same work: python -m benchmarks.speed [--repeat N] [ROW...]

Each time is that of the whole command, with no history. Ours includes Ray's start and the report.
"""

import argparse
from statistics import median

from benchmarks import work
from benchmarks.timing import prepare, timed

OURS = "exec nbharness run -j {n}"
PAPERMILL = "papermill --no-progress-bar"
PEERS = {
    "papermill in turn": f'for f in *.ipynb; do {PAPERMILL} "$f" "out/$f" || exit 1; done',
    "papermill under xargs": f"ls *.ipynb | xargs -P {{n}} -I @ {PAPERMILL} @ out/@",
    "nbmake with xdist": "pytest -q -p no:cacheprovider --nbmake -n {n}",
    "nbmake": "pytest -q -p no:cacheprovider --nbmake",
}
PARALLEL = ["papermill under xargs", "nbmake with xdist"]

# Left out: papermill in turn on the waiting suite (8 minutes), and on the long notebook, which it
# rewrites twice per cell.
ROWS = {
    "trivial": ({"": work.trivial(60)}, ["papermill in turn", *PARALLEL]),
    "waiting": ({"": work.waiting()}, PARALLEL),
    "plotting": (
        {"": work.plotting(True), ", no preload": work.plotting(False)},
        ["papermill in turn", *PARALLEL],
    ),
    "short": ({"": work.short()}, ["papermill in turn", "nbmake"]),
    "long": ({"": work.long()}, ["nbmake"]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    prepare()
    for row in arguments.rows or ROWS:
        variants, peers = ROWS[row]
        suite = variants[""]
        contenders = {f"nbharness{suffix}": (variant, OURS) for suffix, variant in variants.items()}
        for peer in [] if arguments.no_peers else peers:
            contenders[peer] = (suite, PEERS[peer])
        times = {name: [] for name in contenders}
        for done in range(arguments.repeat):  # in rounds, so that a drift in the machine's speed hits all
            for name, (variant, command) in contenders.items():
                if done and name == "papermill in turn" and suite.notebooks > 1:
                    continue  # minutes each time, and never the best peer
                times[name].append(
                    timed(variant, command.format(n=suite.at_once), 40 + 2.5 * suite.notebooks)
                )
        if None in (
            seconds for name in contenders if name.startswith("nbharness") for seconds in times[name]
        ):
            raise SystemExit(f"nbharness got a wrong result on: {suite.title}")
        show(suite.title, times)


def show(title, times):
    print(title)
    ours = median(times["nbharness"])
    for name, runs in times.items():
        right = [seconds for seconds in runs if seconds is not None]
        figure = (
            f"{median(right):7.2f} s  {median(right) / ours:5.2f} times ours" if right else "    no result"
        )
        wrong = f"  ({len(runs) - len(right)} of {len(runs)} runs wrong or hung)" if right != runs else ""
        print(f"  {name:24}{figure}{wrong}", flush=True)


if __name__ == "__main__":
    main()
