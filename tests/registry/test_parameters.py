import pytest

from harness.model.plan import FromEnv, Workload
from harness.notebook_file import read_notebook
from harness.registry import sources
from harness.registry.notebook_code import analyse
from tests.registry.project import parameters
from tests.support import code, markdown

GIVES_N = "notebooks: [{path: a.ipynb, parameters: {n: 2}}]"


@pytest.mark.parametrize(
    ("cell", "takes"),
    [
        (parameters('q = "a=b"; n = "c=d"'), True),
        (parameters("n: int = 3  # nodes"), True),
        (parameters("n: int"), True),
        (parameters("n = [\n  1,\n]"), True),
        (parameters("%matplotlib inline\nm, n = 1, 2"), True),
        (parameters('q = "n = 1"'), False),
        ("print(n)", True),
        ("print(f'{n}')", True),
        ("def f():\n  return n", True),
        ("def f(n=n):\n  return n", True),
        ("def f(n):\n  return n", False),
        ("def f():\n  n = 1\nprint(n)", True),
        ("class A:\n  n = n", True),
        ("[n for n in range(3)]", False),
        ("[n for n in range(3)]\nprint(n)", True),
        ("await f(n)", True),
        ("!echo $n", True),
        ("if True:\n  !echo \\\n {n}\nprint?", True),
        ("!echo n", False),
        ("%%time\nprint(n)", True),
        ("%%bash\necho $n", False),
        ("%time n = 1\nprint(n)", False),
        ("n = !ls\nprint(n)", False),
        ("for n in range(3): print(n)", False),
        ("import numpy as n\nn.e", False),
        ("n += 1", False),
        ("x.n, f(n=1)  # n", False),
        ("print(n) oops(", True),
        (markdown("n"), False),
        (code("print(n)", "skip-execution"), False),
    ],
)
def test_a_notebook_takes_what_it_declares_or_reads_and_never_assigns(project, cell, takes):
    assert analyse(read_notebook(project.notebook("a", cell))).takes("n") is takes


def test_another_language_declares_parameters_too(project):
    project.notebook("a", parameters("n <- 4\nmax.depth = 2"), kernelspec={"name": "ir", "language": "R"})
    run = project.planned("notebooks: [{path: a.ipynb, parameters: {max.depth: 3}, cpus: '{{ n }}'}]")["a"]
    assert (run.parameters, run.cpus) == ({"max.depth": 3}, 4)


def test_values_are_yaml_1_2_and_secrets_are_found_at_any_depth(project):
    project.notebook("a", "print(lr, country, day, nothing, login)")
    run = project.planned("""
        notebooks:
          - path: a.ipynb
            parameters: {lr: 1e-3, country: NO, day: 2026-01-05, nothing: , login: [{key: {from_env: KEY}}]}
        """)["a"]
    assert list(run.parameters.values()) == [0.001, "NO", "2026-01-05", None, [{"key": FromEnv("KEY")}]]
    assert run.secrets == ("KEY",)


def test_a_secret_may_come_from_python_too(project):
    project.notebook("a", "print(n)")
    run = project.planned(GIVES_N, parameter={"n": {"from_env": "KEY"}})["a"]
    assert (run.parameters, run.secrets) == ({"n": FromEnv("KEY")}, ("KEY",))


def test_a_name_that_is_not_taken_gets_the_nearest_even_if_unselected(project):
    project.notebook("a", parameters("epochs = 1\nbatch = 2"))
    project.notebook("b")
    project.registry(
        "notebooks:\n- b.ipynb\n- path: a.ipynb\n  parameters: {epoch: 2}\n  matrix: {bach: [1]}"
    )
    assert project.mistakes(names="b") == [
        'notebooks.yaml:4: a.ipynb takes no parameter "epoch". Did you mean "epochs"?',
        'notebooks.yaml:5: a.ipynb takes no parameter "bach". Did you mean "batch"?',
    ]


def test_a_value_that_would_be_overwritten_says_which_cell_to_tag(project):
    project.notebook("a", markdown("# Title"), "n = 1", "print(n)")
    assert project.mistake(GIVES_N).endswith('would be overwritten. Tag cell 2 "parameters".')
    project.notebook("a", parameters("m = 1"), parameters("n = 1"))
    assert "Move the assignment to cell 1" in project.mistake(GIVES_N)


def test_a_declared_name_that_is_set_again_is_a_warning_unless_it_is_derived(project):
    project.notebook("a", parameters("n = 1"), "n = int(n)", code("n = 7", "injected-parameters"))
    assert project.planned(GIVES_N)["a"].warnings == ()
    project.notebook("a", parameters("n = 1"), "n = 5")
    assert "cell 2 overwrites" in project.planned()["a"].warnings[0]


def test_defaults_and_flags_reach_only_the_notebooks_that_take_them(project):
    project.notebook("a", parameters("n = m = key = seed = 0"))
    project.notebook("b", "n = 1")
    planned = project.planned(
        "{defaults: {parameters: {n: 1, key: {from_env: K}}, matrix: {seed: [7]}}, notebooks: ['*.ipynb']}",
        parameter=[("m", "2")],
    )
    assert planned["a[seed=7]"].parameters == {"n": 1, "key": FromEnv("K"), "seed": 7, "m": 2}
    assert (planned["b"].parameters, planned["b"].secrets) == ({}, ())


def test_a_flag_that_no_selected_notebook_takes_is_refused(project):
    project.notebook("a", parameters("epochs = 1"))
    project.notebook("b")
    project.registry("notebooks: ['*.ipynb']")
    assert project.mistake(parameter=[("epoch", "1")]).endswith('Did you mean "epochs"?')
    assert project.mistake(parameter=[("epochs", "1")], names="b").startswith("-p epochs: b.ipynb takes no")


def test_flag_wins_over_matrix_over_entry_over_defaults(project):
    project.notebook("a", parameters("w = x = y = z = 0"))
    project.registry("""
        defaults: {parameters: {w: 1, x: 1, y: 1, z: 1}}
        notebooks: [{path: a.ipynb, parameters: {x: 2, y: 2, z: 2}, matrix: {y: [3], z: [3, 5]}}]
        """)
    for names in (None, "a[y=3,z=5]", "a[y=3,z=4]"):
        (run,) = project.plan(parameter=[("z", "4")], names=names).notebooks
        assert (run.name, run.parameters) == ("a[y=3,z=4]", {"w": 1, "x": 2, "y": 3, "z": 4})


def test_a_template_is_the_parameters_value_else_the_literal(project):
    project.notebook("a", parameters("nodes, gpus = 3, 0\nmemory: str = '1Gi'\ntext = ''"))
    project.registry("""
        notebooks:
          - path: a.ipynb
            parameters: {text: "{{ nodes }}"}
            matrix: {gpus: [2]}
            workload: {pods: "{{ nodes }}", gpus: "{{gpus}}", memory: "{{ memory }}"}
        """)
    (run,) = project.plan().notebooks
    assert (run.workload, run.parameters["text"]) == (Workload(pods=3, memory=2**30, gpus=2), "{{ nodes }}")
    assert project.plan(parameter=[("nodes", "5")]).notebooks[0].workload.pods == 5


@pytest.mark.parametrize(
    ("source", "given", "advice"),
    [
        ("node = 1", None, 'Did you mean "node"?'),
        ("nodes = count()", None, "has no literal"),
        ("nodes = 1", [("nodes", "many")], '"many" is not a whole number'),
        ("nodes = 1", [("nodes", "{from_env: N}")], "a secret can't be a resource"),
    ],
)
def test_a_template_with_no_usable_value_is_a_mistake(project, source, given, advice):
    project.notebook("a", parameters(source))
    assert advice in project.mistake(
        "notebooks: [{path: a.ipynb, workload: {pods: '{{ nodes }}'}}]", parameter=given
    )


def test_an_unreadable_notebook_stays_in_the_plan(project):
    project.file("a.ipynb", "not JSON")
    run = project.planned("notebooks: [{path: a.ipynb, parameters: {n: 2}, cpus: '{{ m }}'}]")["a"]
    assert (run.parameters, run.cpus) == ({"n": 2}, None)


def test_a_notebook_is_opened_only_if_a_parameter_needs_it(project, monkeypatch):
    opened = []
    monkeypatch.setattr(
        sources, "read_notebook", lambda path: opened.append(path.name) or read_notebook(path)
    )
    project.notebook("a", "print(n)")
    project.notebook("b")
    project.listed("notebooks: ['*.ipynb', {path: a.ipynb, matrix: {n: [1, 2]}}]")
    assert opened == ["a.ipynb"]
