"""--shard: the same split on any machine, as it depends only on the selection and on --durations."""

import heapq
import json
import math
import statistics
from collections.abc import Mapping
from pathlib import Path

from harness.notebook_file import decode_text
from harness.registry.dependencies import dependants_of, reachable
from harness.registry.mistakes import Mistakes
from harness.registry.runs import Run

_LEAST_SECONDS = 0.001  # so that notebooks which take no time are spread too


def read_durations(path: Path, mistakes: Mistakes) -> dict[str, float]:
    """A file that can't be read is a mistake: one machine going on without it would split differently."""
    durations: dict[str, float] = {}
    try:
        for notebook in json.loads(decode_text(path.read_bytes()))["notebooks"]:
            name, seconds = str(notebook["name"]), float(notebook.get("duration") or 0)
            if 0 < seconds < math.inf:  # a merged file has a name once per label
                durations[name] = max(seconds, durations.get(name, 0))
    except OSError as error:
        mistakes.add(None, f"--durations: {path}: {error.strerror}. Name the results.json of an earlier run")
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        mistakes.add(None, f"--durations: {path} is not the results.json of a run. Name one that is")
    return durations


def take_shard(runs: list[Run], shard: tuple[int, int], durations: Mapping[str, float]) -> set[Run]:
    """The longest group goes to the emptiest shard. `runs` includes all that they depend on."""
    known = [durations[run.name] for run in runs if run.name in durations]
    typical = statistics.median(known) if known else 1.0

    def seconds(run: Run) -> float:
        return _LEAST_SECONDS if run.target.settings.get("skip") else durations.get(run.name, typical)

    groups = [(math.fsum(map(seconds, group)), group) for group in _connected_groups(runs)]
    groups.sort(key=lambda weighed: (-weighed[0], min(run.name for run in weighed[1])))
    wanted, count = shard
    loads = [(0.0, number) for number in range(1, min(count, len(groups)) + 1)]
    taken: set[Run] = set()
    for weight, group in groups:
        load, number = loads[0]
        heapq.heapreplace(loads, (load + weight, number))
        if number == wanted:
            taken |= group
    return taken


def _connected_groups(runs: list[Run]) -> list[set[Run]]:
    dependants = dependants_of(runs)
    neighbours = {run: (*run.depends_on, *dependants.get(run, ())) for run in runs}
    groups: list[set[Run]] = []
    grouped: set[Run] = set()
    for run in runs:
        if run not in grouped:
            groups.append(reachable([run], neighbours))
            grouped |= groups[-1]
    return groups
