"""What a policy's status holds."""

import pytest

from proxy.control.policy_conditions import StatusCondition
from proxy.control.status_layout import PolicyStatus
from proxy.kube.access_review import Right
from proxy.policy.kind_registry import find_kind
from proxy.policy.status_details import status_details
from tests.support.cel import validating
from tests.support.engine import load
from tests.support.offline import needs_team, policy, sets_label

READY = StatusCondition("Ready", "True", "Succeeded", "Ready")
INVALID = StatusCondition("Ready", "False", "Invalid", "a mistake")
LIST_PODS = (Right("list", "", "pods", ""),)
CLASSIC = policy("p", needs_team(), sets_label("adds", a="b"))


def status_of(document, ready=READY, missing=(), stored=None):
    (compiled,) = load(document).policies
    kind = find_kind(document["apiVersion"].partition("/")[0], document["kind"])
    return PolicyStatus(kind, 1, ready, missing, compiled).written_over(stored or {}, status_details(compiled))


def reasons(holder):
    return [f"{each['type']}={each['reason']}" for each in holder["conditions"]]


def test_a_classic_policy_has_a_second_condition_only_while_a_right_is_missing():
    lacking = status_of(CLASSIC, missing=LIST_PODS)
    assert reasons(lacking) == ["Ready=Succeeded", "RBACPermissionsGranted=Failed"]
    assert reasons(status_of(CLASSIC, stored=lacking)) == ["Ready=Succeeded"]


@pytest.mark.parametrize(
    ("admission", "ready", "expected"),
    [
        (True, READY, ["WebhookConfigured=Succeeded"]),
        (False, READY, []),
        (False, INVALID, ["WebhookConfigured=Invalid"]),
    ],
)
def test_a_cel_policy_has_kyvernos_conditions(admission, ready, expected):
    nested = status_of(validating("true", evaluation={"admission": {"enabled": admission}}), ready)["conditionStatus"]
    assert reasons(nested) == [*expected, "RBACPermissionsGranted=Succeeded"]
    assert nested["ready"] is (ready is READY)


def test_what_others_wrote_stays_and_so_does_the_time_of_a_condition_that_holds():
    stored = {
        "generated": False,
        "autogen": {"configs": {"stale": {}}},
        "conditionStatus": {"conditions": [{"type": "Ready", "reason": "InForce"}, {"type": "Scan", "reason": "No"}]},
        "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}],
    }
    status = status_of(validating("true"), stored=stored)
    assert reasons(status["conditionStatus"])[2:] == ["Scan=No"] and status["generated"] is False
    assert status["conditions"][0]["lastTransitionTime"] == "2020-01-01T00:00:00Z"
    assert sorted(status["autogen"]["configs"]) == ["cronjobs", "defaults"]


def test_a_classic_policy_counts_its_rules_and_shows_their_variants():
    status = status_of(CLASSIC)
    assert status["rulecount"] == {"validate": 1, "mutate": 1, "generate": 0, "verifyimages": 0}
    rules = status["autogen"]["rules"]
    assert [each["name"] for each in rules[:2]] == ["autogen-needs-team", "autogen-cronjob-needs-team"]
    assert rules[1]["match"] == {"any": [{"resources": {"kinds": ["CronJob"]}}]}
    assert rules[0]["validate"]["pattern"] == {"spec": {"template": {"metadata": {"labels": {"team": "?*"}}}}}


def test_a_cel_policy_shows_its_expressions_as_autogen_moves_them():
    configs = status_of(validating("!has(object.spec.hostPID)"))["autogen"]["configs"]
    assert configs["defaults"]["spec"]["validations"] == [{"expression": "!has(object.spec.template.spec.hostPID)"}]
    assert configs["cronjobs"]["targets"] == [
        {"group": "batch", "version": "v1", "resource": "cronjobs", "kind": "CronJob"}
    ]


def test_variants_that_could_make_the_object_too_large_are_left_out():
    assert status_of(policy("p", sets_label("adds", a="b" * 200_000)))["autogen"] == {}
