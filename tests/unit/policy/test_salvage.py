"""A new policy with a slip in it refuses what it would have judged."""

import json

import pytest

from tests.support.engine import Engine
from tests.support.reviews import config_map, label_policy, pod

CEL = {
    "apiVersion": "policies.kyverno.io/v1",
    "kind": "ValidatingPolicy",
    "metadata": {"name": "none"},
    "spec": {
        "matchConstraints": {
            "resourceRules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
            ]
        },
        "validations": [{"expression": "false"}],
    },
}


def slipped(document, right, wrong):
    text = json.dumps(document)
    assert right in text
    return Engine(json.loads(text.replace(right, wrong, 1)), broken=True)


@pytest.mark.parametrize(
    ("document", "field"),
    [
        (label_policy(), field)
        for field in ("spec", "rules", "match", "any", "resources", "kinds", "validationFailureAction")
    ]
    + [(CEL, field) for field in ("spec", "matchConstraints", "resourceRules", "resources")],
)
def test_a_misspelt_field_refuses_the_kinds_that_were_meant_and_no_others(document, field):
    engine = slipped(document, f'"{field}"', f'"{field}{field[-1]}"')
    assert not engine.decide(pod()).allowed
    assert engine.decide(config_map()).allowed


@pytest.mark.parametrize(
    ("document", "right", "wrong"),
    [
        (label_policy(), '["Pod"]', '["pod"]'),
        (label_policy(), '["Pod"]', "[]"),
        (label_policy(), '["Pod"]', "[7]"),
        (label_policy(), '"match"', '"when"'),
        (label_policy(), '{"kinds": ["Pod"]}}', '{"kinds": ["Secret"]}}, {"resources": {"types": ["Pod"]}}'),
        (CEL, '"resources"', '"things"'),
        (CEL, '"matchConstraints"', '"when"'),
    ],
)
def test_kinds_that_cannot_be_read_are_every_kind(document, right, wrong):
    assert not slipped(document, right, wrong).decide(pod()).allowed


def test_a_slip_does_not_make_an_audit_policy_refuse():
    assert slipped(label_policy(action="Audit"), '"match"', '"when"').decide(pod()).allowed
