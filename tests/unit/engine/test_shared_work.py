"""Rules share some work within a review, and wording between reviews. Neither may change a result."""

import pytest

from proxy.policy.classic import validate
from tests.support.engine import Engine, thing
from tests.support.reviews import pod, policy, restricted_pod


def messages(engine, resource):
    return {result.rule.policy.name: result.outcome.message for result in engine.results(resource)}


def test_pod_security_rules_find_together_what_each_finds_alone():
    settings = [("baseline", "latest"), ("restricted", "v1.7"), ("restricted", "latest"), ("baseline", "latest")]
    policies = [
        policy(f"p{position}", validate={"podSecurity": {"level": level, "version": version}})
        for position, (level, version) in enumerate(settings)
    ]
    for resource in (pod(), pod(hostNetwork=True), restricted_pod(), restricted_pod(hostPID=True)):
        alone = {name: text for each in policies for name, text in messages(Engine(each), resource).items()}
        assert messages(Engine(*policies), resource) == alone
    assert "hostPID" in alone["p3"]


def test_a_rule_sees_the_images_that_the_mutations_before_it_left():
    def noting(name):
        labels = {name: "{{ images.containers.*.tag | [0] }}"}
        return policy(name, mutate={"patchStrategicMerge": {"metadata": {"labels": labels}}})

    patch = "[{op: replace, path: /spec/containers/0/image, value: 'web:2'}]"
    engine = Engine(noting("a"), policy("b", mutate={"patchesJson6902": patch}), noting("c"))
    assert engine.mutated(pod(image="web:1"))[0]["metadata"]["labels"] == {"a": "1", "c": "2"}


def test_each_failure_names_its_own_place_and_few_wordings_are_kept():
    pattern = {"metadata": {"labels": {"k*": "yes"}}, "spec": [{"a": 1}]}
    engine = Engine(policy(kinds=["Thing"], validate={"message": "no", "pattern": pattern}))
    for key in (*(f"k{number}" for number in range(600)), "k" * 2000):
        assert engine.outcome(thing([], labels={key: "no"})).message.endswith(f"/metadata/labels/{key}/")
    for index in (0, 1, 0):
        resource = thing([{"a": 1}] * index + [{"a": 2}], labels={"k": "yes"})
        assert engine.outcome(resource).message.endswith(f"/spec/{index}/a/")
    assert len(validate._worded) <= 512
    assert all(len(outcome.message) < 1100 for outcome in validate._worded.values())


@pytest.mark.parametrize("operation", ["CREATE", "UPDATE", "DELETE"])
@pytest.mark.parametrize("explain", [False, True])
def test_preconditions_on_the_operation_hold_for_each_plan_apart(operation, explain):
    def rule(name, operator, value):
        condition = {"key": "{{ request.operation || 'BACKGROUND' }}", "operator": operator, "value": value}
        return policy(name, kinds=["Thing"], action="Audit", preconditions=[condition], validate={"deny": {}})

    engine = Engine(rule("one", "Equals", "UPDATE"), rule("others", "AnyNotIn", ["UP*"]), explain=explain)
    engine.results(thing())
    results = engine.results(thing(), operation, old=thing())
    failed = [result.rule.policy.name for result in results if result.outcome.status == "fail"]
    assert failed == ["one" if operation == "UPDATE" else "others"]
    assert len(results) == 2
