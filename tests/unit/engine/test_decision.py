import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.documents.files import parse_yaml
from proxy.review.bypass import left_out
from tests.support.engine import Engine, thing
from tests.support.reviews import label_policy, pod, policy

BROKEN = {"deny": {"conditions": [{"key": "{{ request.object.absent }}", "operator": "Equals", "value": 1}]}}


def test_a_denial_reads_as_kyvernos_with_policies_in_order():
    assert Engine(label_policy("b"), label_policy("a")).decide(pod()).message == (
        "\n\nresource Pod/default/web was blocked due to the following policies \n\n"
        "require-a:\n  check: 'validation error: label a is required. rule check failed at path /metadata/labels/'\n"
        "require-b:\n  check: 'validation error: label b is required. rule check failed at path /metadata/labels/'\n"
    )


@given(
    st.text(min_size=1, max_size=30).map(str.strip).filter(bool) | st.sampled_from(["a: b", "a #b", "1", "no", "a:"])
)
def test_a_message_stays_one_yaml_string(text):
    engine = Engine(policy(kinds=["Thing"], validate={"message": "{{ request.object.spec }}", "deny": {}}))
    body = engine.decide(thing(text)).message.partition("policies \n\n")[2]
    assert body.replace("\n", "").isprintable()
    assert parse_yaml(body) == {"rules": {"check": text}}


@pytest.mark.parametrize(("action", "allowed"), [("Enforce", False), ("enforce", False), ("audit", True), (None, True)])
def test_spellings_of_the_action(action, allowed):
    assert Engine(label_policy(action=action)).decide(pod()).allowed is allowed


def test_the_rule_and_the_namespace_override_the_policy():
    overrides = [{"action": "Enforce", "namespaces": ["prod-*"]}]
    by_namespace = Engine(label_policy(action="Audit", spec={"validationFailureActionOverrides": overrides}))
    assert by_namespace.decide(pod()).allowed
    assert not by_namespace.decide(pod(namespace="prod-1")).allowed
    by_rule = Engine(policy(validate={"deny": {}, "failureAction": "Audit", "failureActionOverrides": overrides}))
    assert by_rule.decide(pod()).allowed
    assert not by_rule.decide(pod(namespace="prod-1")).allowed


def test_an_override_that_cannot_be_decided_leaves_the_rule_enforcing():
    overrides = [{"action": "Audit", "namespaceSelector": {"matchLabels": {"a": "b"}}}]
    assert not Engine(label_policy(spec={"validationFailureActionOverrides": overrides})).decide(pod()).allowed


def test_audit_warns_only_when_asked():
    assert not Engine(label_policy(action="Audit")).decide(pod()).warnings
    (warning,) = Engine(label_policy(action="Audit", spec={"emitWarning": True})).decide(pod()).warnings
    assert warning.startswith("policy require-team.check: validation error")


def test_errors_follow_the_failure_policy_and_other_rules_still_decide():
    ignored = policy(validate=BROKEN, spec={"failurePolicy": "Ignore"})
    assert not Engine(policy(validate=BROKEN)).decide(pod()).allowed
    assert Engine(policy(validate=BROKEN, action="Audit")).decide(pod()).allowed
    assert Engine(ignored).decide(pod()).allowed
    assert Engine(ignored).decide(pod()).warnings
    assert not Engine(ignored, label_policy()).decide(pod()).allowed


def test_apply_rules_one_stops_at_the_first_rule_that_applies():
    document = policy(kinds=["Thing"], spec={"applyRules": "One"})
    (base,) = document["spec"]["rules"]
    document["spec"]["rules"] = [
        {**base, "name": "first", "validate": {"pattern": {"spec": {"(a)": 1}}}},
        {**base, "name": "second", "validate": {"deny": {}}},
    ]
    assert Engine(document).statuses(thing({"a": 1})) == {"first": "pass"}
    assert Engine(document).statuses(thing({"a": 2})) == {"first": "skip", "second": "fail"}


def test_existing_violations_are_allowed_unless_the_rule_says_no():
    good, bad = pod(labels={"team": "a"}), pod()
    assert Engine(label_policy()).status(bad, "UPDATE", old=bad) == "skip"
    assert Engine(label_policy()).status(bad, "UPDATE", old=good) == "fail"
    assert Engine(label_policy(action="Audit")).status(bad, "UPDATE", old=bad) == "fail"
    strict = policy(validate={"deny": {}, "allowExistingViolations": False})
    assert Engine(strict).status(bad, "UPDATE", old=bad) == "fail"
    on_update = policy(match={"resources": {"kinds": ["Pod"], "operations": ["UPDATE"]}}, validate={"deny": {}})
    assert Engine(on_update).status(bad, "UPDATE", old=bad) == "fail"


def test_a_finalizer_can_always_be_removed_but_nothing_else_comes_with_it():
    engine = Engine(policy(kinds=["Thing"], validate={"deny": {}, "allowExistingViolations": False}))
    old = thing(1, finalizers=["a", "b"])
    assert engine.decide(thing(1, finalizers=["b"]), "UPDATE", old=old).allowed
    assert not engine.decide(thing(2, finalizers=["b"]), "UPDATE", old=old).allowed
    assert not engine.decide(thing(1, finalizers=["c"]), "UPDATE", old=old).allowed


def test_on_delete_deny_runs_and_patterns_do_not():
    assert Engine(label_policy()).results(pod(), "DELETE") == []
    assert Engine(policy(validate={"deny": {}})).status(pod(), "DELETE") == "fail"


def test_the_system_is_left_out():
    request = Engine().request
    assert left_out(request(pod(namespace="kube-system")), "")
    assert left_out(request(pod(namespace="ours")), "ours")
    assert left_out(request(pod(), groups=["system:nodes"]), "")
    assert not left_out(request(pod()), "ours")


def labelling(name, value, **options):
    return policy(name, mutate={"patchStrategicMerge": {"metadata": {"labels": {name: value}}}}, **options)


def test_mutations_run_by_policy_name_and_see_earlier_ones():
    result, _ = Engine(labelling("b", "{{ request.object.metadata.labels.a }}"), labelling("a", "x")).mutated(pod())
    assert result["metadata"]["labels"] == {"a": "x", "b": "x"}


def test_an_ignored_error_drops_that_policys_whole_patch():
    failing = labelling("a", "x", spec={"failurePolicy": "Ignore"})
    failing["spec"]["rules"].append({**labelling("z", "{{ request.absent }}")["spec"]["rules"][0], "name": "broken"})
    result, decision = Engine(failing, labelling("b", "y")).mutated(pod())
    assert decision.allowed
    assert result["metadata"]["labels"] == {"b": "y"}


def test_apply_one_reaches_the_last_of_many_rules():
    document = policy(kinds=["Thing"], spec={"applyRules": "One"}, validate={"deny": {}})
    rule = document["spec"]["rules"][0]
    document["spec"]["rules"] = [
        {**rule, "name": f"r{index}", "match": {"resources": {"kinds": ["Thing"], "names": [f"n{index}"]}}}
        for index in range(1200)
    ]
    assert Engine(document).statuses(thing(name="n1199")) == {"r1199": "fail"}


@pytest.mark.parametrize(
    ("validate", "status"),
    [({"pattern": {"spec": 1}}, "skip"), ({"cel": {"expressions": [{"expression": "false"}]}}, "fail")],
)
def test_a_cel_rule_allows_no_existing_violation(validate, status):
    assert Engine(policy(kinds=["Thing"], validate=validate)).status(thing(), "UPDATE", old=thing()) == status
