"""The small policy that takes the place of those that a namespace has no room for, so that none ends unnoticed."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Final, NamedTuple

import orjson

from proxy.documents.files import Document
from proxy.model.request import OPERATIONS
from proxy.policy.classic import raw_rule as outline
from proxy.policy.match.kind_pattern import parse_kind
from proxy.policy.match.salvage import EVERYTHING, kinds_meant, resources_meant, rules_meant
from proxy.values.json import Json, dig, list_at, map_at

NAME: Final = "policies-past-the-size-limit"

_MOST_KINDS: Final = 8
_MOST_RULES: Final = 10_000
_MOST_MATCHES: Final = 64
_LONGEST_KIND: Final = 128
_WITH_SUBRESOURCES: Final = "*/*"
_ONLY_WRITING: Final = ("GeneratingPolicy", "DeletingPolicy", "CleanupPolicy")


class Claim(NamedTuple):
    """No less than the requests that a policy would judge."""

    kinds: frozenset[str]
    operations: frozenset[str]
    refuses: bool
    """Whether a rule of it that cannot run refuses the request."""


WIDEST_CLAIM: Final = Claim(frozenset({EVERYTHING, _WITH_SUBRESOURCES}), frozenset(OPERATIONS), True)


def claim_of(policy: Json) -> Claim | None:
    """None for a policy that is not for admission."""
    spec = dig(policy, "spec")
    if policy["kind"].endswith(_ONLY_WRITING) or dig(spec, "targetMatchConstraints"):
        return None
    if dig(spec, "admission") is False or dig(spec, "evaluation", "admission", "enabled") is False:
        return None
    if policy["kind"] == "Policy":
        rules = rules_meant(spec)
        kinds, operations = _classic_reach(rules)
        enforces = _says_enforce(spec) or any(map(_may_refuse, filter(None, rules)))
    else:
        kinds = {"Pod" if name == "pods" else name for name in resources_meant(spec)}
        operations = _operations(list_at(spec, "matchConstraints", "resourceRules"))
        actions = list_at(spec, "validationActions")
        enforces = not actions or any(action not in ("Audit", "Warn") for action in actions)
    ignores = (dig(spec, "webhookConfiguration", "failurePolicy") or dig(spec, "failurePolicy")) == "Ignore"
    return _shared(Claim(_few(kinds), frozenset(operations), enforces and not ignores)) if operations else None


def stand_in(namespace: str, claims: frozenset[Claim]) -> Document:
    rules = []
    for action, refuses in (("Enforce", True), ("Audit", False)):
        chosen = {claim for claim in claims if claim.refuses is refuses}
        message = "a policy for this request is past the namespace's size limit and cannot run; its status says so"
        validate = {"failureAction": action, "allowExistingViolations": False, "message": message, "deny": {}}
        for number, kind in enumerate(sorted(_few({kind for claim in chosen for kind in claim.kinds}))):
            asking = [claim for claim in chosen if kind in claim.kinds or "*" in kind]
            resources = {"kinds": [kind], "operations": sorted({verb for each in asking for verb in each.operations})}
            rules.append(
                {"name": f"{action.lower()}-{number}", "match": {"resources": resources}, "validate": validate}
            )
    # The name is the same in every namespace, and a stored Policy cannot have it, as it ends in a dot.
    metadata = {"name": f"{NAME}.", "namespace": namespace}
    value = {"apiVersion": "kyverno.io/v1", "kind": "Policy", "metadata": metadata, "spec": {"rules": rules}}
    return Document(value, f"Policy/{namespace}/{NAME}")


def _classic_reach(rules: list[Json]) -> tuple[set[str], set[str]]:
    distinct = {(orjson.dumps(dig(rule, "match")), outline.operations_of(rule)): rule for rule in rules[:_MOST_RULES]}
    if len(distinct) > _MOST_MATCHES or len(rules) > _MOST_RULES:
        return {EVERYTHING, _WITH_SUBRESOURCES}, set(OPERATIONS)
    kinds: set[str] = set()
    operations: set[str] = set()
    for rule in distinct.values():
        if not outline.acts_on_other_objects(rule):
            kinds.update(kinds_meant(rule))
            operations |= outline.operations_of(rule) & _operations(filter(None, outline.descriptions(rule, "match")))
    return kinds, operations


def _may_refuse(rule: Json) -> bool:
    """Any part may hold the action, since the name of `validate` may have a slip in it."""
    return bool(map_at(rule, "mutate")) or _says_enforce(rule) or any(map(_says_enforce, map_at(rule).values()))


def _says_enforce(holder: Json) -> bool:
    """Whether a field of it does, or a field of an entry in one of its lists, as overrides and image checks are."""
    values = list(map_at(holder).values())
    values += [value for each in values if type(each) is list for item in each for value in map_at(item).values()]
    return "Enforce" in values or "enforce" in values


def _operations(filters: Iterable[Json]) -> set[str]:
    listed = [list_at(each, "operations") for each in filters]
    if not listed or not all(listed) or any(verb not in OPERATIONS for each in listed for verb in map(str, each)):
        return set(OPERATIONS)
    return {verb for each in listed for verb in each}


def _few(kinds: set[str]) -> frozenset[str]:
    if len(kinds) <= _MOST_KINDS and all(len(kind) <= _LONGEST_KIND for kind in kinds):
        return frozenset(kinds)
    return frozenset({EVERYTHING, *([_WITH_SUBRESOURCES] if any(map(_may_name_subresource, kinds)) else [])})


def _may_name_subresource(kind: str) -> bool:
    try:
        return len(kind) > _LONGEST_KIND or bool(parse_kind(kind).subresource)
    except ValueError:
        return True


@lru_cache(maxsize=256)
def _shared(claim: Claim) -> Claim:
    """Most policies make one of a few claims, so equal ones are held once."""
    return claim
