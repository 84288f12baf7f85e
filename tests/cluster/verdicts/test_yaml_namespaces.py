import pytest

from harness.cluster.verdicts.yaml_namespaces import namespaces_in_yaml_files
from harness.model.plan import Notebook
from tests.support import write_notebook


@pytest.mark.parametrize(
    ("source", "manifest", "namespaces"),
    [
        ("!kubectl apply -f job.yaml", "metadata:\n  namespace: team  # ours\n", ["team"]),
        ('create_from_yaml(api, "./job.yaml")', 'metadata: {name: a, namespace: "team"}\n', ["team"]),
        ("!kubectl apply -f job.yaml", "metadata:\r\n  namespace: team\r\n", ["team"]),
        ("!kubectl apply -f job.yaml", "metadata:\n  # namespace: team\n", []),
        ("# !kubectl apply -f job.yaml\nopen('absent.yaml')", "metadata:\n  namespace: team\n", []),
    ],
)
def test_a_yaml_file_that_the_code_names_gives_its_namespaces(tmp_path, source, manifest, namespaces):
    write_notebook(tmp_path / "a.ipynb", source)
    (tmp_path / "job.yaml").write_text(manifest)
    assert namespaces_in_yaml_files(Notebook("a", "a.ipynb"), tmp_path) == namespaces
