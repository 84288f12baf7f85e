import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.files import folder_name, write_whole


@given(st.text("aA1./\\:[=, é\0\ud800-", max_size=80))
def test_any_name_gives_a_portable_folder_unlike_its_neighbours(name):
    assert re.fullmatch(r"[a-z0-9_]([a-z0-9_.-]{0,70}[a-z0-9_])?", folder_name(name))
    neighbours = {name, name.swapcase(), f"{name} ", f"x/{name}", name.replace("/", "-")}
    assert len(set(map(folder_name, neighbours))) == len(neighbours)


def test_a_plain_name_is_kept_unless_windows_reserves_it():
    assert folder_name("jax-mnist_1.2") == "jax-mnist_1.2"
    assert folder_name("nul.x").startswith("nul-x-")


def test_a_file_is_replaced_whole(tmp_path):
    write_whole(tmp_path / "new/a.txt", "old")
    write_whole(tmp_path / "new/a.txt", "é")
    assert [(path.name, path.read_text("utf-8")) for path in (tmp_path / "new").iterdir()] == [("a.txt", "é")]


def test_a_failed_write_names_the_file_and_leaves_no_part(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(OSError) as failure:
        write_whole(tmp_path / "taken", "text")
    assert failure.value.filename == str(tmp_path / "taken")
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]
