import pytest

from harness.cache.project import Files, NotCacheable


def test_the_users_files_beside_a_report_count(tmp_path):
    (tmp_path / "docs").mkdir()
    for name, text in {"events.jsonl": '{"event": "RunStarted"}', "index.html": "", "lib.py": ""}.items():
        (tmp_path / "docs" / name).write_text(text)
    assert Files().project(tmp_path) == Files().project(tmp_path / "docs") == [str(tmp_path / "docs/lib.py")]


def test_every_link_to_a_folder_sees_its_changes_and_a_loop_ends(tmp_path):
    (tmp_path / "shared").mkdir()
    for name in ("a", "b", "shared/loop"):
        (tmp_path / name).symlink_to(tmp_path / "shared")
    seen = []
    for text in "12":
        (tmp_path / "shared/x.csv").write_text(text)
        files = Files()
        seen.append({files.content(str(tmp_path / name)) for name in "ab"})
    assert len(seen[0]) == len(seen[1]) == 1 and seen[0] != seen[1]


def test_a_repository_that_git_cannot_read_is_a_doubt(tmp_path):
    (tmp_path / ".git").write_text("gitdir: gone")
    (tmp_path / "docs").mkdir()
    with pytest.raises(NotCacheable, match="git could not list"):
        Files().project(tmp_path / "docs")
