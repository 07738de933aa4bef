from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.values.go.duration import format_duration, parse_duration, parse_seconds
from proxy.values.kubernetes.quantity import Notation, Quantity, parse_quantity


@pytest.mark.parametrize(
    ("text", "value", "canonical"),
    [
        ("1.5Gi", 3 << 29, "1536Mi"),
        ("0.1", Fraction(1, 10), "100m"),
        ("-2000k", -2_000_000, "-2M"),
        ("0.5Ki", 512, "512"),
        ("12e4", 120_000, "120e3"),
        ("1E", 10**18, "1E"),
        ("9Ei", 9 << 60, "9Ei"),
        ("Ki", 0, "0"),
    ],
)
def test_quantity(text, value, canonical):
    quantity = parse_quantity(text)
    assert (quantity.value, str(quantity), quantity.is_exact) == (value, canonical, True)


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("0.1n", "1n"),
        ("1e-999999999", "1e-9"),
        ("1e999999999", "1e300"),
        pytest.param("9" * 2_000_000, "1e300", id="many digits"),
        pytest.param("1." + "0" * 2_000_000 + "1", "1000000001n", id="many places"),
    ],
)
def test_a_quantity_that_nanos_cannot_hold_says_so(text, canonical):
    quantity = parse_quantity(text)
    assert (str(quantity), quantity.is_exact) == (canonical, False)


@pytest.mark.parametrize("text", ["", "1K", "1 ", "1\n", "1e", "1e1.5", "٣", "1_0", "1Gib", "1e" + "9" * 30])
def test_not_a_quantity(text):
    assert parse_quantity(text) is None


@given(st.integers(-(10**27), 10**27), st.sampled_from(Notation))
def test_a_quantity_reads_back(nanos, notation):
    assert parse_quantity(str(Quantity(nanos, notation))).nanos == nanos


@pytest.mark.parametrize(
    ("text", "canonical"),
    [("0", "0s"), ("-1.5h", "-1h30m0s"), ("90s", "1m30s"), ("1500us", "1.5ms"), ("+.5μs", "500ns")],
)
def test_duration(text, canonical):
    assert format_duration(parse_duration(text)) == canonical


@pytest.mark.parametrize("text", ["", "1", "s", ".s", "1d", "1h ", "٣s", "2562048h", "9" * 9000 + "s"], ids=range(9))
def test_not_a_duration(text):
    assert parse_duration(text) is None


@given(st.integers(-(2**63), 2**63 - 1))
def test_a_duration_reads_back(nanos):
    assert parse_duration(format_duration(nanos)) == nanos


def test_seconds_for_settings():
    assert parse_seconds("500ms") == 0.5
    with pytest.raises(ValueError, match="not a duration"):
        parse_seconds("5")
    with pytest.raises(ValueError, match="negative"):
        parse_seconds("-1s")
