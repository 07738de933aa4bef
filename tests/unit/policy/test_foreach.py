import pytest

from tests.support.engine import Engine, thing
from tests.support.reviews import policy


def outcome(loops, spec, message=None, operation="CREATE"):
    return Engine(policy(kinds=["Thing"], validate={"message": message, "foreach": loops})).outcome(
        thing(spec), operation
    )


def deny_if(key, value):
    return {"conditions": [{"key": key, "operator": "Equals", "value": value}]}


ITEMS = "request.object.spec.items"


def test_a_pattern_applies_to_the_element():
    found = outcome(
        [{"list": ITEMS, "pattern": {"k": 1}}], {"items": [{"k": 1}, None, {"k": 2}]}, "at {{ elementIndex }}"
    )
    assert found.message == "validation failure: validation error: at 2. rule check failed at path /k/"


def test_element_scope_false_keeps_the_object():
    loop = {"list": ITEMS, "elementScope": False, "pattern": {"spec": {"k": "{{ element.k }}"}}}
    assert outcome([loop], {"items": [{"k": 1}], "k": 1}).status == "pass"


def test_nested_loops_see_each_level_and_their_own_context():
    context = [{"name": "sum", "variable": {"jmesPath": "add(element0.base, element1)"}}]
    inner = {"list": "element.more", "context": context, "deny": deny_if("{{ sum }}", 22)}
    spec = {"items": [{"base": 10, "more": [1, 2]}, {"base": 20, "more": [1, 2]}]}
    found = outcome([{"list": ITEMS, "foreach": [inner]}], spec, "{{ elementIndex0 }}/{{ elementIndex }}")
    assert found.message.endswith("1/1")


@pytest.mark.parametrize("expression", [ITEMS, f"items({ITEMS}, 'k', 'v')", f"keys({ITEMS})"])
def test_a_list_that_the_object_lacks_gives_no_result(expression):
    assert outcome([{"list": expression, "deny": {}}], {}) is None


def test_a_list_that_cannot_be_computed_is_an_error():
    assert outcome([{"list": f"parse_json({ITEMS})", "deny": {}}], {"items": "[broken"}).status == "error"


def test_an_elements_error_is_kept_unless_another_element_fails():
    loop = {"list": ITEMS, "deny": deny_if("{{ element.k }}", "bad")}
    assert outcome([loop], {"items": [{}, {"k": "good"}]}).status == "error"
    assert outcome([loop], {"items": [{}, {"k": "bad"}]}).status == "fail"


def test_preconditions_pass_over_elements():
    loop = {"list": ITEMS, "preconditions": deny_if("{{ element }}", "bad")["conditions"], "deny": {}}
    assert outcome([loop], {"items": ["good"]}) is None
    assert outcome([loop], {"items": ["good", "bad"]}).status == "fail"


def test_the_elements_of_a_deleted_object_are_not_judged():
    assert outcome([{"list": ITEMS, "deny": {}}], {"items": [1]}, operation="DELETE") is None


@pytest.mark.parametrize("path", [ITEMS, f"{ITEMS}[].k"])
def test_a_variable_over_an_absent_list_is_an_empty_list(path):
    context = [{"name": "found", "variable": {"jmesPath": path}}]
    engine = Engine(policy(kinds=["Thing"], context=context, validate={"foreach": [{"list": "found", "deny": {}}]}))
    assert engine.status(thing({})) is None
    assert engine.status(thing({"items": [{"k": 1}]})) == "fail"


def test_braces_round_a_list_change_nothing():
    loops = [{"list": "{{ request.object.spec.items }}", "deny": deny_if("{{ element }}", "request.uid")}]
    assert outcome(loops, {"items": ["a"]}).status == "pass"
    assert outcome(loops, {"items": "request.uid"}).status == "fail"
    assert outcome(loops, {}) is None
