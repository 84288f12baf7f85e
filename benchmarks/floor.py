"""The least that a runner with a process for each notebook could take. It is no runner to use.

    python floor.py AT_ONCE MODULES NOTEBOOK...

It imports every library once, and forks a bare IPython shell for each notebook. It starts no kernel, checks
nothing but exceptions, and saves nothing. MODULES is a file of the modules to import. If there is none yet,
this run is a rehearsal that writes it, so the floor knows even what is imported late.
"""

import contextlib
import importlib
import json
import os
import sys
from pathlib import Path


def run_notebook(path):
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    os.chdir(path.parent)
    sys.path.insert(0, "")
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.enable_gui = lambda gui=None: None
    for cell in json.loads(Path(path.name).read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            is_meant = "raises-exception" in cell["metadata"].get("tags", ())
            if not shell.run_cell("".join(cell["source"]), store_history=True).success and not is_meant:
                return False
    return True


def note_installed_modules(file):
    installed = [name for name, module in list(sys.modules.items()) if _is_installed(module)]
    with open(file, "a") as names:
        names.write("".join(f"{name}\n" for name in installed if not name.startswith("matplotlib_inline")))


def _is_installed(module):
    return "-packages/" in str(getattr(module, "__dict__", {}).get("__file__"))


def main():
    at_once, modules, paths = int(sys.argv[1]), Path(sys.argv[2]).absolute(), sys.argv[3:]
    os.environ["OMP_NUM_THREADS"] = str(max(os.cpu_count() // at_once, 1))
    os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
    is_rehearsal = not modules.exists()
    for name in ["IPython", *([] if is_rehearsal else dict.fromkeys(modules.read_text().split()))]:
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    statuses = []
    for index, path in enumerate(paths):
        if index >= at_once:
            statuses.append(os.wait()[1])
        if not os.fork():
            has_passed = run_notebook(Path(path))
            if is_rehearsal:
                note_installed_modules(modules)
            os._exit(not has_passed)
    statuses += [os.wait()[1] for _ in paths[:at_once]]
    os._exit(any(statuses))


if __name__ == "__main__":
    main()
