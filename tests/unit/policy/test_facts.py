"""What compiled rules say about themselves."""

import pytest

from proxy.model.facts import ANY_NAMESPACE, NO_FACTS, NamespaceNeeds
from proxy.policy.dispatch import compile_document
from proxy.policy.options import CompileOptions
from proxy.policy.stand_in import claim_of
from proxy.values.kubernetes.selector import LabelTerm

PODS = {"resources": {"kinds": ["Pod"]}}
TEAM = {"matchLabels": {"team": "a"}}
LIMITS = {"name": "limits", "configMap": {"name": "limits", "namespace": "default"}}


def rule(name="check", **fields):
    return {"name": name, "match": PODS, "validate": {"deny": {}}} | fields


def classic(*rules, **spec):
    metadata = {"name": "p", "namespace": "default"}
    return {"apiVersion": "kyverno.io/v1", "kind": "Policy", "metadata": metadata, "spec": {"rules": [*rules], **spec}}


def cel(expression, **constraints):
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
    spec = {"matchConstraints": {"resourceRules": [pods], **constraints}, "validations": [{"expression": expression}]}
    return {"apiVersion": "policies.kyverno.io/v1", "kind": "ValidatingPolicy", "metadata": {"name": "p"}, "spec": spec}


def rules_of(document):
    policy = compile_document(document, CompileOptions())
    assert policy.problems == []
    return policy.rules


def reads_of(document):
    return [(read.path.resource, read.place[-1]) for read in rules_of(document)[0].facts.reads]


def denying(key):
    return {"deny": {"conditions": {"all": [{"key": key, "operator": "Equals", "value": "x"}]}}}


@pytest.mark.parametrize(
    ("document", "reads"),
    [
        (classic(rule(context=[LIMITS])), [("configmaps", "configMap")]),
        (classic(rule(exclude={"clusterRoles": ["admin"]})), [("clusterrolebindings", "clusterRoles")]),
        (classic(rule(validate=denying('{{ request."roles"[0] }}'))), [("clusterrolebindings", "key")]),
        (
            classic(rule(validate={"foreach": [{"list": "request.roles", "deny": {}}]})),
            [("clusterrolebindings", "list")],
        ),
        (classic(rule(exclude={"resources": {"namespaceSelector": TEAM}})), [("namespaces", "namespaceSelector")]),
        (
            classic(rule(), validationFailureActionOverrides=[{"action": "Enforce", "namespaceSelector": TEAM}]),
            [("namespaces", "namespaceSelector")],
        ),
        (cel("[1].all(n, namespaceObject.metadata.name != 'a')"), [("namespaces", "expression")]),
        (cel("true", namespaceSelector=TEAM), [("namespaces", "namespaceSelector")]),
        (cel("object.metadata.name != 'namespaceObject'"), []),
        (classic(rule(validate={"message": "see request.roles and namespaceObject", "deny": {}})), []),
    ],
)
def test_reads_are_what_the_compiled_rule_fetches_and_not_what_its_text_mentions(document, reads):
    assert reads_of(document) == reads


def test_each_rule_has_its_own_facts_and_shares_them_with_its_copies_for_controllers():
    rules = {each.name: each for each in rules_of(classic(rule("fetches", context=[LIMITS]), rule("plain")))}
    rules["autogen-fetches"].build()
    assert rules["fetches"].facts.lookup_names == ("limits",)
    assert rules["autogen-fetches"].facts is rules["fetches"].facts
    assert rules["plain"].facts is NO_FACTS


def test_a_rule_needs_only_what_all_its_alternatives_ask_of_a_namespace():
    both = {"matchLabels": {"team": "a", "tier": "web"}}
    match = {"any": [{"resources": {"kinds": ["Pod"], "namespaceSelector": each}} for each in (TEAM, both)]}
    exclude = {"any": [{"resources": {"namespaces": ["cni"]}}, {"resources": {"namespaces": ["ci"], "names": ["a"]}}]}
    needs = rules_of(classic(rule(match=match, exclude=exclude)))[0].facts.namespaces
    assert needs == NamespaceNeeds((LabelTerm("team", "In", ("a",)),), ("cni",))


def test_a_policy_with_a_mistake_spares_no_namespace_and_still_names_its_rules():
    document = classic(rule(exclude={"resources": {"namespaces": ["cni"]}}), rule("other", generate={"kind": "Secret"}))
    policy = compile_document(document, CompileOptions())
    assert policy.rules[0].facts.namespaces == ANY_NAMESPACE
    assert policy.rule_names == ("check", "other")


@pytest.mark.parametrize(
    ("document", "refuses"),
    [
        (classic(rule(), validationFailureAction="enforce"), True),
        (classic(rule(), validationFailureActionOverrides=[{"action": "Enforce"}]), True),
        (classic(rule(validate={"failureAction": "Enforce"})), True),
        (classic(rule(validat={"failureActon": "Enforce"})), True),
        (classic(rule(validate={"failureActionOverrides": [{"action": "Enforce"}]})), True),
        (classic(rule(verifyImages=[{"failureAction": "Enforce"}])), True),
        (classic(rule(mutate={"patchStrategicMerge": {}})), True),
        (classic(rule("soon-to-enforce")), False),
        (classic(rule(validate={"pattern": {"spec": {"mutate": {"mode": "enforce"}}}})), False),
    ],
)
def test_a_policy_that_is_not_compiled_refuses_by_its_actions_and_not_by_its_words(document, refuses):
    assert claim_of(document).refuses is refuses
