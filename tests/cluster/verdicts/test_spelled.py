import pytest

from harness.cluster.verdicts.spelled import Spelled
from harness.model.plan import Notebook
from tests.support import write_notebook


@pytest.mark.parametrize(
    ("source", "is_spelled"),
    [
        ("!kubectl create job train-7x -n {NS} --image=busybox", True),
        ('submit(name="train-7x")', True),
        ('submit(name=f"train-{suffix}")', True),
        ("%%writefile job.yaml\nmetadata:\n  generateName: train-\n", True),
        ("!kubectl get job train-7x -n default", False),
        ('submit(name="train-7xl")', False),
        ('train = "train"', False),
        ('# submit(name="train-7x")\nopen("absent.yaml")', False),
    ],
)
def test_an_object_is_spelled_out_by_its_name_or_its_stem(tmp_path, source, is_spelled):
    write_notebook(tmp_path / "a.ipynb", source)
    assert Spelled(Notebook("a", "a.ipynb"), tmp_path).has_object("train-7x") == is_spelled
