"""Whether a policy can judge stored objects, which do not say who wrote them or what they were before.

Only scans and reports ask, so it is worked out on first use.
"""

import hashlib
from typing import Final

import orjson

from proxy.model.facts import ScanFacts
from proxy.model.rule import Policy, PolicyException
from proxy.policy.kind_registry import CLASSIC_POLICY_KINDS
from proxy.policy.meaning import NO_REPORTS_LABEL
from proxy.policy.request_needs import reads_clock, reads_old_object, reads_requester, selects_by_requester
from proxy.values.json import Json, dig, list_at, map_at, text_at

_MATCH_CONDITIONS: Final = ("matchConditions", "webhookConfiguration")


def scan_facts(policy: Policy) -> ScanFacts:
    if policy.scan_facts is None:
        policy.scan_facts = _read(policy)
    return policy.scan_facts


def counts_in_scans(exception: PolicyException) -> bool:
    spec = map_at(exception.document, "spec")
    return spec.get("background") is not False and not selects_by_requester(spec)


def _read(policy: Policy) -> ScanFacts:
    spec = map_at(policy.document, "spec")
    if policy.kind in CLASSIC_POLICY_KINDS:
        rules = {text_at(rule, "name"): rule for rule in list_at(spec, "rules")}
        is_wanted = spec.get("background") is not False
    else:
        rules = {"": {key: part for key, part in spec.items() if key not in _MATCH_CONDITIONS}}
        is_wanted = dig(spec, "evaluation", "background", "enabled") is not False
    conditions = {key: spec.get(key) for key in _MATCH_CONDITIONS}
    needs_requester = any(selects_by_requester(rule) or reads_requester(rule) for rule in rules.values())
    return ScanFacts(
        reported=NO_REPORTS_LABEL not in map_at(policy.document, "metadata", "labels"),
        # A match condition usually leaves a few users out, so the rule still holds for an object with no known writer.
        scanned=is_wanted and not needs_requester,
        reads_requester=needs_requester or reads_requester(conditions),
        reads_clock=reads_clock(spec),
        comparing_rules=frozenset(name for name, rule in rules.items() if reads_old_object([rule, conditions])),
        digest=_digest(spec),
    )


def _digest(spec: Json) -> str:
    try:
        text = orjson.dumps(spec, option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError:  # A file can hold an integer of any size.
        text = ascii(spec).encode()
    return hashlib.sha256(text).hexdigest()[:16]
