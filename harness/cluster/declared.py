"""Compares what a notebook's pods asked for with what its `workload` declared."""

from collections.abc import Mapping, Sequence

from harness.cluster.pods import total
from harness.plan import Workload
from harness.units import counted, format_bytes


def describe(name: str, amount: float) -> str:
    if name == "memory":
        return f"{format_bytes(amount)} of memory"
    nouns = {"cpus": "CPU", "gpus": "GPU"}
    return counted(amount, nouns[name]) if name in nouns else f"{amount:g} {name}"


def excess_warnings(
    workload: Workload, most: Mapping[str, float], peak: Sequence[Mapping[str, float]]
) -> list[str]:
    """`most` is the most of each resource that its pods held together."""
    sizes = {"cpus": workload.cpus, "memory": workload.memory, "gpus": workload.gpus, **workload.resources}
    per_pod = {name: amount for name, amount in sizes.items() if amount is not None}
    if not per_pod:
        return []
    # Devices left out were promised to no one. CPUs and memory left out are only unknown.
    per_pod |= {name: 0 for name in most if name not in per_pod and (name == "gpus" or "/" in name)}
    declared = total([per_pod] * (workload.pods or 1))
    excesses = []
    for name, each in per_pod.items():
        largest = max((pod.get(name, 0) for pod in peak), default=0)
        if most.get(name, 0) > declared[name] + 1e-6:
            excesses.append(
                f"{describe(name, most[name])} in all (declared: {describe(name, declared[name])})"
            )
        elif largest > each + 1e-6:
            excesses.append(f"{describe(name, largest)} for one pod (declared: {describe(name, each)})")
    if not excesses:
        return []
    return [f"its pods asked for {' and '.join(excesses)}. Raise `workload`, so that they are sure to fit"]
