"""Nothing that is clamped, rounded or cut compares equal to something else. Fractions are the reference."""

import json
import operator
from base64 import b64decode
from fractions import Fraction

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from proxy.model.errors import EvaluationError
from proxy.review.encode import answer
from proxy.rules.conditions.comparisons import COMPARISONS
from proxy.rules.conditions.sets import Wildcards, set_operator
from proxy.rules.scalar import scalar_test
from tests.support import reviews
from tests.support.cel import evaluate
from tests.support.expressions import query
from tests.support.lookup_rig import deny_when, recording_server, rig_for
from tests.support.scopes import lone_scope

ORDERS = [
    ("Equals", "", operator.eq),
    ("NotEquals", "!", operator.ne),
    ("LessThan", "<", operator.lt),
    ("LessThanOrEquals", "<=", operator.le),
    ("GreaterThan", ">", operator.gt),
    ("GreaterThanOrEquals", ">=", operator.ge),
]
QUANTITY_UNITS = {"": 1, "n": Fraction(1, 10**9), "u": Fraction(1, 10**6), "k": 1000, "Ki": 2**10, "Ei": 2**60}
QUANTITY_UNITS |= {"e400": 10**400, "e401": 10**401, "e-400": Fraction(1, 10**400)}
DURATION_UNITS = {"ns": 1, "us": 1000, "s": 10**9, "h": 3600 * 10**9}


def holds(key, name, value):
    return (COMPARISONS.get(name) or set_operator(name, Wildcards()))(key, value, lone_scope())


@st.composite
def neighbours(draw, units):
    """Two texts with their true values. Most differ only in their last digit, if at all."""
    digits, places = draw(st.integers(-(10**30), 10**30) | st.integers(-20, 20)), draw(st.integers(0, 90))
    unit = draw(st.sampled_from(list(units)))
    other = draw(st.sampled_from([unit] * 3 + list(units)))

    def written(number, suffix):
        text = f"{abs(number):0{places + 1}}"
        text = "-" * (number < 0) + (f"{text[:-places]}.{text[-places:]}" if places else text)
        return text + suffix, Fraction(text) * units[suffix]

    return written(digits, unit), written(digits + draw(st.integers(-1, 1)), other)


@given(neighbours(QUANTITY_UNITS) | neighbours(DURATION_UNITS))
def test_conditions_and_patterns_compare_true_values(pair):
    (left, a), (right, b) = pair
    for name, sign, compare in ORDERS:
        assert holds(left, name, right) == compare(a, b), name
        assert scalar_test(sign + right)(left) == compare(a, b), sign
    if "e" not in right:
        assert holds(left, "AnyIn", f"{right}-{right}") == scalar_test(f"{right}-{right}")(left) == (a == b)


@given(neighbours(QUANTITY_UNITS))
def test_cel_compares_true_quantities(pair):
    (left, a), (right, b) = pair
    found = evaluate("[quantity(a) == quantity(b), quantity(a).compareTo(quantity(b))]", {"a": left, "b": right})
    assert found == [a == b, (a > b) - (a < b)]


@given(neighbours({"ns": 1}).filter(lambda pair: abs(pair[0][1]) < 10**18))
def test_cel_compares_true_durations(pair):
    (left, a), (right, b) = pair
    assert evaluate("[duration(a) == duration(b), duration(a) < duration(b)]", {"a": left, "b": right}) == [
        a == b,
        a < b,
    ]


@given(st.integers(-(10**40), 10**40), st.integers(-1, 1))
@example(2**53, 1)
@example(2**64, 1)
@example(-(2**63), -1)
def test_whole_numbers_keep_every_digit(number, step):
    other = number + step
    texts = {"a": str(number), "b": str(other)}
    for read in ("to_number", "parse_json", "parse_yaml"):
        assert query(f"[{read}(a) == {read}(b), subtract({read}(b), {read}(a))]", texts) == [not step, step]
    assert query(f"[`{number}` < `{other}`, sum([`{number}`, `{step}`]), multiply(`{other}`, `3`)]", {}) == [
        step > 0,
        other,
        other * 3,
    ]
    assert query(f"[divide(`{other * 7}`, `7`), modulo(`{abs(other)}`, `10`)]", {}) == [other, abs(other) % 10]
    assert holds(number, "Equals", f"{other}.0") == scalar_test(number)(f"{other}.0") == (not step)
    for read in ("json.unmarshal", "yaml.parse"):
        assert evaluate(f"[{read}(a) == {read}(b), {read}(a) < {read}(b)]", texts) == [not step, step > 0]


MEMBERS = st.recursive(
    st.sampled_from(["", "a", "b", "a b", "a:b", "b a:b", "[a]", "map[]", '"a b"', "<nil>", None]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "a:a", ""]), inner, max_size=2),
    max_leaves=3,
)


@given(st.lists(MEMBERS, max_size=2), st.lists(MEMBERS, max_size=2))
@example(["a b"], ["a", "b"])
@example([{"a": "b c:d"}], [{"a": "b", "c": "d"}])
@example([""], [])
def test_set_operators_tell_lists_and_maps_apart(left, right):
    assert holds([left], "AnyIn", [right]) == (left == right)


@pytest.mark.parametrize(
    ("smaller", "larger"),
    [
        ("12e4567", "98e7654"),
        ("1e999999998", "1e999999999"),
        ("1e-999999999", "2e-999999999"),
        ("0", "1e-99999999999999999"),
        ("8Ei", "9Ei"),
        ("2562048h", "2562049h"),
        (1, "1.00000000000000000001"),
        (0.1, "0.10000000000000000001"),
        pytest.param("7" * 616 + "1", "7" * 616 + "3", id="RSA moduli"),
        pytest.param("7" * 2_000_000 + "1Ki", "7" * 2_000_000 + "3Ki", id="many digits"),
        pytest.param("1s", "0." + "0" * 2_000_000 + "1s" + "0.001s" * 998 + "2ms", id="many places"),
    ],
)
def test_values_that_differ(smaller, larger):
    assert holds(smaller, "LessThan", larger)
    assert not holds(smaller, "Equals", larger)
    assert not holds(smaller, "GreaterThanOrEquals", larger)
    assert not scalar_test(smaller)(larger)
    assert holds(larger, "Equals", larger)


@pytest.mark.parametrize(("key", "value"), [("M", "G"), ("e123456", "e765432"), ("n", "0"), ("-", "+"), ("Ki", "0Mi")])
def test_text_without_a_digit_before_its_suffix_is_not_zero(key, value):
    assert not holds(key, "Equals", value)
    assert not scalar_test(value)(key)


@pytest.mark.parametrize(("key", "value"), [(0.1, "0.1"), (1e23, "1e23"), ("100ms", 0.1), ("1.1s", "1100ms")])
def test_other_spellings_of_one_value_are_equal(key, value):
    assert holds(key, "Equals", value)


def test_an_exponent_past_the_limit_has_no_order_and_equals_only_its_own_text():
    huge = "1e" + "9" * 18
    assert holds(huge, "Equals", huge)
    assert not holds(huge, "Equals", "2" + huge)
    with pytest.raises(EvaluationError, match="limit of 17 digits"):
        holds(huge, "GreaterThan", 5)


@pytest.mark.parametrize(
    "expression",
    [
        "add('12e4567', '0')",
        "sum(['0.1n', '0'])",
        "multiply('1', `1e305`)",
        "add('0.1ns', '0s')",
        "to_number('1e-999')",
        "time_after('2027-01-01T00:00:00.0000000001Z', '2027-01-01T00:00:00Z')",
        f"multiply(`{10**200}`, `{10**200}`)",
    ],
    ids=lambda expression: expression[:24],
)
def test_jmespath_refuses_what_it_cannot_hold(expression):
    with pytest.raises(EvaluationError):
        query(expression, {})


@pytest.mark.parametrize("name", ["GreaterThan", "DurationGreaterThan"])
def test_a_padded_duration_does_not_slip_under_a_bound(name):
    assert holds("0s" * 999 + "9h", name, "1h")
    with pytest.raises(EvaluationError, match="limit of 1000 terms"):
        holds("0s" * 1000 + "9h", name, "1h")


def test_cel_does_not_compute_with_a_rounded_quantity():
    with pytest.raises(EvaluationError, match="too large to compute with"):
        evaluate("quantity('12e4567').add(0) == quantity('98e7654').add(0)")


def test_cel_does_not_round_an_integer_that_meets_a_double():
    assert evaluate("[a == b, a <= b, a in [b]]", {"a": 2**53 + 1, "b": 2.0**53}) == [False] * 3


def test_a_span_of_centuries_is_not_clamped():
    spans = [query(f"time_diff('2000-01-01T00:00:00Z', '{year}-01-01T00:00:00Z')", {}) for year in (2400, 9999)]
    assert spans[0] == f"{146097 * 24}h0m0s"
    assert holds(spans[1], "GreaterThan", spans[0])
    assert query(f"divide('{spans[0]}', '24h')", {}) == 146097


def test_a_long_integer_is_sent_whole_in_a_patch():
    patch = [{"op": "add", "path": "/a", "value": query("to_number(@)", "1" * 30)}]
    assert json.loads(b64decode(json.loads(answer("uid", True, patch=patch))["response"]["patch"])) == patch


async def test_a_service_reply_keeps_long_integers():
    with recording_server(lambda _: (200, {"a": 10**30, "b": 10**30 + 1})) as service:
        context = [{"name": "ids", "apiCall": {"service": {"url": service.url}}}]
        async with rig_for(allow_egress=(service.url,)) as rig:
            rig.use(reviews.policy(context=context, validate=deny_when("{{ ids.a }}", "Equals", "{{ ids.b }}")))
            assert (await rig.decide(reviews.pod("web"))).allowed


def test_what_is_no_version_equals_none():
    assert query("[semver_compare('latest', '0.0.0'), semver_compare('latest', '<1.0.0')]", {}) == [False, True]
