"""Libraries whose imports read or do something, and notebooks that would notice a launcher's import."""

from dataclasses import dataclass, field

# Whether the launcher's import held, the kernel imported the library itself, or it had to start again.
WARM, OWN, AGAIN = "warm", "own", "again"
NATIVE = """
#include <stdlib.h>
int is_set;
__attribute__((constructor)) static void load(void) { is_set = getenv("NATIVE_SWITCH") != 0; }
"""
FAKE_DRIVER = "int started; int cuInit(int f) { return !(started = 1); } "
FAKE_DRIVER += "int cuDeviceGetCount(int *n) { return started ? 0 : 3; }"
LOADS = "import ctypes, os\nnative = ctypes.CDLL(os.path.dirname(__file__) + '/{}')\n"
SWITCH = LOADS.format("libswitch.so") + "value = ctypes.c_int.in_dll(native, 'is_set').value"
READS = "import os\nvalue = os.environ.get('MODE')"
IGNORES = "import warnings\nwarnings.simplefilter('ignore', FutureWarning)"
COPIES = "import os\nvalue = os.environ.copy().get('mode'.upper())"
SHOW = "import LIB; print(LIB.value)"
HAS_A_MODE = "_mode = 1\ndef set_mode(mode): globals().update(_mode=mode)\ndef make(): return _mode"
MAKES = "import LIB_base\nvalue = LIB_base.make()"


@dataclass
class Case:
    """LIB stands for the name of its library, which is installed."""

    library: str
    cells: list
    start: str = WARM
    entry: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)  # beside the notebook
    base: str = ""  # a second installed module, LIB_base
    status: str = "passed"


CASES = {
    "late": Case("value = 1", ["x = 1", "%time y = 2", "!true", SHOW]),
    "hidden": Case("value = 1", ["import sys; print('LIB' in sys.modules)", SHOW]),
    "not_imported": Case("value = 1", ["LIB.value", "import LIB"], OWN, status="failed"),
    "hidden_submodule": Case(
        "import xml.dom.minidom\nvalue = 1",
        ["import xml; print(hasattr(xml, 'dom'))", SHOW, "xml.dom.minidom.Node"],
    ),
    "prints": Case("import sys\nprint('hello'); print('there', file=sys.stderr)", ["print(1)", "import LIB"]),
    "warns": Case(
        "import warnings\nwarnings.warn('old', DeprecationWarning, 2); warnings.warn('hm')", ["import LIB"]
    ),
    "warning_ignored": Case(
        "import warnings\nwarnings.warn('hm')",
        ["import warnings; warnings.simplefilter('ignore')", "import LIB"],
    ),
    "warning_as_error": Case(
        "import warnings\ntry: warnings.warn('hm'); value = 1\nexcept Warning: value = 2",
        ["import warnings; warnings.simplefilter('error', UserWarning)", SHOW],
        AGAIN,
    ),
    "adds_a_filter": Case(
        "import warnings\nwarnings.filterwarnings('ignore', 'hm')",
        ["import warnings; warnings.warn('hm 1')", "import LIB; warnings.warn('hm 2')"],
    ),
    "logs": Case(
        "import logging\nlogging.getLogger('x').info('hello')",
        ["import logging; logging.basicConfig(level='INFO')", "import LIB"],
        AGAIN,
    ),
    "adds_a_filter_that_python_has": Case(
        "import warnings\nwarnings.simplefilter('ignore', DeprecationWarning)",
        [
            "import warnings; warnings.simplefilter('error')",
            "import LIB; warnings.warn(DeprecationWarning())",
        ],
    ),
    "adds_a_filter_that_another_has": Case(
        IGNORES, ["import LIB, warnings; warnings.warn(FutureWarning('hm'))"], base=IGNORES
    ),
    "filters_for_a_while": Case(
        "import warnings\nwith warnings.catch_warnings():\n    warnings.simplefilter('ignore'); import wave",
        ["import LIB, warnings; warnings.warn('hm')"],
    ),
    "logger_silenced": Case(
        "import logging\nlogging.getLogger('x').warning('hello')",
        ["import logging; logging.getLogger('x').setLevel('ERROR')", "import LIB"],
        AGAIN,
    ),
    "logs_and_sets_a_level": Case(
        "import logging\nlog = logging.getLogger('x'); log.info('hello'); log.setLevel('INFO')",
        ["import logging; print(logging.getLogger('x').level)", "import LIB; LIB.log.level"],
    ),
    "loggers_disabled": Case(
        "import logging\nlog = logging.getLogger('x')",
        [
            "import logging.config; logging.config.dictConfig({'version': 1})",
            "import LIB; LIB.log.error('a')",
        ],
        AGAIN,
    ),
    "handler_captured": Case(
        "import logging\nlog = logging.getLogger('x'); log.addHandler(logging.StreamHandler())",
        ["%%capture\nimport LIB", "LIB.log.error('a')"],
    ),
    "sets_up_logging": Case(
        "import logging\nlogging.basicConfig(level='INFO', format='> %(message)s')",
        ["import logging; logging.getLogger('x').info('a')", "import LIB; logging.info('b')"],
    ),
    "keeps_the_stream": Case(
        "import sys\nstream, write = sys.stderr, sys.stdout.write",
        ["import sys, LIB; print(LIB.stream is sys.stderr, file=LIB.stream); LIB.write('kept')"],
    ),
    "asks_ipython": Case(
        "value = type(get_ipython()).__name__, 'IPKernelApp' in get_ipython().config", [SHOW]
    ),
    "asks_for_its_program": Case("import sys\nvalue = sys.argv[0]", [SHOW]),
    "asks_for_the_loop": Case(
        "import asyncio\ntry: value = bool(asyncio.get_running_loop())\nexcept RuntimeError: value = 0",
        [SHOW],
        OWN,
    ),
    "opens_a_comm": Case("import comm\nvalue = bool(comm.create_comm().kernel)", [SHOW], OWN),
    "adds_a_magic": Case(
        "get_ipython().register_magic_function(print, magic_name='hi')",
        ["%hi", "import LIB"],
        OWN,
        status="failed",
    ),
    "displays": Case("display('hello')", ["import LIB"], OWN),
    "variable_in_a_cell": Case(
        READS, ["open('count', 'a').write('x')", "%env MODE=a", SHOW, "!cat count"], AGAIN
    ),
    "variable_afterwards": Case(READS, ["import LIB", "%env MODE=a", SHOW]),
    "other_variable": Case(READS, ["%env OTHER=a", SHOW]),
    "variable_in_env": Case(READS, [SHOW], entry={"env": {"MODE": "b"}}),
    "variable_at_start": Case("import time\nvalue = time.tzname", [SHOW], entry={"env": {"TZ": "EST5"}}),
    "variable_of_the_attempt": Case("import os\nvalue = os.environ.get('NBHARNESS_NAME')", [SHOW], OWN),
    "prefix": Case(
        "import os\nvalue = [one for one in os.environ if one.startswith('OPT_')]",
        ["%env OPT_X=1", SHOW],
        AGAIN,
    ),
    "prefix_in_a_name": Case(
        "import os\ndef get(name):\n    start = name.upper()\n"
        "    return [one for one, _ in os.environ.items() if one.startswith(start)]\nvalue = get('opt')",
        ["%env OPT_X=1", SHOW],
        AGAIN,
    ),
    "copies_variables": Case(COPIES, ["%env MODE=a", SHOW], AGAIN),
    "copies_the_same_variables": Case(COPIES, [SHOW]),
    "sets_a_variable": Case(
        "import os\nos.environ['MADE'] = '1'", ["!echo ${MADE:-unset}", "import LIB", "!echo $MADE"]
    ),
    "native_variable": Case(SWITCH, ["%env NATIVE_SWITCH=1", SHOW], AGAIN),
    "native_other_variable": Case(SWITCH.replace("libswitch", "libswitch2"), ["%env SWITCH=1", SHOW]),
    "shadowed": Case("value = 1", [SHOW], OWN, files={"LIB.py": "value = 2"}),
    "shadowed_later": Case(
        "value = 1",
        ["!mkdir x && echo 'value = 2' > x/LIB.py", "import sys; sys.path.insert(0, 'x')", SHOW],
        AGAIN,
    ),
    "optional_module": Case(
        "try: from LIB_extra import value\nexcept ImportError: value = 0",
        [SHOW],
        AGAIN,
        files={"LIB_extra.py": "value = 3"},
    ),
    "mocked": Case(
        "from fractions import Fraction as value",
        ["import sys, types; sys.modules['fractions'] = types.SimpleNamespace(Fraction=4)", SHOW],
        AGAIN,
    ),
    "stub_for_a_missing_module": Case(
        "try: from LIB_extra import value\nexcept ImportError: value = 0",
        ["import sys, types; sys.modules['LIB_extra'] = types.SimpleNamespace(value=4)", SHOW],
        AGAIN,
    ),
    "name_set_first": Case(
        "from LIB_base import value",
        ["import LIB_base as b; vars(b)['value'] = 5", SHOW],
        AGAIN,
        base="value = 1",
    ),
    "attribute_set_first": Case(
        "import LIB_base\nvalue = LIB_base.n",
        ["import LIB_base as b; vars(b)['n'] = 5", SHOW],
        AGAIN,
        base="n = 1",
    ),
    "other_name_set_first": Case(
        "from LIB_base import value", ["import LIB_base as b; vars(b)['n'] = 5", SHOW], base="value = n = 1"
    ),
    "setting_made_first": Case(MAKES, ["import LIB_base as b", "b.set_mode(2)", SHOW], OWN, base=HAS_A_MODE),
    "setting_made_by_a_helper": Case(
        MAKES,
        ["import helper", SHOW],
        OWN,
        files={"helper.py": "from LIB_base import set_mode as mode\nmode(2)"},
        base=HAS_A_MODE,
    ),
    "setting_made_afterwards": Case(
        MAKES, ["import LIB_base, LIB; LIB_base.set_mode(2)", SHOW], base=HAS_A_MODE
    ),
    "setting_of_an_unused_library": Case(
        "value = 1", ["import LIB_base; LIB_base.set_mode(2)", SHOW], base=HAS_A_MODE
    ),
    "lazy_part": Case(
        f"import os\n__path__ = [os.path.dirname(__file__)]\n{HAS_A_MODE}\n"
        "def work():\n    import LIB.LIB_base as part\n    return part.value",
        ["import LIB; LIB.set_mode(2)", "LIB.work()"],
        entry={"preload": ["lib_lazy_part.lib_lazy_part_base"]},
        base="from . import make\nvalue = make()",
    ),
    "attribute_assigned_first": Case(
        "import LIB_base\nvalue = LIB_base.n", ["import LIB_base; LIB_base.n = 5", SHOW], OWN, base="n = 1"
    ),
    "replaces_numpys_generator": Case(
        "import numpy.random as r\nr.set_bit_generator(r.PCG64(1))\nvalue = r.random()", [SHOW], OWN
    ),
    "option_set_to_its_default": Case(
        "from LIB_base import options\noptions['rows'] = 60",
        ["import LIB_base; LIB_base.options['rows'] = 5", "import LIB; LIB_base.options"],
        OWN,
        base="options = {'rows': 60}",
    ),
    "native_setting": Case(
        "import numpy\ntry: value = numpy.float64(1) / 0\nexcept FloatingPointError: value = 'raised'",
        ["import numpy as np; np.seterr(all='raise')", SHOW],
        OWN,
    ),
    "reloaded": Case(
        "from LIB_base import *",
        ["import LIB_base, importlib; importlib.reload(LIB_base)", "import LIB; LIB.table is LIB_base.table"],
        AGAIN,
        base="table = {}",
    ),
    "purged": Case(
        "import LIB_base as base",
        ["import LIB_base, sys; del sys.modules['LIB_base']", "import LIB; LIB.base is LIB_base"],
        AGAIN,
        base="table = {}",
    ),
    "adds_to_lists": Case(
        "import LIB_base as base\nbase.extra = 1; base.__all__ += ['extra']; base.plugins.append(2)",
        [
            "from LIB_base import *; print(plugins)",
            "import LIB; from LIB_base import *; print(plugins, extra)",
        ],
        base="plugins = [1]\n__all__ = ['plugins']",
    ),
    "sets_a_nested_option": Case(
        "import LIB_base\nLIB_base._options['display']['rows'] = 4",
        ["from LIB_base import _options; print(_options)", "import LIB; _options"],
        base="_options = {'display': {'rows': 60}}",
    ),
    "its_dependency_comes_first": Case(
        "import LIB_base, yaml\nLIB_base.table['rocket'] = 1",
        ["import LIB_base, yaml; print(LIB_base.table)", "import LIB; LIB_base.table"],
        base="table = {}",
    ),
    "sets_numpys_errors": Case(
        "import numpy\nnumpy.seterr(all='raise')", ["import numpy; numpy.geterr()", "import LIB"], OWN
    ),
    "makes_a_database": Case(
        "import sqlite3\nsqlite3.connect('x.db').close()", ["import LIB, os; os.path.exists('x.db')"], OWN
    ),
    "writes_natively": Case("import io\nio.FileIO('made', 'w').close()", ["import LIB", "!ls made"], OWN),
    "settings_file": Case("import os\nvalue = os.path.exists('rc')", [SHOW], OWN, files={"rc": ""}),
    "settings_file_later": Case("import os\nvalue = os.path.exists('rc')", ["!touch rc", SHOW], AGAIN),
    "working_folder": Case("import os\nvalue = os.path.basename(os.getcwd())", [SHOW], OWN),
    "writes": Case("open('log', 'a').write('x')", ["import LIB", "!cat log"], OWN),
    "patches": Case(
        "import shlex\nshlex.join = lambda words: 'patched'; shlex.extra = 1",
        [
            "import shlex; show = lambda: print(shlex.join('ab'), hasattr(shlex, 'extra'))",
            "show(); import LIB; show()",
        ],
    ),
    "patched_twice": Case(
        "import shlex\nshlex.join = len", ["import shlex; shlex.join = 1", "import LIB"], AGAIN
    ),
    "draws": Case(
        "import random\nrandom.random()", ["import random; random.seed(1)", "import LIB; random.random()"]
    ),
    "draws_from_numpy": Case(
        "import numpy\nnumpy.random.rand(700)",
        ["import numpy; numpy.random.seed(1)", "import LIB; numpy.random.rand()"],
    ),
    "seeds": Case("import random\nrandom.seed(3)", ["import random, LIB; random.random()"], OWN),
    "at_exit": Case(
        "import atexit\natexit.register(int)",
        ["import atexit; before = atexit._ncallbacks()", "import LIB; atexit._ncallbacks() - before"],
    ),
    "thread": Case(
        "import threading\nthread = threading.Timer(99, int); thread.daemon = True; thread.start()",
        ["import LIB; LIB.thread.is_alive()"],
        OWN,
    ),
    "pipe": Case("import os\nvalue = len(os.pipe())", [SHOW], OWN),
    "crashes_a_launcher": Case(
        "import os\nvalue = 1\nif not get_ipython().user_ns.get('ready'): os.abort()",
        ["ready = 1", SHOW],
        OWN,
    ),
    "crashes_in_a_fork": Case(
        "import os, posix\nborn = posix.getpid()\ndef work(): born == posix.getpid() or os.abort()",
        ["import LIB; LIB.work()"],
        AGAIN,
    ),
    "crashes_after_its_time": Case(
        "import os, time\ndef work():\n    try: time.sleep(60)\n    finally: os.abort()",
        ["import LIB; LIB.work()"],
        OWN,  # it never gets to tell
        entry={"cell_timeout": 1},
        status="timeout",
    ),
    "raises": Case("raise ValueError('broken')", ["import LIB"], OWN, status="failed"),
    "starts_cuda": Case(LOADS.format("libcuda.so.1") + "value = native.cuInit(0)", [SHOW], OWN),
    "only_loads_cuda": Case(LOADS.format("libcuda.so.1") + "value = 0", [SHOW], entry={"gpus": 1}),
    "install_never_run": Case(
        "import sys\npython = sys.executable",
        [
            "if False:\n    !pip install nonesuch",
            "import LIB, sys, sysconfig",
            "LIB.python == sys.executable, 'layer' in sys.prefix, sysconfig.get_path('purelib') in sys.path",
        ],
    ),
}
