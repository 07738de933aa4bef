"""A `*` or `?` that a requester writes never works in their favour in a set operator."""

import pytest

from tests.support.engine import Engine, thing
from tests.support.reviews import policy

GIVEN = "{{ request.object.spec.given }}"
CONTEXT = [
    {"name": "copy", "variable": {"jmesPath": "request.object.spec.given"}},
    {"name": "patterns", "variable": {"value": ["get", "trial-*"]}},
]


def denied(key, operator, value, given):
    deny = {"conditions": [{"key": key, "operator": operator, "value": value}]}
    rule = policy(kinds=["Thing"], context=CONTEXT, validate={"deny": deny})
    return {"fail": True, "pass": False}[Engine(rule).status(thing({"given": given}))]


@pytest.mark.parametrize("operator", ["AnyNotIn", "AllNotIn", "NotIn"])
@pytest.mark.parametrize("key", [GIVEN, "{{ copy }}"])
@pytest.mark.parametrize("allowed", [["get", "trial-*"], "{{ patterns }}"])
def test_it_is_not_in_a_list_of_what_is_allowed(key, operator, allowed):
    assert all(denied(key, operator, allowed, given) for given in ("*", "g?t", ["*"]))
    assert not any(denied(key, operator, allowed, given) for given in ("get", "trial-7", "trial-*", ["get"]))


@pytest.mark.parametrize("operator", ["AnyNotIn", "AllNotIn", "NotIn"])
def test_it_does_not_stand_for_what_is_required(operator):
    assert all(denied("ALL", operator, GIVEN, given) for given in (["*"], ["A*"]))
    assert not denied("ALL", operator, GIVEN, ["ALL"])


def test_it_is_still_in_a_list_of_what_is_forbidden():
    assert denied(GIVEN, "AnyIn", ["secrets"], ["*"])
    assert denied("secrets", "AnyIn", GIVEN, ["*"])


@pytest.mark.parametrize("key", [["trial-*"], "{{ patterns }}"])
def test_the_authors_key_is_still_a_pattern(key):
    assert not denied(key, "AllNotIn", GIVEN, ["trial-7"])
    assert denied(key, "AllNotIn", GIVEN, ["other"])
