"""What can be read from a rule as it is written, even from one that does not compile."""

from typing import Final

from proxy.documents.fields import Field
from proxy.lang.template.placeholders import has_variables
from proxy.model.request import OPERATIONS
from proxy.model.rule import Phase
from proxy.values.json import Json, dig, list_at, map_at

_CONNECTING: Final = ("/exec", "/attach", "/portforward", "/proxy")


def without_blanks(rule: Field) -> Field:
    """Dumps from older Kyverno versions hold `generate: {clone: {}, cloneList: {}}` in rules that generate nothing."""
    generate = dig(rule.value, "generate")
    is_blank = type(generate) is dict and all(value in (None, {}) for value in generate.values())
    return Field({**rule.value, "generate": None}, rule.path) if is_blank else rule


def phase_of(rule: Json) -> Phase:
    if acts_on_other_objects(rule):
        return Phase.GENERATE if dig(rule, "generate") else Phase.MUTATE_EXISTING
    return Phase.MUTATE if dig(rule, "mutate") else Phase.VALIDATE


def is_idempotent(rule: Json) -> bool:
    """A merge of constants is. Any other mutation may add to its own result, or build on it."""
    merge = dig(rule, "mutate", "patchStrategicMerge")
    return bool(merge) and not has_variables(merge)


def acts_on_other_objects(rule: Json) -> bool:
    """Such a rule has no say in the request that sets it off."""
    return bool(dig(rule, "generate") or dig(rule, "mutate", "targets")) and not dig(rule, "validate")


def with_operations(rule: Field) -> Field:
    """For a rule that acts on other objects. Only a filter that lists DELETE matches one, and not its alternatives."""
    filters = list_at(rule.value, "match", "any")
    if "DELETE" not in operations_of(rule.value) or not filters:
        return rule
    usual = {"operations": sorted(operations_of(rule.value) - {"DELETE"})}
    filters = [
        each | {"resources": each["resources"] | usual}
        if map_at(each, "resources") and not each["resources"].get("operations")
        else each
        for each in filters
    ]
    return Field(rule.value | {"match": rule.value["match"] | {"any": filters}}, rule.path)


def allows_existing_violations(rule: Json) -> bool:
    """A CEL rule never does: its author has `oldObject` for that."""
    validate = map_at(rule, "validate")
    return bool(validate) and not validate.get("cel") and validate.get("allowExistingViolations") is not False


def operations_of(rule: Json) -> frozenset[str]:
    """A rule that needs a new object has nothing to say to a DELETE, so the webhook need not be asked."""
    if acts_on_other_objects(rule):
        listed = [verb for each in descriptions(rule, "match") for verb in list_at(each, "operations")]
        if any(str(kind).endswith(_CONNECTING) for kind in kinds_in(rule, "match")):
            listed.append("CONNECT")
        return frozenset(verb for verb in OPERATIONS if verb in ("CREATE", "UPDATE", *listed))
    if phase_of(rule) is Phase.MUTATE:
        connects = any("CONNECT" in list_at(each, "operations") for each in descriptions(rule, "match"))
        return frozenset({"CREATE", "UPDATE", *(["CONNECT"] if connects else [])})
    needs_object = any(dig(rule, "validate", kind) for kind in ("pattern", "anyPattern", "podSecurity"))
    return frozenset(OPERATIONS) - {"DELETE"} if needs_object or dig(rule, "verifyImages") else frozenset(OPERATIONS)


def descriptions(rule: Json, section: str) -> list[Json]:
    """Each `resources` map of the rule's `match` or `exclude`."""
    group = dig(rule, section)
    return [map_at(each, "resources") for each in (group, *list_at(group, "any"), *list_at(group, "all"))]


def kinds_in(rule: Json, section: str) -> list[Json]:
    return [kind for each in descriptions(rule, section) for kind in list_at(each, "kinds")]
