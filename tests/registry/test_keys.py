"""The keys for services, cells, checks and workloads: what reaches the plan, and what is refused."""

import math
from dataclasses import fields

import pytest

from harness.model.plan import (
    AttemptVariable,
    CellRule,
    FromEnv,
    KindSpec,
    MustComplete,
    NamespaceSpec,
    Notebook,
    Service,
    StatusTest,
    Workload,
)
from harness.registry.schema import keys
from tests.registry.project import parameters
from tests.support import code, markdown

REGISTRY = """\
services:
  gateway: {run: kubectl port-forward svc/gateway 8003:80, port: 8003}
  unused: sleep 100
defaults:
  cells: {tag: needs-login, skip: true}
  workload: {namespace: {labels: {example.com/inject: enabled}}}
notebooks:
  - path: a.ipynb
    services: gateway
    setup: [touch a]
    filterwarnings: ["error::DeprecationWarning", "i:old:pandas.errors.PerformanceWarning:lib:3"]
    compare_outputs: {ignore: '\\d+ ms'}
    xfail: a bug upstream
    cache: false
    inputs: /src/**
    cells:
      - {contains: "x[10]", raises: IndexError}
      - {replace: " = 100", with: ""}
    parameters: {ns: {from_env: NBHARNESS_NAMESPACE}, key: {from_env: NBHARNESS_TOKEN}}
    workload:
      namespace: team
      stuck_timeout: none
      tolerations: example.com/spot, dedicated
      node_selector: {pool: 1.30}
      must_complete:
        - jobs pods/one
        - {resource: experiments, at_least: 1}
        - resource: things
          success: condition=Ready
          failure:
            - condition=Succeeded=False
            - jsonpath='{.status.conditions[?(@.type=="Failed")].status}'=True
            - jsonpath=status.error
"""


@pytest.mark.parametrize(
    ("record", "model", "only_in_the_registry", "only_in_the_plan"),
    [
        (
            keys.ENTRY,
            Notebook,
            {"exclude", "matrix"},
            {
                "requirements_file",
                "imports",
                "library_settings",
                "code_digest",
                "learned",
                "nothing_to_run",
                "variant",
                "compare_marked_outputs",
                "compare_images",
                "notes",
                "warnings",
            },
        ),
        (keys.WORKLOAD, Workload, set(), {"words"}),
        (keys.KIND, KindSpec, set(), set()),
        (keys.SERVICE, Service, set(), {"name"}),
    ],
)
def test_every_key_has_a_field_and_every_field_a_key(record, model, only_in_the_registry, only_in_the_plan):
    assert record.keys.keys() - only_in_the_registry == {f.name for f in fields(model)} - only_in_the_plan


def test_the_keys_reach_the_plan(project):
    project.notebook("a", parameters("ns = key = ''"), "n = 100\nx[10]", code("login()", "needs-login"))
    (notebook,) = project.listed(REGISTRY).notebooks
    failures = (
        StatusTest("condition", "Succeeded", "False"),
        StatusTest("jsonpath", '.status.conditions[?(@.type=="Failed")].status', "True"),
        StatusTest("jsonpath", ".status.error"),
    )
    assert notebook == Notebook(
        "a",
        "a.ipynb",
        services=(Service("gateway", "kubectl port-forward svc/gateway 8003:80", 8003),),
        setup=("touch a",),
        filterwarnings=("error::DeprecationWarning", "i:old:pandas.errors.PerformanceWarning:lib:3"),
        compare_outputs=(r"\d+ ms",),
        xfail="a bug upstream",
        cache=False,
        inputs=("/src/**",),
        cells=(
            CellRule(tag="needs-login", skip=True),
            CellRule(contains="x[10]", raises="IndexError"),
            CellRule(replace=" = 100", replacement=""),
        ),
        parameters={"ns": AttemptVariable("NBHARNESS_NAMESPACE"), "key": FromEnv("NBHARNESS_TOKEN")},
        secrets=("NBHARNESS_TOKEN",),
        workload=Workload(
            namespace=NamespaceSpec("team", {"example.com/inject": "enabled"}),
            stuck_timeout=math.inf,
            tolerations=("example.com/spot", "dedicated"),
            node_selector={"pool": "1.30"},
            must_complete=(
                MustComplete("jobs"),
                MustComplete("pods/one"),
                MustComplete("experiments", 1),
                MustComplete("things", None, (StatusTest("condition", "Ready"),), failures),
            ),
        ),
    )


def test_an_entry_switches_off_what_the_defaults_say(project):
    project.notebooks("a", "b")
    planned = project.planned("""
        defaults: {compare_outputs: true, xfail: true}
        notebooks: [a.ipynb, {path: b.ipynb, compare_outputs: false, xfail: false, allow_errors: false}]
        """)
    assert [(run.compare_outputs, bool(run.xfail), run.allow_errors) for run in planned.values()] == [
        ((), True, None),
        (None, False, False),
    ]
    assert [run.compare_marked_outputs for run in planned.values()] == [True, False]


@pytest.mark.parametrize(
    ("setting", "advice"),
    [
        ("services: gatway", 'Did you mean "gateway"?'),
        ("services: db", "Define it at the top level"),
        ("env: {NS: {from_env: NBHARNESS_NAMESPACE}}", "workload.namespace: NAME"),
        ("workload: {must_complete: {resource: a, success: 'jsonpath={.a[}'}}", "not a JSONPath"),
        ("workload: {must_complete: {resource: a, success: jsonpath={.a}=b}}", "quote text that has braces"),
        ("cells: [{tag: a}]", "either skip: true, raises: NAME"),
        ("cells: [{tag: a, skip: false}]", "either skip: true, raises: NAME"),
        ("cells: [{skip: true}]", "either tag or contains"),
        ("cells: [{replace: a}]", 'write with: ""'),
        ("cells: [{contains: '', skip: true}]", "match everywhere"),
        ("cells: [{tag: a, raises: 'IndexError: x'}]", "an error's name"),
        ("cells: [{tag: a, skipp: true}]", 'Did you mean "skip"?'),
        ("filterwarnings: eror", 'Did you mean "error"?'),
        ("filterwarnings: 'error:FutureWarning'", 'Write "error::FutureWarning"'),
        ("filterwarnings: 'error::DeprecatedWarning'", 'Did you mean "DeprecationWarning"?'),
        ("filterwarnings: 'error::::x'", "not a line number"),
        ("filterwarnings: 'error:::::'", "more than five fields"),
        ("compare_outputs: {ignore: '(ms'}", "not a regular expression"),
        ("workload: {namespace: My_Team}", "a namespace's name"),
        ("workload: {namespace: {labels: {a: b c}}}", "a label's value"),
        ("workload: {stuck_timeout: never}", "or none"),
        ("workload: {tolerations: 'a=b:NoSchedule'}", "Write it alone"),
        ("workload: {must_complete: {at_least: 1}}", '"resource" is missing'),
        ("workload: {must_complete: {resource: a, success: Ready}}", "Write condition=Ready"),
        ("workload: {must_complete: {resource: a, failure: 'jsonpath={.a'}}", "kubectl wait --for"),
    ],
)
def test_a_wrong_value_is_one_mistake_with_its_line_and_advice(project, setting, advice):
    project.notebook("a")
    found = project.mistake(f"services: {{gateway: serve}}\nnotebooks:\n  - path: a.ipynb\n    {setting}\n")
    assert found.startswith("notebooks.yaml:4: ")
    assert advice in found


def test_a_wrong_service_is_one_mistake_and_two_share_no_port(project):
    project.notebook("a")
    entry = "\nnotebooks: [{path: a.ipynb, services: [a, b]}]"
    assert "is not a port" in project.mistake("services: {a: x, b: {run: y, port: '80:80'}}" + entry)
    assert '"run" is missing' in project.mistake("services: {a: x, b: {port: 80}}" + entry)
    assert "both have the port" in project.mistake(
        "services: {a: {run: x, port: 1}, b: {run: y, port: 1}}" + entry
    )


def test_an_entrys_rule_has_to_match_in_one_of_its_notebooks(project):
    project.notebook("a", code("epochs = 100", "needs-login"), markdown("x[10]"))
    project.notebook("b")
    found = project.mistakes("""\
        defaults: {cells: {tag: nowhere, skip: true}}
        notebooks:
          - path: "*.ipynb"
            cells:
              - {replace: "100", with: "10"}
              - {replace: "= 10", with: "= 1"}
              - {tag: need-login, skip: true}
              - {contains: "x[10]", raises: IndexError}
          - {path: b.ipynb, cells: {replace: "100", with: "10"}}
        """)
    assert [mistake.split(": cells: no code cell of ") for mistake in found] == [
        ["notebooks.yaml:7", 'a.ipynb, b.ipynb has the tag "need-login". Did you mean "needs-login"?'],
        ["notebooks.yaml:8", 'a.ipynb, b.ipynb has the text "x[10]". Correct the rule, or remove it.'],
        ["notebooks.yaml:9", 'b.ipynb has the text "100". Correct the rule, or remove it.'],
    ]


def test_runs_of_one_file_are_told_apart_whatever_is_selected(project):
    project.notebook("a", parameters("n = 1"))
    project.notebook("b")
    project.registry("""
        notebooks:
          - {path: a.ipynb, name: full, matrix: {n: [1]}}
          - {path: a.ipynb, name: quick}
          - {path: b.ipynb, name: only}
        """)
    assert [run.variant for run in project.plan().notebooks] == ["n=1", "quick", ""]
    assert project.plan(names="quick").notebooks[0].variant == "quick"


def test_a_matrix_that_depends_on_a_matrix_shares_one_list_of_names(project):
    project.notebook("a", parameters("n = 1"))
    project.notebook("b", parameters("n = 1"))
    matrix = {"n": list(range(2000))}
    registry = [
        {"path": "a.ipynb", "matrix": matrix},
        {"path": "b.ipynb", "matrix": matrix, "depends_on": "a"},
    ]
    runs = project.plan({"notebooks": registry}, shard="1/2").notebooks
    assert (len(runs), len(runs[-1].depends_on)) == (4000, 2000)
    assert len({id(run.depends_on) for run in runs[2000:]}) == 1
