import pytest

from harness.model.plan import StatusTest


def registry(project, workload):
    project.notebooks("a")
    return f"notebooks: [{{path: a.ipynb, workload: {{{workload}}}}}]"


@pytest.mark.parametrize(
    ("entry", "advice"),
    [
        ("resource: a, failure: 'jsonpath={.status.phase}==Broken'", "kubectl wait --for"),
        ("resource: a, failure: 'jsonpath=.status.phase==Broken'", "kubectl wait --for"),
        ("resource: a, failure: 'condition=Ready!=True'", "kubectl wait --for"),
        ("resource: a, failure: 'condition=Failed,Error'", "[condition=Failed, condition=Error]"),
        ("resource: a, success: condition=Ready=Flase", "True, False or Unknown"),
        ("resource: job/a, at_least: 2", "Write resource: job,"),
        ("resource: 'jobs,pods'", "an entry of its own"),
        ("resource: /a", "job/train"),
    ],
)
def test_an_entry_that_could_never_match_is_refused(project, entry, advice):
    assert advice in project.mistake(registry(project, f"must_complete: [{{{entry}}}]"))


def test_the_loose_forms_that_work_are_taken(project):
    tests = "['condition=example.com/ready=false', 'jsonpath={.a}= b=c']"
    listed = f"must_complete: ['jobs,pods', job/, {{resource: job/a, at_least: 1, success: {tests}}}]"
    entries = project.planned(registry(project, listed))["a"].workload.must_complete
    assert [entry.resource for entry in entries] == ["jobs", "pods", "job/", "job/a"]
    assert entries[-1].success[1] == StatusTest("jsonpath", ".a", "b=c")


def test_a_toleration_as_a_pod_has_it_is_asked_for_its_key(project):
    mistake = project.mistake(registry(project, "tolerations: [{key: a, operator: Exists}]"))
    assert "Give only the taint's key" in mistake
