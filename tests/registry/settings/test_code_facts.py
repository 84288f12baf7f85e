import re

import pytest

from tests.registry.project import parameters
from tests.registry.test_commands import invoke
from tests.support import code, markdown


@pytest.mark.parametrize(
    ("cells", "modules"),
    [
        (
            ['"""Doc."""\n# a\nimport a.b, c', markdown("x"), "%matplotlib inline\nfrom d.e import f"],
            "a.b c matplotlib.pyplot d.e d.e.f",
        ),
        (["from __future__ import annotations\nimport os, a\nx = 1\n%env X=1", "import b"], "a b"),
        (["!pip install a", "try: import a\nexcept ImportError: import b"], "a"),
        (["%%bash\nimport a"], ""),
        (["if x:\n  import a\ndef f():\n  import b"], ""),
        ([code("import a", "skip-execution"), code("import b", "slow"), "import old"], "new"),
    ],
)
def test_imports_are_those_that_depend_on_no_condition(project, cells, modules):
    project.notebook("a", *cells)
    registry = "{defaults: {cells: [{tag: slow, skip: true}, {replace: old, with: new}]}, notebooks: a.ipynb}"
    assert project.planned(registry)["a"].imports == tuple(modules.split())


def test_a_module_of_its_own_stands_for_what_it_imports(project):
    project.notebook("a", "import helper\nfrom own.part import thing")
    files = {"helper": "import helper, a", "own/__init__": "from . import other", "own/other": "import b"}
    (project.root / "own").mkdir()
    for name, text in {**files, "own/part": "from c import d"}.items():
        (project.root / f"{name}.py").write_text(text)
    assert set(project.planned("notebooks: a.ipynb")["a"].imports) == {"a", "b", "c", "c.d"}


@pytest.mark.parametrize(
    ("cells", "settings"),
    [
        (["import a as x", "x.set_default_dtype(1)", "import b"], {"a": 1}),
        (["import a\nimport b.c as p\np.rcParams['k'] = 1\na.config.update(1)"], {"b": 2, "a": 2}),
        (["from a import style\nstyle.use('x')\nimport b\nstyle.use('y')"], {"a": 2}),
        (["import a\ndef f(): a.mode = 1\nimport b"], {"a": 1}),
        (["import a\na.setdiff1d(1)\nx = a.make()\nx.set_title('t')\nx.n = a.n\nimport b"], {}),
    ],
)
def test_a_setting_is_known_with_the_imports_before_it(project, cells, settings):
    project.notebook("a", *cells)
    assert dict(project.planned("notebooks: a.ipynb")["a"].library_settings) == settings


def test_the_digest_is_of_the_code_and_its_tags_alone(project):
    project.notebook("a", "x = 1")
    project.notebook("b", markdown("Text"), "x = 1")
    project.notebook("c", "x = 2")
    project.notebook("d", code("x = 1", "skip-execution"))
    a, b, c, d = (run.code_digest for run in project.plan("notebooks: [.]").notebooks)
    assert a == b
    assert len({a, c, d}) == 3


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ('client = Client(namespace="team")', "team"),
        ("USER_NAMESPACE = 'team'", "team"),
        ('job = {"metadata": {"namespace": "team"}}', "team"),
        ("%%writefile job.yaml\nmetadata:\n  namespace: team\n", "team"),
        ("!kubectl get pods -n team | head -n 5", "team"),
        ('run(["kubectl", "get", "pods", "--namespace", "team"])', "team"),
        ("!kubectl get pods | head -n 5", ""),
        ("!kubectl get pods -n $NBHARNESS_NAMESPACE", ""),
        ('# namespace = "team"\nnamespace = "run-" + suffix\ncolumns = "a"', ""),
    ],
)
def test_check_finds_the_namespaces_that_code_spells_out(project, source, named):
    project.notebook("a", source)
    project.registry("{cluster: {context: c}, notebooks: [{path: a.ipynb, workload: true}]}")
    assert re.findall('hard-coded namespace "(.*?)"', invoke("check").stdout) == named.split()


def test_check_points_out_a_hard_coded_namespace_until_the_registry_deals_with_it(project):
    project.notebook("a", markdown("Title"), parameters('namespace = "default"'))

    def checked(keys):
        project.registry(f"{{cluster: {{context: c}}, notebooks: [{{path: a.ipynb, {keys}}}]}}")
        return invoke("check").stdout.splitlines()[:-1]

    (warning,) = checked("workload: true")
    assert 'cell 2 has the hard-coded namespace "default"' in warning
    assert "workload.namespace: default" in warning
    assert not checked("workload: {namespace: default}")
    assert not checked("workload: true, parameters: {namespace: {from_env: NBHARNESS_NAMESPACE}}")
