import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.model.plan import FromEnv
from harness.registry.schema.yaml_reader import format_value, parse_value


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("NO", "NO"),
        ("2026-01-05", "2026-01-05"),
        ("12:30", "12:30"),
        ("010", 10),
        ("0x1F", 31),
        ("-.inf", -math.inf),
        ("true", True),
        ("null", None),
        ("'3'", "3"),
        ("!!str 3", "3"),
        ("", ""),
        ("#fff", "#fff"),
        ("issue #3", "issue #3"),
        ("a=b", "a=b"),
        ('"\\ud83d\\ude00"', "😀"),
        ("[1, {key: {from_env: TOKEN}}]", [1, {"key": FromEnv("TOKEN")}]),
    ],
)
def test_values_follow_yaml_1_2_and_lose_no_text(text, value):
    assert repr(parse_value(text)) == repr(value)


@pytest.mark.parametrize("text", ["*.csv", "[1, 2", "{a: 1, a: 2}", "!!python/object:os.system x"])
def test_what_is_not_a_value_is_refused_with_advice(text):
    with pytest.raises(ValueError, match="quote it"):
        parse_value(text)


@settings(max_examples=40)
@given(
    st.recursive(
        st.none()
        | st.booleans()
        | st.integers()
        | st.floats(-1e300, 1e300)
        | st.text("aé😀\n\"'\\ :#", max_size=5),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab1"), inner),
        max_leaves=5,
    )
)
def test_json_is_read_as_json_reads_it(value):
    assert repr(parse_value(json.dumps(value))) == repr(value)


def test_a_formatted_value_is_read_back():
    value = [{0: "1", "0.5": None, 1.5: FromEnv("KEY")}, -math.inf, 1e-9, "a: b", "null", "plain text", True]
    assert repr(parse_value(format_value(value))) == repr(value)
