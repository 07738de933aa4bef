import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.differential.conditions import OPERATORS, SCALARS
from tests.support.engine import Engine, problems_of, thing
from tests.support.reviews import policy

KEY, VALUE = "{{ request.object.spec.key }}", "{{ authors.value }}"


def outcome(conditions, spec=None, **validate):
    context = [{"name": "authors", "variable": {"value": {"value": (spec or {}).get("value")}}}]
    rule = policy(kinds=["Thing"], context=context, validate={"deny": {"conditions": conditions}, **validate})
    return Engine(rule).outcome(thing(spec))


def holds(key, operator, value):
    """Each operand is tried as written and as a variable, since they compile differently."""
    spec = {"key": key, "value": value}
    forms = [{"key": left, "operator": operator, "value": right} for left in (key, KEY) for right in (value, VALUE)]
    (status,) = {outcome([condition], spec).status for condition in forms}
    return {"fail": True, "pass": False}[status]


@pytest.mark.parametrize(
    ("key", "operator", "value", "verdict"),
    [
        ("abc", "Equals", "a*", True),
        ("a*", "Equals", "abc", False),
        ("1Gi", "Equals", "1024Mi", True),
        ("1m", "Equals", 60, True),
        (1, "Equals", "1.0", True),
        ("1", "Equals", 1, False),
        (True, "Equals", 1, False),
        ([1, {"a": True}], "Equals", [1, {"a": 1}], False),
        ("5", "Equals", "?*", True),
        ("5", "NotEquals", "five", True),
        (None, "Equals", None, False),
        (None, "NotEquals", "a", False),
        (None, "AnyNotIn", ["a"], False),
        ("a", "notequals", "b", True),
        ("8191", "LessThan", "8Ki", True),
        ("2h", "GreaterThan", "90m", True),
        ("1.10.0", "GreaterThan", "1.9.0", True),
        (2, "GreaterThanOrEquals", "2", True),
        ("b", "GreaterThan", "a", False),
        (True, "GreaterThan", 0, False),
        ("1h", "DurationLessThanOrEquals", 3600, True),
        (["a", "x"], "AnyIn", ["a", "b"], True),
        (["a", "x"], "AllIn", ["a", "b"], False),
        (["a", "x"], "AnyNotIn", ["a", "b"], True),
        (["a", "x"], "AllNotIn", ["a", "b"], False),
        ([], "AllIn", ["a"], True),
        ([], "AnyNotIn", [], False),
        ("trial-7", "AllIn", ["trial-*"], True),
        (["a*"], "AnyIn", ["ab"], True),
        ([7443, 80], "AnyNotIn", 7443, True),
        ([2, 9], "AnyIn", "1-5", True),
        ([2, 9], "AllIn", "1-5", False),
        ([0], "AnyNotIn", "-2-2", False),
        ("a", "AnyIn", '["a", "b"]', True),
        ([1000000], "AnyIn", ["1000000"], True),
        (["a"], "In", ["a", "b"], True),
        ("c", "NotIn", ["a", "b"], True),
    ],
)
def test_operators(key, operator, value, verdict):
    assert holds(key, operator, value) is verdict


OPERANDS = st.sampled_from(SCALARS) | st.lists(st.sampled_from(SCALARS), max_size=3)


@given(OPERANDS, st.sampled_from(OPERATORS), OPERANDS)
def test_written_and_variable_operands_agree(key, operator, value):
    assert holds(key, operator, value) in (True, False)


def condition(verdict, message=None):
    return {"key": verdict, "operator": "Equals", "value": True, "message": message}


def test_any_and_all_must_both_hold():
    assert outcome({"any": [condition(False), condition(True)], "all": [condition(True)]}).status == "fail"
    assert outcome({"any": [condition(False)], "all": [condition(True)]}).status == "pass"
    assert outcome({"any": [condition(True)], "all": [condition(False)]}).status == "pass"
    assert outcome({"any": []}).status == "pass"
    assert outcome(None).status == "fail"


def test_messages_of_the_deciding_conditions_follow_the_rules():
    conditions = {"any": [condition(False, "no"), condition(True, "first")], "all": [condition(True, "second")]}
    assert outcome(conditions, message="denied").message == "denied; first; second"


def test_a_missing_key_is_an_error_unless_an_earlier_condition_decides():
    missing = {"key": KEY, "operator": "Equals", "value": 1}
    assert 'Unknown key "key"' in outcome([missing], {}).message
    assert outcome([condition(False), missing], {}).status == "pass"


def test_a_misspelt_operator_is_refused():
    (problem,) = problems_of(policy(validate={"deny": {"conditions": [{"key": 1, "operator": "AnyNotin_"}]}}))
    assert 'did you mean "AnyNotIn"' in problem
