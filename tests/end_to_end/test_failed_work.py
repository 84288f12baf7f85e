"""One run of notebooks whose work fails, or only seems to, where no cell raises."""

import os
import subprocess
import sys

import pytest

from tests.end_to_end.notebook_cases import LATER, NOT_LATER, Case, Suite, failed
from tests.in_pods import on_host_only, placing_kernels
from tests.support import NBHARNESS, code, markdown, nbharness, stored_results, unshared, write_notebook

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("failed-work")]

TRAIN = "%%writefile train.py\nprint('epoch 1')\nraise ValueError('bad shape')"
CRASHED = "cell 2: .*train.py.* exit status 1: ValueError: bad shape. If that is meant"
BASH = {"entry": {"env": {"SHELL": "/bin/bash"}}}
POOLS = "import multiprocessing as m, os, sys\nfrom concurrent.futures import *\ndef f(x=0): return 1 / x"
TESTS = "import unittest\nclass T(unittest.TestCase):\n    def test_sum(self): self.assertEqual(1, 2)"
PYTEST = "%%writefile test_it.py\ndef test_sum(): assert 1 == 2"
INSTALL = "old = 1\n!pip install -q pip"
HELPER = "%%writefile util.py\nimport os\ndef go(): os.system('python train.py')"
AWAIT_QUIETLY = "os.waitid(os.P_PID, p.pid, os.WEXITED | os.WNOWAIT)"
SEEN_LATE = """
    from multiprocessing.popen_fork import Popen
    poll, seen = Popen.poll, set()
    def poll_late(self, *flags):
        status = poll(self, *flags)
        return status if status is None or self in seen else seen.add(self)
    Popen.poll = poll_late
"""
IN_A_NEW_KERNEL = "print('old' in dir(), 'later' + ' cell')"


def crash(cell, **more):
    return failed([TRAIN, cell, LATER], CRASHED, **NOT_LATER, **more)


COMMANDS = {
    "crash": crash("x = 1\n!python train.py", line=2),
    "crash-before-a-pipe": crash("!python train.py 2>&1 | tee log", **BASH),
    "crash-before-an-echo": crash("!python train.py; echo done"),
    "crash-in-a-shell-loop": crash("!for i in 1; do python train.py; done; echo done", **BASH),
    "crash-captured": crash("out = !python train.py"),
    "crash-under-sx": crash("%sx python train.py"),
    "crash-under-capture": crash("%%capture\n!python train.py"),
    "crash-under-time": crash("%%time\n!python train.py"),
    "crash-early-in-bash": crash("%%bash\n# it's first\npython train.py\necho done"),
    "crash-under-os-system": crash("import os\nos.system('python train.py')"),
    "crash-under-call": crash("import subprocess\nstatus = subprocess.call(['python', 'train.py'])"),
    "crash-under-run": crash(
        "import subprocess\nr = subprocess.run('python train.py', shell=True, stderr=-1)"
    ),
    "crash-in-a-loop-of-sh": crash("!for f in train.py /dev/null; do python $f | tee log; done"),
    "crash-in-a-traced-script": crash("%%bash\nset -x\npython train.py\necho done"),
    "crash-under-popen": crash(
        "from subprocess import *\nwith Popen(['python', 'train.py'], stdout=-1) as p: print(*p.stdout)"
    ),
    "crash-under-asyncio": crash(
        "import asyncio\np = await asyncio.create_subprocess_exec('python', 'train.py')\nawait p.wait()"
    ),
    "crash-in-the-background": failed(
        [TRAIN, "import os, subprocess; p = subprocess.Popen(['python', 'train.py'])", AWAIT_QUIETLY],
        "cell 2: .*train.py.* exit status 1: ValueError: bad shape",
    ),
    "crash-in-a-helper": failed(
        [
            TRAIN,
            HELPER,
            "import util; util.go()",
        ],
        "cell 3: .*ValueError: bad shape",
    ),
    "crash-beside-one-that-is-checked": crash(
        "from subprocess import run\na = run('true'); a.returncode\nr = run(['python', 'train.py']); r.stdout"
    ),
    "killed-under-run": failed(["import subprocess; subprocess.run(['sh', '-c', 'kill -9 $$'])"], "SIGKILL"),
    "crash-whose-status-is-read-later": Case(
        [
            TRAIN,
            "from subprocess import *\np = Popen(['python', 'train.py']); p.wait(); assert p.returncode",
            "p = Popen(['python', 'train.py']); p.communicate(); assert p.returncode",
            "with Popen(['python', 'train.py']) as p: pass\nassert p.returncode",
            HELPER.replace("): ", "): return "),
            "import util; util.go()",
        ]
    ),
    "process-that-is-stopped": Case(
        [
            "from subprocess import *",
            "p = Popen('trap \"exit 1\" TERM; echo; sleep 9 & wait', shell=True, stdout=-1)",
            "p.stdout.readline(); p.terminate(); p.wait()",
            "try: run(['sleep', '9'], timeout=0.1)\nexcept TimeoutExpired: pass",
            "server = Popen(['sleep', '99'])",
        ]
    ),
    "crash-and-its-sequel": crash("!python train.py\nopen('model.pt')"),
    "line-as-written": failed(
        ["token = 'hunter' + '2'", "!false login --token $token {token}"],
        r"^cell 2: `false login --token \$token \{token\}` ended",
        lacks=("hunter2",),
    ),
    "crash-that-is-handled": Case(
        [
            TRAIN,
            "!python train.py || true\n!false && echo a || echo b\n!yes | head -1",
            "import os, subprocess\nif os.system('python train.py'): pass",
            "rc = subprocess.call(['python', 'train.py']); print(rc)",
            "assert subprocess.run(['python', 'train.py']).returncode",
            "try: subprocess.check_call(['python', 'train.py'])\nexcept Exception: pass",
            "server = subprocess.Popen(['sleep', '9']); server.terminate(); server.wait()",
            "%%bash --no-raise-error\npython train.py",
            "%%bash\npython train.py\necho $?",
            "%%bash\nrm old\nif ! python train.py; then echo no; fi",
            "for _ in 'ab':\n    !python -c 'import again'\n    !touch again.py",
            code("!python train.py", "raises-exception"),
        ]
    ),
    "crash-that-is-read": Case([TRAIN, "!python train.py\nassert _exit_code == 1"]),
    "crash-after-one-that-is-read": failed(
        [TRAIN, "!true\nassert not _exit_code", "!python train.py"], "cell 3: .*bad shape"
    ),
    "crash-that-warns": Case(
        [TRAIN, "!python train.py"], warning="train.py` ended", entry={"shell_errors": "warn"}
    ),
    "crash-that-is-expected": Case(
        [TRAIN, "!python train.py"],
        entry={"cells": [{"contains": "!python", "raises": "CalledProcessError"}]},
    ),
    "only-looks": Case(
        ["!nvidia-smi-of-none --version", "!ls nofile 2>&1 | wc -l || true"], warning="--version"
    ),
    "made-before": Case(
        ["!git init -q a; git clone -q a b", "!git clone a b"], warning="git clone a b` ended"
    ),
    "shell-state-is-kept": Case(
        ["!mkdir d && cd d && x=ha; echo $x$x $(basename $PWD) # it's; fine", "!echo a \\\n  b | tr ab xy"],
        shows=("haha d", "x y"),
    ),
}

BACKGROUND = {
    "thread": failed(
        [
            "import threading, time",
            "threading.Thread(None, lambda: time.sleep(0.5) or 1 / 0, 'w').start()",
            "1",
        ],
        'cell 2: the thread "w" raised ZeroDivisionError: division by zero',
    ),
    "thread-as-under-ipython-7": failed(
        [
            "import threading\nt = threading.Thread(None, lambda: 1 / 0, 'w')",
            "get_ipython().compile._filename_map.clear(); t.start(); t.join()",
        ],
        '"w" raised ZeroDivisionError',
    ),
    "thread-that-may-raise": Case(
        [
            code("from threading import *; t = Timer(0.3, lambda: 1 / 0); t.start()", "raises-exception"),
            "t.join()",
        ]
    ),
    "thread-of-a-library": Case(
        ["import json, threading; t = threading.Thread(None, json.loads, 'w', ['{']); t.start(); t.join()"],
        warning='the thread "w" raised json.decoder.JSONDecodeError',
    ),
    "fork": failed(
        [POOLS, "p = m.get_context('fork').Process(None, f, 'w')\np.start(); p.join()"], '"w" raised Zero'
    ),
    "fork-that-exits": failed(
        [POOLS, "p = m.get_context('fork').Process(target=lambda: sys.exit(3)); p.start(); p.join()"],
        "SystemExit: 3",
    ),
    "fork-that-dies": failed(
        [POOLS, "p = m.get_context('fork').Process(target=os.abort); p.start(); p.join()"], r"died \(SIGABRT"
    ),
    "fork-that-is-checked": Case([POOLS, "p = m.Process(target=f); p.start(); p.join(); assert p.exitcode"]),
    "spawn": failed(
        [POOLS, "p = m.get_context('spawn').Process(target=f); p.start(); p.join()"],
        "AttributeError.*a module",
    ),
    "spawned-pool": failed(
        [POOLS, "m.get_context('spawn').Pool(1).map(f, [1])"],
        "cell 2: a worker of its multiprocessing pool died .*AttributeError.*'f'.*a module",
    ),
    "pool-that-loses-a-worker": failed([POOLS, "m.Pool(1).map(os._exit, [7])"], "died .exit status 7"),
    "pool-whose-worker-exits-between-two-looks": failed(
        [POOLS, SEEN_LATE, "m.get_context('fork').Pool(1).map(os._exit, [7])"],
        "died .exit status 7",
        entry={"cell_timeout": 30},
    ),
    "pool-result-unasked": failed(
        [POOLS, "p = m.get_context('fork').Pool(1); p.apply_async(f); p.close(); p.join()"],
        "asked for raised Zero",
    ),
    "kept-task": failed(
        ["import asyncio\nasync def f(): raise KeyError('k')\ntask = asyncio.create_task(f())", "1"],
        "cell 1: a task that nobody awaited raised KeyError: 'k'",
    ),
    "dropped-task": failed(
        ["import asyncio, gc\nasync def f(): 1 / 0\nasyncio.ensure_future(f());", "gc.collect()"],
        "nobody awaited raised ZeroDiv",
    ),
    "future": failed(
        [POOLS, "with ThreadPoolExecutor() as p: p.submit(f)", "1"], "cell 2: a future .* raised Zero"
    ),
    "future-in-a-process": failed(
        [POOLS, "with ProcessPoolExecutor(1, m.get_context('fork')) as p: p.map(f, [0])"],
        "asked for raised Zero",
    ),
    "first-error-of-a-map-is-caught": Case(
        [POOLS, "with ThreadPoolExecutor() as p: r = p.map(f, [0, 0])\ntry: list(r)\nexcept Exception: pass"],
        warning="asked for raised Zero",
    ),
    "pool-errors-that-are-seen": Case(
        [
            POOLS,
            "p = m.get_context('fork').Pool(1); p.apply_async(f, error_callback=print).wait()",
            "try: p.map(f, [0, 0, 0])\nexcept ZeroDivisionError: p.terminate()",
        ]
    ),
}

RUNNERS = {
    "unittest": failed(
        [TESTS, "unittest.main(argv=[''], exit=False)"],
        "cell 2: unittest failed T.test_sum: AssertionError: 1 != 2",
    ),
    "unittest-that-is-checked": Case(
        [TESTS, "assert not unittest.main(argv=[''], exit=False).result.wasSuccessful()"]
    ),
    "unittest-that-passes": Case([TESTS.replace("2", "1"), "unittest.main(argv=[''], exit=False)"]),
    "doctest": failed(
        ["def f():\n    '>>> f()\\n2'\n    return 1", "import doctest; doctest.testmod()"],
        "doctest failed f: expected 2, got 1",
    ),
    "pytest": failed(
        [PYTEST, "import pytest; pytest.main(['-q'])"], "pytest failed test_it.py::test_sum: assert 1 == 2"
    ),
    "pytest-that-is-checked": Case([PYTEST, "import pytest; assert pytest.main(['-q']) == 1"]),
    "pytest-as-a-command": failed([PYTEST, "!pytest -q"], "FAILED test_it.py::test_sum"),
}

OTHERS = {
    "exit-after-an-install": Case([INSTALL, "exit()", IN_A_NEW_KERNEL], shows=("False later cell",)),
    "exit-in-the-cell-of-an-install": failed([f"{INSTALL}\nif old: quit()", "1 / 0"], "cell 2: ZeroDiv"),
    "exit-long-after-an-install": Case([INSTALL, "x = 1", "if x: exit()", "1 / 0"], warning="later cells"),
    "exit-with-text": failed(["import sys; sys.exit('0')"], "cell 1: SystemExit: 0"),
    "all-skipped": Case([code("1", "skip-execution"), ""], "skipped", "every code cell .* skip-execution"),
    "only-prose": Case([markdown("Text")], "skipped", "it has no code"),
    "fail-at-end": failed(
        [code("1 / 0", "raises-exception"), LATER],
        "cell 1: ZeroDiv",
        shows=("later cell",),
        entry={"cells": [{"tag": "raises-exception", "fail_at_end": True}]},
    ),
    "setup-of-two-lines": failed(["1"], "exit status 4", entry={"setup": ["sh -c 'exit 4'\ntouch second"]}),
    "setup-with-a-pipe": failed(["1"], "exit status 4", entry={"setup": ["sh -c 'exit 4' | tee log"]}),
    "setup-with-a-chain": failed(["1"], "exit status", entry={"setup": ["cd nowhere && touch a\ntrue"]}),
    "stated-gpus": Case(
        ["import os; print(os.environ['CUDA_VISIBLE_DEVICES'])"],
        shows=("5,6",),
        entry={"env": {"CUDA_VISIBLE_DEVICES": "5,6"}},
    ),
    "session": Case(["print(__session__)"], shows=("/session/nb.ipynb",)),
    "figure": Case(["import matplotlib.pyplot as plt; plt.plot([1]);"], shows=("image/png",)),
    "figure-turned-off": Case(
        ["import matplotlib.pyplot as plt; plt.plot([1]);"],
        lacks=("image/png",),
        entry={"env": {"MPLBACKEND": "Agg"}},
    ),
    "printf": Case(
        ["import ctypes; ctypes.CDLL(None).printf(b'from %c', 67);", "print(' and Python')"],
        shows=("from C and",),
    ),
    "pager": Case(["len?", "%prun sum([1])"], shows=("number of items", "function calls")),
    "pdb-on": failed(["%pdb on", "1 / 0"], "cell 2: ZeroDivisionError"),
}
CASES = COMMANDS | BACKGROUND | RUNNERS | OTHERS


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    env = {"MPLBACKEND": "Agg", "PYTHONUNBUFFERED": "", "SHELL": "/bin/sh"}
    return Suite.run(tmp_path_factory.mktemp("work"), CASES, env=env)


@pytest.mark.parametrize("name", CASES)
def test_notebook_gets_its_right_result(suite, name):
    suite.check(name, CASES[name])


def test_what_c_prints_is_in_its_own_cell(suite):
    cells = suite.executed(suite.results["printf"]["notebook"])["cells"]
    assert [cell["outputs"][0]["text"] for cell in cells] == ["from C", " and Python\n"]


def test_no_file_of_the_report_has_the_expanded_line(suite):
    files = [path for path in (suite.folder / "reports").rglob("*") if path.is_file()]
    assert [path for path in files if b"hunter2" in path.read_bytes()] == []


def test_prose_is_not_red_in_ci_and_holds_up_no_dependant(tmp_path):
    for name, cell in {"intro": markdown("a"), "needed": markdown("b"), "work": "1"}.items():
        write_notebook(tmp_path / f"{name}.ipynb", cell)
    (tmp_path / "notebooks.yaml").write_text("notebooks: [., {path: work.ipynb, depends_on: needed}]")
    assert nbharness(tmp_path, "run", "-j", 1, *placing_kernels(tmp_path), env={"CI": "true"}).returncode == 0
    statuses = {name: one["status"] for name, one in stored_results(tmp_path / "reports").items()}
    assert statuses == {"intro": "skipped", "needed": "passed", "work": "passed"}


@on_host_only("--python does not apply to a pod")
def test_a_conda_environment_is_activated(tmp_path):
    prefix = tmp_path / "env"
    for name, text in {
        "conda-meta/state": '{"env_vars": {"STATED": "a"}}',
        "etc/conda/activate.d/gdal.sh": 'echo noise; export GDAL_DATA="$CONDA_PREFIX/share"',
        "bin/python": f'#!/bin/sh\nexec {sys.executable} "$@"',
        "bin/gdalinfo": "#!/bin/sh\n",
    }.items():
        (prefix / name).parent.mkdir(parents=True, exist_ok=True)
        (prefix / name).write_text(text)
        (prefix / name).chmod(0o755)
    check = f"import os; assert (os.environ['STATED'], os.environ['GDAL_DATA']) == ('a', '{prefix}/share')"
    write_notebook(tmp_path / "a.ipynb", check, "!gdalinfo a.tif")
    done = nbharness(tmp_path, "run", "a.ipynb", "--python", prefix)
    assert done.returncode == 0, done.stdout


@on_host_only("it changes the user on this machine")
def test_a_user_with_no_home_and_no_name_can_run_notebooks(tmp_path):
    for name in "ab":
        write_notebook(tmp_path / f"{name}.ipynb", "import matplotlib.pyplot", "!true")
    command = [
        "unshare",
        "--map-user=54321",
        "env",
        "-i",
        f"PATH={os.environ['PATH']}",
        *NBHARNESS,
        "run",
        ".",
    ]
    done = subprocess.run(
        unshared(["--mount"], "true", *command), cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"a.ipynb", "b.ipynb", "reports", ".nbharness"}


def test_a_service_that_keeps_crashing_is_its_notebooks_error(tmp_path):
    write_notebook(tmp_path / "a.ipynb", "import time; time.sleep(60)")
    (tmp_path / "notebooks.yaml").write_text(
        "services: {feed: 'sleep 0.7; echo no source; exit 2'}\nnotebooks: [{path: a.ipynb, services: feed}]"
    )
    assert nbharness(tmp_path, "run", *placing_kernels(tmp_path)).returncode == 3
    reason = stored_results(tmp_path / "reports")["a"]["reason"]
    assert 'the service "feed" crashed 3 times: it ended with exit status 2\nno source' in reason
