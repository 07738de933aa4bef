"""A policy as it would be written to enforce what it now only audits."""

from proxy.policy.kind_registry import CLASSIC_POLICY_KINDS
from proxy.values.json import Json, dig, list_at, text_at


def enforced(document: Json) -> Json:
    """Overrides for chosen namespaces stay, since they are meant to outlast such a change."""
    kind, spec = text_at(document, "kind"), dig(document, "spec")
    if type(spec) is not dict:
        return document
    if kind in CLASSIC_POLICY_KINDS:
        spec = {**spec, "validationFailureAction": "Enforce"}
        if rules := list_at(spec, "rules"):
            spec["rules"] = [_enforced_rule(rule) for rule in rules]
    elif kind.endswith(("ValidatingPolicy", "ValidatingAdmissionPolicyBinding")):
        spec = {**spec, "validationActions": ["Deny"]}
    return {**document, "spec": spec}


def _enforced_rule(rule: Json) -> Json:
    if dig(rule, "validate", "failureAction"):
        rule = {**rule, "validate": {**rule["validate"], "failureAction": "Enforce"}}
    if checks := list_at(rule, "verifyImages"):
        rule = {**rule, "verifyImages": [_enforced_check(check) for check in checks]}
    return rule


def _enforced_check(check: Json) -> Json:
    return {**check, "failureAction": "Enforce"} if dig(check, "failureAction") else check
