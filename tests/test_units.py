import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.units import counted, format_bytes, format_duration, parse_duration, parse_quantity

few = settings(max_examples=30)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [(90, 90), ("90s", 90), ("1h30m", 5400), ("1H 30M", 5400), ("250ms", 0.25), (".5d", 43200)],
)
def test_durations_are_read_as_people_type_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["soon", "", "0", "-1", "1h30", "nan", "inf", "400d", True])
def test_what_is_no_duration_is_refused_with_examples(text):
    with pytest.raises(ValueError, match="1h30m"):
        parse_duration(text)


@few
@given(st.floats(0.1, 1e7))
def test_a_formatted_duration_reads_back_nearly_the_same(seconds):
    assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.051, abs=0.051)


@pytest.mark.parametrize(
    ("text", "amount"), [(2, 2), ("500m", 0.5), ("16Gi", 2**34), ("200G", 2e11), ("1e3", 1000), ("1E", 1e18)]
)
def test_quantities_are_read_as_kubernetes_reads_them(text, amount):
    assert parse_quantity(text) == amount


@pytest.mark.parametrize("text", ["", "-1", "16GB", "1,5", "Gi", "nan", True])
def test_what_is_no_quantity_is_refused_with_examples(text):
    with pytest.raises(ValueError, match="16Gi"):
        parse_quantity(text)


@few
@given(st.integers(1024, 2**50))
def test_formatted_bytes_read_back_nearly_the_same(amount):
    assert parse_quantity(format_bytes(amount)) == pytest.approx(amount, rel=0.051)


@few
@given(st.sampled_from([parse_duration, parse_quantity]), st.text("019.e-+ smhGi٣", max_size=8))
def test_any_text_gives_a_finite_amount_or_advice(parse, text):
    try:
        assert 0 <= parse(text) < float("inf")
    except ValueError as error:
        assert "Write" in str(error)


def test_only_one_is_singular():
    assert [counted(amount, "GPU") for amount in (0.5, 1, 2)] == ["0.5 GPUs", "1 GPU", "2 GPUs"]
