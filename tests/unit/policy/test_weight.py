"""The weight that is told from a policy's document, held against what the allocator gives out."""

import gc
import tracemalloc
from types import SimpleNamespace
from weakref import WeakSet

import orjson
import pytest

from proxy.control.policy_follower import TENANTS_PART
from proxy.lang.jmespath.syntax import hole
from proxy.lang.template.nested import compile_spliced
from proxy.model.memory_budget import MemoryBudget
from proxy.policy.weight import weigh
from proxy.values.go import regex
from tests.support.engine import load
from tests.support.reviews import label_policy, policy


def classic(*rules):
    document = policy(namespace="a")
    match = {"resources": {"kinds": ["Pod"]}}
    document["spec"]["rules"] = [{"name": f"r{n}", "match": match, **rule} for n, rule in enumerate(rules)]
    return document


def validate(**fields):
    return classic({"validate": fields})


def cel(*expressions, **lists):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"], **lists}
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": e} for e in expressions]}
    metadata = {"name": "p", "namespace": "a"}
    return {
        "apiVersion": "policies.kyverno.io/v1",
        "kind": "NamespacedValidatingPolicy",
        "metadata": metadata,
        "spec": spec,
    }


def not_in(value):
    return validate(deny={"conditions": [{"key": "a", "operator": "NotIn", "value": value}]})


N = range(30)
NAMES = [f"v{n}" for n in range(15)]
COSTLY = {
    "rules": classic(*({"validate": {"pattern": {"a": f"{n}*"}}} for n in N)),
    "keys": validate(pattern={f"k{n}": f"?{n}*" for n in N}),
    "lists": validate(pattern={f"k{n}": [[[{"a": n}]]] for n in N}),
    "alternatives": validate(pattern={"a": "|".join(f">{n}" for n in range(100))}),
    "patterns": validate(anyPattern=[{"a": n} for n in N]),
    "variables": validate(pattern={f"k{n}": f"{{{{request.object.a{n}}}}}" for n in N}),
    "message": validate(deny={}, message="".join(f"{{{{request.object.a{n}[*].b[?c].d}}}}" for n in N)),
    "conditions": validate(deny={"conditions": [{"key": n, "operator": "In", "value": ["a*"]} for n in N]}),
    "mixed text": not_in("{{[" + "@," * 100 + "'*']}}"),
    "nested mixed text": not_in("{{request.a||'" * 20 + "*'}}" * 20),
    "mixed entry": classic(
        {
            "context": [
                {"name": "v", "variable": {"value": "".join(f"*{{{{request.a{n}}}}}" for n in N), "default": "*"}}
            ],
            "validate": {"deny": {}},
        }
    ),
    "loops": validate(foreach=[{"list": f"request.object.a{n}", "deny": {}} for n in N]),
    "filters": classic(
        {
            "match": {"any": [{"resources": {"kinds": ["Pod"], "namespaces": [f"a{n}*"]}} for n in N]},
            "validate": {"deny": {}},
        }
    ),
    "texts in a pattern": classic({"validate": {"pattern": {f"k{n}": "a{{request}}" for n in N}}}),
    "merge": classic({"mutate": {"patchStrategicMerge": {f"+(k{n})": {"a": [{"(name)": "*", "b": n}]} for n in N}}}),
    "texts in a merge": classic({"mutate": {"patchStrategicMerge": {"+(a)": 1, **{f"k{n}": "v" for n in N}}}}),
    "entries in a merge": classic(
        {"mutate": {"patchStrategicMerge": {"a": [{"$patch": "replace"}, *({f"k{n}": "{{request}}"} for n in N)]}}}
    ),
    "expressions": cel(*(f"object.a{n}" for n in N)),
    "comprehensions": cel(*(f"object.a{n}.all(x,x.all(y,y.a+y.b>x.c))" for n in range(15))),
    "operators": cel(*["object.all(x," + "||".join(["x+x<x"] * 20) + ")"] * 3),
    "targets": cel("true", apiGroups=NAMES, apiVersions=NAMES, resources=NAMES),
}


def generated(data):
    bundle = load(orjson.loads(data))
    assert not bundle.findings, str(bundle.findings[0])
    return bundle, [rule.build() for rule in bundle.policies[0].rules]


@pytest.mark.parametrize("name", COSTLY)
def test_a_policy_holds_no_more_than_its_weight(name):
    data = orjson.dumps(COSTLY[name])
    # Imports and shared code are not the policy's. Its comparisons are, though a cache would hand them out.
    generated(data.replace(b"|>", b"|<"))
    tracemalloc.start()
    try:
        kept = generated(data)
        gc.collect(1)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept and weigh(COSTLY[name]) / 10 < held < weigh(COSTLY[name])


def test_ordinary_policies_of_2000_namespaces_take_half_of_their_room_at_most():
    assert 2000 * weigh(label_policy(namespace="a")) < MemoryBudget().total * TENANTS_PART / 2


def test_kept_regular_expressions_are_bounded_by_the_room_that_each_may_take():
    kept = [regex.compile_regex(f"[ab]*a[ab]{{{n % 40}}}c{n}") for n in range(300)]
    still = [each for n, each in reversed(list(enumerate(kept))) if regex.compile_regex(each.pattern) is each]
    assert len(still) > 100 and sum(each.options.max_mem for each in still) <= 32 << 20
    assert regex.compile_regex(r"^\pL{100}$").search("é" * 100)


def test_code_for_filled_expressions_is_bounded_for_all_of_them_together():
    alive = WeakSet()

    def compile_text(_):
        alive.add(compiled := lambda scope: None)
        return compiled

    scope = SimpleNamespace(spend=lambda _: None, name="")
    expressions = [compile_spliced(f"a.{hole(0)}", [lambda scope: scope.name], compile_text) for _ in range(100)]
    for number in range(100):
        scope.name = f"n{number}"
        for evaluate in expressions:
            evaluate(scope)
    assert 0 < len(alive) <= 2048
