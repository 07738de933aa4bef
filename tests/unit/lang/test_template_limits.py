"""A short policy must not be able to repeat a large value without bound."""

import json
import tracemalloc

import pytest

from proxy.documents.fields import Field
from proxy.lang.template.placeholders import split_template
from proxy.lang.template.variables import Names
from tests.support.engine import Engine, problems_of, thing
from tests.support.reviews import policy

LARGE = thing({"s": "x" * 1_000_000})
READ = "{{ request.object.spec.s }}"


def denying(key):
    return {"deny": {"conditions": [{"key": key, "operator": "Equals", "value": "a"}]}}


def adding(value):
    return {"patchesJson6902": json.dumps([{"op": "add", "path": "/spec/a", "value": value}])}


RULES = {
    "one text": lambda count: {"validate": denying(READ * count)},
    "a list": lambda count: {"validate": denying([READ] * count)},
    "an expression": lambda count: {"validate": denying("{{ '" + READ * count + "' }}")},
    "a merge": lambda count: {"mutate": {"patchStrategicMerge": {"spec": {"a": [READ] * count}}}},
    "anchored keys": lambda count: {"mutate": {"patchStrategicMerge": {f"+(k{n})": READ for n in range(count)}}},
    "a patch's text": lambda count: {"mutate": adding(READ * count)},
    "a patch's list": lambda count: {"mutate": adding([READ] * count)},
}


def denial(rule):
    engine = Engine(policy(kinds=["Thing"], **rule))
    return engine.mutated(LARGE)[1].message or engine.decide(LARGE).message


@pytest.mark.parametrize("place", RULES)
def test_repeating_a_large_value_ends_at_the_limit(place):
    assert "limit of 64 MiB" in denial(RULES[place](70))


@pytest.mark.parametrize("place", [place for place in RULES if place != "an expression"])
def test_repeating_it_less_is_allowed(place):
    assert not denial(RULES[place](3))


def test_a_message_keeps_its_placeholders_past_the_limit():
    outcome = Engine(policy(kinds=["Thing"], validate={"message": READ * 70, "deny": {}})).outcome(LARGE)
    assert outcome.status == "fail" and outcome.message.startswith("xxx") and outcome.message.count(READ) == 3


def test_references_copy_a_bounded_amount():
    def copying(count):
        return problems_of(policy(validate={"pattern": {"a": "x" * 10_000, "b": "$(../a)" * count}}))

    assert not copying(100)
    assert "references copy more than the limit of 1 MiB" in copying(110)[0]


def test_a_repeated_placeholder_is_compiled_once():
    first, second = split_template(Field("{{ @ }}{{@}}", ("pattern", "key")), Names())
    assert first is second


WIDE = {
    "a text": lambda name: "".join(f"{name}{number}" for number in range(500)),
    "a list": lambda name: [[name, number] for number in range(500)],
    "a map": lambda name: {f"{name}{number}": f"{number}{name}" for number in range(250)},
}


@pytest.mark.parametrize("form", WIDE)
def test_a_wide_tree_compiles_in_little_memory_and_keeps_its_order(form):
    document = policy(kinds=["Thing"], mutate={"patchStrategicMerge": {"a": WIDE[form]("{{ request.name }}")}})
    tracemalloc.start()
    try:
        engine = Engine(document)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 << 20
    assert json.dumps(engine.mutated(thing())[0]["a"]) == json.dumps(WIDE[form]("one"))


def test_nested_placeholders_that_give_paths_are_each_read_once():
    key = "{{ request.object.spec." * 40 + "start" + " }}" * 40
    engine = Engine(policy(kinds=["Thing"], validate=denying(key)))
    assert engine.status(thing({"start": "a.b", "a": {"b": "a.b"}})) == "pass"
