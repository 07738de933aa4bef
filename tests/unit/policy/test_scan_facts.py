import pytest

from proxy.policy.dispatch import compile_document
from proxy.policy.meaning import meaning_of
from proxy.policy.options import CompileOptions
from proxy.policy.scan_facts import scan_facts
from tests.support import reviews

PATTERN = {"pattern": {"spec": {"serviceAccountName": "?*"}}}


def classic(**rule):
    return reviews.policy(spec={"background": True}, **{"validate": PATTERN} | rule)


def cel(expression="true", **spec):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    spec |= {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": expression}]}
    return {"apiVersion": "policies.kyverno.io/v1", "kind": "ValidatingPolicy", "metadata": {"name": "p"}, "spec": spec}


def saying(message):
    return classic(validate=PATTERN | {"message": message})


def facts_of(document):
    return scan_facts(compile_document(meaning_of(document), CompileOptions()))


@pytest.mark.parametrize(
    "document",
    [
        classic(),
        saying("serviceAccountName is required, and request.roles do not matter"),
        saying("{{ request.object.spec.serviceAccountName }} is no serviceAccountName"),
        cel("has(object.spec.serviceAccountName)"),
        saying("a request | userInfo, request.* {{ request.[object, oldObject] }} {{ request.object.* }}"),
    ],
)
def test_a_policy_that_only_speaks_of_accounts_is_scanned(document):
    facts = facts_of(document)
    assert (facts.scanned, facts.reads_requester) == (True, False)


@pytest.mark.parametrize(
    "document",
    [
        saying("{{request.userInfo.username}}"),
        saying("{{ serviceAccountNamespace }}"),
        saying("{{ request.*.username }}"),
        saying("{{ values(request)[].username }}"),
        saying("{{ request.{who: userInfo.username} }}"),
        classic(context=[{"name": "who", "variable": {"jmesPath": "request | userInfo.groups"}}]),
        saying("{{ to_string(request.clusterRoles) }}"),
        classic(context=[{"name": "who", "variable": {"jmesPath": "request.userInfo.groups"}}]),
        classic(exclude={"any": [{"clusterRoles": ["cluster-admin"]}]}),
        classic(match={"resources": {"kinds": ["Pod"]}, "subjects": [{"kind": "User", "name": "alice"}]}),
        cel("request.?userInfo.username.orValue('') == 'alice'"),
        cel("request['userInfo'].username == 'alice'"),
    ],
)
def test_a_policy_that_needs_the_requester_is_not(document):
    facts = facts_of(document)
    assert (facts.scanned, facts.reads_requester) == (False, True)


def test_a_match_condition_on_the_requester_is_both_scanned_and_told():
    facts = facts_of(cel(matchConditions=[{"name": "c", "expression": "request.userInfo.username != 'ci'"}]))
    assert (facts.scanned, facts.reads_requester) == (True, True)


@pytest.mark.parametrize("document", [reviews.label_policy(), cel(evaluation={"background": {"enabled": False}})])
def test_background_can_be_turned_off(document):
    assert not facts_of(document).scanned


def test_the_label_that_turns_reports_off_counts_in_a_stored_policy():
    document = classic()
    assert facts_of(document).reported
    document["metadata"]["labels"] = {"reports.kyverno.io/disabled": "true"}
    assert not facts_of(document).reported
