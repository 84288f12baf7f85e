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
from tests.support import code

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
            {"requirements_file", "leading_imports", "code_digest", "notes", "warnings"},
        ),
        (keys.WORKLOAD, Workload, set(), {"namespaces_in_code"}),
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
                MustComplete("things", 0, (StatusTest("condition", "Ready"),), failures),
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


@pytest.mark.parametrize(
    ("setting", "advice"),
    [
        ("services: gatway", 'Did you mean "gateway"?'),
        ("services: db", "Define it at the top level"),
        ("cells: [{tag: a}]", "either skip: true, or raises"),
        ("cells: [{tag: a, skip: false}]", "either skip: true, or raises"),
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
