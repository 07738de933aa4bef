"""What is refused at `kubectl apply` because Kyverno refuses it."""

import pytest

from proxy.policy.kyverno_refusals import new_refusals, refusals
from tests.support.cel import validating
from tests.support.engine import problems_of
from tests.support.offline import command, policy, rule, sets_label, write

DENY = {"deny": {}}
PODS = {"resources": {"kinds": ["Pod"]}}
ASKS_WHO = {"message": "not {{ request.userInfo.username }}", "deny": {}}


def denying(spec=None, kind="Pod", **fields):
    return policy("p", rule("r", kind, **{"validate": DENY} | fields), **spec or {})


def overrides(audited, enforced):
    listed = [{"action": "Audit", "namespaces": [audited]}, {"action": "Enforce", "namespaces": [enforced]}]
    return {"validationFailureActionOverrides": listed}


@pytest.mark.parametrize(
    ("document", "complaint"),
    [
        (denying({"webhookTimeoutSeconds": -1}), "between 1 and 30"),
        (denying({"webhookConfiguration": {"timeoutSeconds": 31}}), "between 1 and 30"),
        (validating("true", webhookConfiguration={"timeoutSeconds": 0}), "between 1 and 30"),
        (denying({"admission": False, "background": False}), "disabling both"),
        (policy("p", sets_label("r", a="b"), admission=False), "only allowed with validation"),
        (denying({"failurePolicy": "Fail", "webhookConfiguration": {"failurePolicy": "Ignore"}}), "deprecated field"),
        (denying(overrides("team-*", "team-a")), "team-a is both audited and enforced"),
        (denying({"background": True}, "Pod/exec"), "with subresource Pod/exec"),
        (denying({"background": True}, validate=ASKS_WHO), "{{ request.userInfo.username }} is not allowed"),
        (denying({"background": True}, match={"any": [PODS | {"clusterRoles": ["a"]}]}), "match/any[0]/clusterRoles"),
        (denying(match=PODS | {"roles": ["a"]}), "namespace:name"),
        (denying(match=PODS | {"subjects": [{"kind": "ServiceAccount", "name": "a"}]}), "needs its namespace"),
        (denying(match=PODS, exclude=PODS), "excludes all"),
        (denying(context=[{"name": "a", "variable": {"value": 1, "default": 2}}]), "needs a jmesPath"),
    ],
)
def test_a_new_one_is_refused_and_a_stored_one_runs_and_can_be_edited(document, complaint):
    (problem,) = new_refusals(document, None)
    assert complaint in problem.message
    assert problems_of(document) == new_refusals(document, document) == []


@pytest.mark.parametrize(
    "document",
    [
        denying({"webhookTimeoutSeconds": 30, "admission": False}),
        denying(overrides("team-*", "other")),
        denying({"background": False}, "Pod/exec", validate=ASKS_WHO),
        denying(None, "Pod/exec", validate=ASKS_WHO),
        denying({"background": True}, validate=DENY | {"message": "{{ request.object.spec.serviceAccountName }}"}),
        denying({"background": "yes", "rules": 1}),
    ],
)
def test_its_neighbours_are_not(document):
    assert refusals(document) == []


def test_check_tells_before_the_cluster_does(tmp_path):
    done = command("check", write(tmp_path / "p.yaml", denying({"webhookTimeoutSeconds": -1})))
    assert done.status == 1 and "between 1 and 30 seconds" in done.out
