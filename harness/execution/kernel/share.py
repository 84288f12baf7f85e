"""The variables that tell a kernel's libraries how much of the machine is theirs."""

from collections.abc import Mapping

from harness.execution.kernel.standalone import gpu_memory, thread_pools
from harness.model.plan import Notebook

# JAX's fraction is of the whole card, and each process's CUDA context comes on top of it.
GPU_HEADROOM = 0.9


def share_variables(notebook: Notebook, threads: int | None, env: Mapping[str, str]) -> dict[str, str]:
    """Those to add to the environment. One that the user has set is not among them."""
    variables = {}
    # With the whole machine the libraries know best: some take a thread for each core, not each CPU.
    if threads and (threads != thread_pools.visible_cpus() or notebook.cpus):
        variables = {name: str(threads) for name in thread_pools.VARIABLES if name not in env}
    if 0 < notebook.gpus < 1 and not (gpu_memory.FRACTION in env or gpu_memory.EARLIER_NAME in env):
        variables[gpu_memory.FRACTION] = f"{notebook.gpus * GPU_HEADROOM:.3g}"
    return variables


def users_threads(env: Mapping[str, str]) -> int | None:
    stated = env.get(thread_pools.OPENMP, "")
    return int(stated) if stated.isdecimal() else None
