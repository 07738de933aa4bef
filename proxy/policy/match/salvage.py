"""What a part of a policy with a mistake in it was meant to select. Where that cannot be told, it is everything."""

from collections.abc import Iterator
from typing import Final

from proxy.documents.fields import Field
from proxy.values.json import Json
from proxy.values.suggest import suggestion

EVERYTHING: Final = "*"
_MOST_KEYS: Final = 32
"""Comparing spellings is slow, and no real map of a policy has more."""


def field_like(holder: Json, name: str, *others: str) -> Json:
    """The field of that name, or else one whose name is a slip for it. `others` are fields that are no such slip."""
    if type(holder) is not dict:
        return None
    if holder.get(name) is not None or len(holder) > _MOST_KEYS:
        return holder.get(name)
    slips = (key for key in holder if key != name and key not in others and suggestion(key[:64], (name,)))
    return holder.get(min(slips, default=name))


def spec_meant(document: Json) -> Field:
    """Raises FieldError if there is none. A slip in its name is reported with the document's other unknown fields."""
    spec = Field(field_like(document, "spec"), ("spec",)).required()
    spec.mapping()
    return spec


def rules_meant(spec: Json) -> list[Json]:
    """Of a classic policy."""
    rules = field_like(spec, "rules", "applyRules")
    return rules if type(rules) is list else [rules if type(rules) is dict else {}] if rules else []


def meant_to_enforce(spec: Json, rule: Json) -> bool:
    """Whether a classic rule would refuse requests, but for a slip in the name of a field."""
    if field_like(rule, "mutate", "match", "validate", "generate"):
        return True
    action = field_like(field_like(rule, "validate", "mutate"), "failureAction", "failureActionOverrides")
    others = ("validationFailureActionOverrides", "failurePolicy")
    return (action or field_like(spec, "validationFailureAction", *others)) in ("Enforce", "enforce")


def kinds_meant(rule: Json) -> list[str]:
    """Of a classic rule."""
    return sorted(set(_kinds(field_like(rule, "match", "mutate"))))


def resources_meant(spec: Json) -> list[str]:
    """Of a CEL policy."""
    constraints = field_like(spec, "matchConstraints", "matchConditions", "targetMatchConstraints")
    rules = _listed(field_like(constraints, "resourceRules", "excludeResourceRules"))
    return sorted({name for rule in rules for name in _names(field_like(rule, "resources", "resourceNames"))})


def _kinds(block: Json) -> Iterator[str]:
    if type(block) is list and block:
        yield from (kind for each in block for kind in _kinds(each))
        return
    alternatives = field_like(block, "any")
    # Any filter of `all` that names kinds is a bound on the whole.
    filters = [block, *_listed(field_like(block, "all"))]
    named = [kinds for each in filters if (kinds := field_like(field_like(each, "resources") or each, "kinds"))]
    yield from (kind for kinds in named for kind in _names(kinds))
    if alternatives:
        yield from _kinds(alternatives)
    if not (named or alternatives) or (type(block) is dict and _has_stray_filters(block, alternatives)):
        yield EVERYTHING


def _has_stray_filters(block: dict[str, Json], alternatives: Json) -> bool:
    """Whether a list under an unknown key may hold further alternatives."""
    known = ("all", "subjects", "roles", "clusterRoles", "kinds")
    return any(type(value) is list and value is not alternatives and key not in known for key, value in block.items())


def _listed(value: Json) -> list[Json]:
    return value if type(value) is list and value else [value]


def _names(value: Json) -> list[str]:
    return [name if type(name) is str and name else EVERYTHING for name in _listed(value)]
