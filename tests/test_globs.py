import pytest

from harness.globs import Glob, covers, input_pattern


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("src", "src/a/b.py", True),
        ("src/", "src/a", True),
        ("src", "src2/b.py", False),
        ("*.py", "src/b.py", False),
        ("**/*.py", "b.py", True),
        ("**.py", "src/.hidden/b.py", True),
        ("src/**/b.*", "src/a/c/b.py", True),
        ("src/*", "src/a/b.py", True),
        ("src/*/*", "src/a", False),
        ("v[2]/*", "v[2]/a", True),
        ("v[2]/*", "v2/a", True),
        ("{a,b}/(c|d)/!e*", "{a,b}/(c|d)/!e1", True),
        ("é*", "e\u0301.csv", True),
        ("*.CSV", "a.csv", False),
        ("../lib", "../lib/a.py", True),
        ("**", "../lib/a.py", False),
        (".", "../lib/a.py", False),
    ],
)
def test_a_pattern_covers_what_it_matches_and_all_below(pattern, path, expected):
    assert covers(pattern, path) is expected


def test_a_search_enters_only_folders_that_may_hold_a_match():
    glob = Glob("a/**/*.py")
    assert [glob.leads_through(folder) for folder in ("a", "a/b", "b", "a/.git")] == [
        True,
        True,
        False,
        False,
    ]


def test_an_input_is_relative_to_cwd_or_after_a_slash_to_the_registry():
    assert [input_pattern(pattern, "docs") for pattern in ("*.csv", "../src", "/src/**", "/")] == [
        "docs/*.csv",
        "src",
        "src/**",
        ".",
    ]
