"""Both CleanupPolicy kinds and both DeletingPolicy kinds."""

import pytest

from tests.support.engine import load
from tests.support.writes import Writes, cel, document, resources, stored

OLD, KEPT = stored("ConfigMap", "team/a", {"age": "old"}), stored("ConfigMap", "team/b", {"age": "new"})


def cleanup(namespace="", **spec):
    usual = {
        "schedule": "0 * * * *",
        "match": {"any": [{"resources": {"kinds": ["ConfigMap"], "operations": ["DELETE"]}}]},
        "conditions": {"all": [{"key": "{{ target.data.age }}", "operator": "Equals", "value": "old"}]},
    }
    return document("kyverno.io/v2", "CleanupPolicy" if namespace else "ClusterCleanupPolicy", usual | spec, namespace)


def deleting(namespace="", **spec):
    constraints = resources("configmaps")
    del constraints["resourceRules"][0]["operations"]
    conditions = [{"name": "old", "expression": "object.data.age == 'old'"}]
    usual = {"schedule": "0 * * * *", "matchConstraints": constraints, "conditions": conditions}
    return cel("DeletingPolicy", usual | spec, namespace)


BOTH = pytest.mark.parametrize("policy", [cleanup, deleting])


@BOTH
def test_only_what_meets_the_conditions_is_deleted(policy):
    engine = Writes(policy(deletionPropagationPolicy="Orphan"))
    assert (engine.outcome(OLD).wanted.deletes, engine.outcome(KEPT).wanted.deletes) == (True, False)
    assert engine.outcome(OLD | {"kind": "Secret"}) is None
    assert (engine.facts.schedule, engine.facts.propagation) == ("0 * * * *", "Orphan")


@BOTH
def test_an_error_deletes_nothing(policy):
    outcome = Writes(policy()).outcome(stored("ConfigMap", "team/c"))
    assert (outcome.status, outcome.wanted) == ("error", None)


@BOTH
def test_a_tenant_stays_in_its_namespace(policy):
    assert Writes(policy("team")).outcome(OLD).wanted.deletes
    assert Writes(policy("other")).outcome(OLD) is None


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        (cleanup(schedule="often"), "spec.schedule"),
        (deleting(schedule=None), "spec.schedule"),
        (cleanup(condition={}), 'did you mean "conditions"'),
        (deleting(condition=[]), 'did you mean "conditions"'),
        (deleting(matchConstraints={}), "at least one resource rule"),
        (cleanup(match={"any": [{"resources": {"names": ["a"]}}]}), "must name the kinds"),
        (cleanup(exclude={"any": [{"clusterRoles": ["admin"]}]}), "no requester"),
        (cleanup("team", match={"any": [{"resources": {"kinds": ["Namespace"]}}]}), "cannot reach Namespace"),
    ],
)
def test_a_policy_with_a_mistake_has_no_rule(policy, cause):
    bundle = load(policy)
    assert cause in str(bundle.findings[0])
    assert bundle.policies[0].all_rules == []
