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


OWNER = "{{ request.userInfo.username }}"
NAME = "{{ request.object.metadata.name }}"


@pytest.mark.parametrize("operator", ["NotEquals", "AnyNotIn", "AllNotIn", "NotIn"])
@pytest.mark.parametrize("key", ["one", NAME])
@pytest.mark.parametrize("value", [GIVEN, "{{ copy }}", "o{{ copy }}", "{{ copy }}*", "{{ to_lower(copy) }}"])
def test_it_does_not_stand_for_the_key_however_it_arrives(key, operator, value):
    assert denied(key, operator, value, "*")
    assert denied(key, operator, value, "?*")


@pytest.mark.parametrize("value", [GIVEN, "{{ copy }}", ["admin-*", GIVEN]])
def test_it_names_no_owner(value):
    assert denied(OWNER, "AnyNotIn", value, "*")


@pytest.mark.parametrize("key", [5, [5]])
def test_the_requesters_range_is_text(key):
    assert denied(key, "AnyNotIn", GIVEN, "0-9")
    assert not denied(key, "AnyNotIn", "0-9", None)


@pytest.mark.parametrize("operator", ["NotEquals", "AnyNotIn"])
@pytest.mark.parametrize("key", ["trial-7", "{{ 'trial-7' }}"])
@pytest.mark.parametrize(
    ("value", "given"),
    [("{{ copy }}-*", "trial"), (f"{GIVEN}-*", "trial"), ("{{ patterns[{{ request.object.spec.given }}] }}", 1)],
)
def test_the_authors_wildcard_works_beside_the_requesters_text(key, operator, value, given):
    assert not denied(key, operator, value, given)


def test_equal_values_stay_equal():
    assert not denied("a*", "NotEquals", GIVEN, "a*")
    assert not denied("1Gi", "NotEquals", GIVEN, "1024Mi")


def fits(pattern, given, found):
    rule = policy(kinds=["Thing"], context=CONTEXT, validate={"pattern": {"spec": {"found": pattern}}})
    return Engine(rule).status(thing({"given": given, "found": found})) == "pass"


@pytest.mark.parametrize("pattern", [GIVEN, "{{ copy }}"])
@pytest.mark.parametrize("given", ["*", "?", "!a", ">1", "1-9", "a|5", " >1"])
def test_in_a_pattern_the_requesters_operators_are_text(pattern, given):
    assert not fits(pattern, given, "5")
    assert fits(pattern, given, given)
    assert not fits(pattern, {"a": [given]}, {"a": ["5"]})
    assert not fits(pattern, {"a": given}, {"a": "5"})
    assert fits(pattern, {"a": [given]}, {"a": [given]})


def test_in_a_pattern_the_requesters_anchors_are_text():
    assert not fits(GIVEN, {"=(a)": "b"}, {"c": "d"})
    assert fits(GIVEN, {"(a)": "b"}, {"(a)": "b"})


def test_the_authors_operators_work_beside_the_requesters_text():
    assert fits(f"<={GIVEN}", "1Gi", "512Mi")
    assert fits(f"{GIVEN}-*", "trial", "trial-7")
    assert fits(GIVEN, "1Gi", "1024Mi")
    assert fits("{{ patterns[1] }}", None, "trial-7")
    assert not fits(f"<={GIVEN}", "1Gi | *", "2Gi")


@pytest.mark.parametrize(("items", "expected"), [("request.object.spec.given", "fail"), ("patterns", "pass")])
def test_an_element_is_as_its_list(items, expected):
    test = {"key": "trial-7", "operator": "NotEquals", "value": "{{ element }}"}
    loop = {"list": f"{items}[1:]", "deny": {"conditions": [test]}}
    rule = policy(kinds=["Thing"], context=CONTEXT, validate={"foreach": [loop]})
    assert Engine(rule).status(thing({"given": ["get", "trial-*"]})) == expected
