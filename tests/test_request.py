from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.errors import UsageError
from harness.model.options import Options
from harness.request import read_options


@pytest.fixture(autouse=True, scope="module")
def outside_ci():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("CI", raising=False)
        yield


def test_flags_and_keywords_give_the_same_options():
    expected = Options(
        tag=("gpu",),
        shard=(1, 3),
        timeout=90,
        jobs=2,
        output=Path("o"),
        parameter={"n": 1},
        capacity={"cpus": 0.5},
    )
    as_flags = {
        "shard": "1/3",
        "timeout": "1m30s",
        "jobs": "2",
        "parameter": [("n", "1")],
        "capacity": ["cpus=500m"],
    }
    as_keywords = {
        "shard": (1, 3),
        "timeout": 90,
        "jobs": 2,
        "parameter": {"n": 1},
        "capacity": {"cpus": 0.5},
    }
    assert read_options(tag=("gpu",), output="o", label=None, **as_flags) == expected
    assert read_options(tag="gpu", output=Path("o"), **as_keywords) == expected


def test_every_bad_flag_is_reported_at_once():
    with pytest.raises(UsageError) as refusal:
        read_options(
            jobs="0", shard="4/3", fail_on="flakey", capacity="cpu=1", timout=1, parameter=[("a", "[")]
        )
    lines = str(refusal.value).splitlines()
    assert len(lines) == 6
    assert [line.rpartition(" ")[2] for line in lines[2:5]] == ['"flaky"?', '"cpus"?', '"timeout"?']


def test_durations_need_a_shard():
    with pytest.raises(UsageError, match="Add --shard"):
        read_options(durations="results.json")


@pytest.mark.parametrize(
    ("ci", "flag", "fail_on"),
    [
        ("true", None, ("skip",)),
        ("false", None, ()),
        ("1", "none", ()),
        ("1", "flaky, warning", ("flaky", "warning")),
    ],
)
def test_skips_fail_by_default_only_in_ci(monkeypatch, ci, flag, fail_on):
    monkeypatch.setenv("CI", ci)
    assert read_options(fail_on=flag).fail_on == fail_on


@settings(max_examples=40)
@given(
    st.sampled_from(["jobs", "shard", "timeout", "capacity", "fail_on"]), st.text("019/=,.s ²", max_size=6)
)
def test_any_text_gives_options_or_a_message_that_names_the_flag(key, text):
    try:
        assert getattr(read_options(**{key: text}), key)
    except UsageError as error:
        assert str(error).startswith(f"--{key.replace('_', '-')}: ")
