"""Where --export writes, and what it refuses. tests/end_to_end/test_export.py has what it writes."""

import pytest

from harness.errors import UsageError
from harness.model.plan import Notebook, Plan
from harness.runner.export import plan_export


def targets(root, folder, *notebooks, **more):
    export = plan_export(Plan(root, None, notebooks, **more), root / folder)
    return [str(target.relative_to(root)) for target in export.targets.values()]


def test_a_target_is_the_sources_path_with_its_variant(tmp_path):
    assert targets(
        tmp_path,
        "site",
        Notebook("first", "docs/a.ipynb"),
        Notebook("quick[n=1]", "docs/a.ipynb", variant="quick[n=1]"),
        Notebook("text", "docs/v1.2.md", variant="lr=0.1,n=2"),
        Notebook("outside", "../../b.py"),
    ) == [
        "site/docs/a.ipynb",
        "site/docs/a-quick-n=1.ipynb",
        "site/docs/v1.2-lr=0.1,n=2.ipynb",
        "site/b.ipynb",
    ]


def test_a_variant_that_is_no_file_name_stays_in_its_folder_and_apart(tmp_path):
    values = ("p=../../x", "p=..|..|x", "p=" + "x" * 300)
    names = targets(tmp_path, "site", *(Notebook(value, "a.ipynb", variant=value) for value in values))
    assert len(set(names)) == 3
    assert all(name.count("/") == 1 and len(name) < 100 for name in names)


def test_two_notebooks_for_one_file_are_refused(tmp_path):
    with pytest.raises(UsageError, match=r"one and two would both be written to .*site/a\.ipynb"):
        targets(tmp_path, "site", Notebook("one", "a.md"), Notebook("two", "a.py"))


def test_another_notebook_is_never_overwritten_even_if_it_is_not_selected(tmp_path):
    with pytest.raises(UsageError, match=r"would overwrite the notebook docs/a\.ipynb"):
        targets(tmp_path, "docs", Notebook("a", "a.ipynb"), all_paths=("docs/a.ipynb",))


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "site").touch()
    with pytest.raises(UsageError, match="site is not a folder"):
        targets(tmp_path, "site/below", Notebook("a", "a.ipynb"))


def test_in_place_a_text_notebook_is_named_and_left(tmp_path):
    export = plan_export(Plan(tmp_path, None, (Notebook("a", "a.md"), Notebook("b", "b.ipynb"))), tmp_path)
    assert export.targets == {"b": tmp_path / "b.ipynb"}
    assert "text notebooks as they are: a.md" in export.warnings[0]
