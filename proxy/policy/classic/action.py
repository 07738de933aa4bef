"""Enforce or Audit: per policy, per rule and per namespace."""

from collections.abc import Callable
from typing import NamedTuple

from proxy.documents.fields import Field
from proxy.model.result import Action
from proxy.model.scope import Scope, Test
from proxy.policy.facts import FactRecorder
from proxy.policy.match.classic_filter import label_selector, namespace_labels
from proxy.values.wildcard import matches


class Actions(NamedTuple):
    action: Action | Callable[[Scope], Action]
    may_deny: bool


def compile_actions(spec: Field, validate: Field, recorder: FactRecorder) -> Actions:
    """The rule's overrides come first, then its own action, then the policy's overrides and action."""
    audit = Action.WARN if spec["emitWarning"].flag() else Action.AUDIT

    def action_of(field: Field) -> Action:
        enforces = field.choice("Enforce", "Audit", "enforce", "audit", default="Audit").lower() == "enforce"
        return Action.DENY if enforces else audit

    def overrides_of(field: Field) -> list[tuple[Test, Action]]:
        return [(_override_test(item, recorder), action_of(item["action"].required())) for item in field]

    overrides, otherwise = (
        overrides_of(spec["validationFailureActionOverrides"]),
        action_of(spec["validationFailureAction"]),
    )
    if validate["failureAction"]:
        overrides, otherwise = [], action_of(validate["failureAction"])
    overrides = overrides_of(validate["failureActionOverrides"]) + overrides
    may_deny = Action.DENY in (otherwise, *(action for _, action in overrides))
    if not overrides:
        return Actions(otherwise, may_deny)
    return Actions(lambda scope: next((action for test, action in overrides if test(scope)), otherwise), may_deny)


def _override_test(field: Field, recorder: FactRecorder) -> Test:
    field.only("action", "namespaces", "namespaceSelector")
    namespaces = field["namespaces"].texts()
    selector = label_selector(field["namespaceSelector"]) if field["namespaceSelector"] else None
    if field["namespaceSelector"].value:
        recorder.note_namespace_read(field["namespaceSelector"].path)

    def test(scope: Scope) -> bool:
        if namespaces and not any(matches(pattern, scope.request.shape.namespace) for pattern in namespaces):
            return False
        return bool(namespaces) if selector is None else selector.matches(namespace_labels(scope))

    return test
