"""The parts of a policy's status that describe its rules, as Kyverno writes them: `autogen` and `rulecount`."""

from typing import Final

import orjson

from proxy.documents.fields import Field, FieldError
from proxy.model.rule import Policy
from proxy.policy.kind_registry import CLASSIC_POLICY_KINDS
from proxy.values.json import Json, dig, list_at

_LARGEST_AUTOGEN: Final = 256 << 10
"""Bytes. With more, the object could grow past what the API server stores, and then get no status at all."""
_COUNTED: Final = ("validate", "mutate", "generate", "verifyImages")


def status_details(policy: Policy) -> dict[str, Json]:
    is_classic = policy.kind in CLASSIC_POLICY_KINDS
    try:
        autogen = {} if policy.problems else _classic_autogen(policy) if is_classic else _cel_autogen(policy)
        if len(orjson.dumps([[autogen]])) > _LARGEST_AUTOGEN:
            autogen = {}
    except (FieldError, orjson.JSONEncodeError):
        autogen = {}
    if not is_classic:
        return {"autogen": autogen} if autogen else {}
    return {"autogen": autogen, "rulecount": _rule_count(policy)}


def _written_rules(policy: Policy) -> list[Json]:
    from proxy.policy.classic.raw_rule import without_blanks

    return [without_blanks(Field(rule)).value for rule in list_at(policy.document, "spec", "rules")]


def _rule_count(policy: Policy) -> dict[str, int]:
    """Of the rules that the author wrote."""
    rules = _written_rules(policy)
    return {kind.lower(): sum(bool(dig(rule, kind)) for rule in rules) for kind in _COUNTED}


def _classic_autogen(policy: Policy) -> Json:
    from proxy.policy.classic.autogen import variants_of

    written = _written_rules(policy)
    generated = {(rule.generated_from, rule.name) for rule in policy.rules if rule.generated_from}
    variants = variants_of(Field(policy.document)["metadata"], written, offline=policy.offline)
    shown = [
        variant._replace(kinds=tuple(sorted(kind.split("/")[-1] for kind in variant.kinds))) for variant in variants
    ]
    rules = [
        {key: part for key, part in (variant.body_of(rule) | variant.selection_of(rule)).items() if part is not None}
        for rule in written
        for variant in shown
        if (rule["name"], variant.name_for(rule["name"])) in generated
    ]
    return {"rules": rules} if rules else {}


def _cel_autogen(policy: Policy) -> Json:
    if all(rule.generated_from is None for rule in policy.rules):
        return {}
    from proxy.policy.cel.autogen_status import autogen_configs

    configs = autogen_configs(policy.document["spec"])
    return {"configs": configs} if configs else {}
