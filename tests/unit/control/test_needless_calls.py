"""The API server pays for each call, and for each webhook with a match condition, so none may be there for nothing."""

import pytest

from proxy.control.settings import ClusterSettings
from proxy.control.webhooks.render import Webhooks
from proxy.documents.files import read_documents
from proxy.model.rule import Phase
from proxy.policy.options import CompileOptions
from tests.support.engine import Engine
from tests.support.reviews import pod, policy
from tests.tools.programs import ROOT
from tests.unit.control.test_coverage import INSTALLATION, coverage, rules_of

OPERATION = "{{ request.operation }}"
CONSTANT = {"patchStrategicMerge": {"metadata": {"labels": {"a": "b"}}}}
COMPUTED = {"patchStrategicMerge": {"metadata": {"labels": {"a": "{{ request.name }}"}}}}


def when(operator, value, key=OPERATION):
    return {"key": key, "operator": operator, "value": value}


def denying(preconditions, name="rules", **fields):
    return policy(name, preconditions=preconditions, validate={"deny": {}}, **fields)


def deletes_sent(*documents):
    return {entry.write.resource for entry in coverage(*documents).everywhere if entry.write.operation == "DELETE"}


def denies_delete(*documents):
    breaking = pod(volumes=[{"name": "host", "hostPath": {"path": "/"}}])
    return any(result.denies for result in Engine(*documents, broken=True).results(breaking, "DELETE"))


NOT_DELETE = when("NotEquals", "DELETE")
ALWAYS = when("Equals", "a", key="a")


@pytest.mark.parametrize(
    "preconditions",
    [
        [NOT_DELETE],
        {"all": [ALWAYS, when("NotEquals", "DELETE", key="{{request.operation || 'BACKGROUND'}}")]},
        {"all": [when("Equals", "UPDATE")], "any": [ALWAYS]},
        {"all": [when("AnyIn", ["CREATE", "UPDATE"])]},
        {"all": [when("AllNotIn", ["CONNECT", "DELETE"])]},
        {"any": [when("Equals", "CREATE"), when("Equals", "UPDATE")]},
    ],
)
def test_a_delete_that_the_preconditions_rule_out_is_not_sent(preconditions):
    document = denying(preconditions)
    assert not deletes_sent(document)
    assert not denies_delete(document)
    assert coverage(document).everywhere == {
        entry for entry in coverage(denying([ALWAYS])).everywhere if entry.write.operation != "DELETE"
    }


@pytest.mark.parametrize(
    "preconditions",
    [
        [when("Equals", "DELETE")],
        [when("Equals", "DEL*")],
        [when("Equals", OPERATION)],
        [when("NotEquals", "delete")],
        [when("NotEquals", "CREATE")],
        [when("AnyIn", ["CREATE", "*"])],
        [when("AnyIn", '["DELETE"]')],
        [when("AnyNotIn", ["CREATE"])],
        [when("NotEquals", "DELETE", key="{{ request.operation }}D")],
        [when("Equals", "CREATE", key="{{ request.operation && 'CREATE' }}")],
        [when("Equals", "CREATE", key="{{ request.operation || 'a' | 'CREATE' }}")],
        {"any": [NOT_DELETE, ALWAYS]},
        {"all": [ALWAYS]},
        [when("NotEquals", "DELETE") | {"misspelt": True}],
    ],
)
def test_a_delete_that_a_rule_may_refuse_is_sent(preconditions):
    document = denying(preconditions)
    assert deletes_sent(document) == {"pods", "deployments"}
    assert denies_delete(document)


@pytest.mark.parametrize("step", [1, -1])
def test_rules_with_the_same_match_keep_their_own_operations(step):
    assert "pods" in deletes_sent(*[denying([NOT_DELETE], "a"), denying([ALWAYS], "b")][::step])


def test_the_bundled_policies_let_a_pod_that_breaks_them_be_deleted():
    bundled = [each.value for file in ROOT.glob("config/policies/*.yaml") for each in read_documents(file)]
    assert bundled and not denies_delete(*bundled) and not deletes_sent(*bundled)


@pytest.mark.parametrize(("mutations", "tidies"), [([CONSTANT], False), ([CONSTANT, COMPUTED], True)])
def test_a_dry_run_is_tidied_only_if_a_mutation_can_leave_a_note(mutations, tidies):
    documents = [policy(f"p{number}", mutate=each) for number, each in enumerate(mutations)]
    webhooks = Webhooks(INSTALLATION, ClusterSettings(), False, CompileOptions().rule_timeout)
    hooks = webhooks.render(Phase.MUTATE, coverage(*documents), b"ca", rules_of(*documents))
    names = [hook["name"].removesuffix(".admission-proxy") for hook in hooks]
    assert names[0] == "mutate.begin" and ("mutate.tidy-dry-run" in names) is tidies
