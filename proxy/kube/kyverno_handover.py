"""The two entries in Kyverno's ConfigMap by which it hands its requests over, and how they show in its webhooks.

The API server reads each webhook configuration on its own, so no write switches two engines at the same instant.
Instead each request says who has mutated it: we leave a note in the object, and Kyverno passes over what has one.
"""

from collections.abc import Iterable
from typing import Final

from proxy.values.json import Json, list_at, text_at

YIELDING: Final = {
    "name": "not-mutated-by-admission-proxy",
    "expression": "object == null || !has(object.metadata) || !has(object.metadata.selfLink)"
    ' || !object.metadata.selfLink.startsWith("admission-proxy:")',
}
"""A matchCondition."""

RETIRED_LABEL: Final = "admission-proxy/took-over"
RETIRING: Final = tuple({"key": RETIRED_LABEL, "operator": operator} for operator in ("Exists", "DoesNotExist"))
"""Expressions of an objectSelector that no object satisfies."""

RESOURCE_MUTATING: Final = "kyverno-resource-mutating-webhook-cfg"
RESOURCE_VALIDATING: Final = "kyverno-resource-validating-webhook-cfg"


def hooks_of(configurations: Iterable[Json], *names: str) -> list[Json]:
    chosen = (each for each in configurations if text_at(each, "metadata", "name") in names)
    return [hook for each in chosen for hook in list_at(each, "webhooks")]


def is_retired(hook: Json) -> bool:
    return all(term in list_at(hook, "objectSelector", "matchExpressions") for term in RETIRING)


def yields(hook: Json) -> bool:
    return YIELDING in list_at(hook, "matchConditions") or is_retired(hook)


def mutates_for(hook: Json, *, cel: bool) -> bool:
    """Whether a mutating webhook runs MutatingPolicies, or else classic policies. Those for images run neither."""
    name = text_at(hook, "name")
    return "mpol" in name if cel else "mpol" not in name and "ivpol" not in name
