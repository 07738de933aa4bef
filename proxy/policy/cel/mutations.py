"""The `mutations` of a MutatingPolicy or a MutatingAdmissionPolicy."""

from collections.abc import Callable
from typing import Final

from proxy.documents.fields import Field
from proxy.lang.cel.library.export import to_json
from proxy.model.errors import EvaluationError
from proxy.model.result import PASS, Outcome, Status
from proxy.model.rule import Body
from proxy.model.scope import Scope
from proxy.policy.cel.autogen import SPEC, SPEC_AND_LABELS, PodTemplatePath
from proxy.policy.cel.expressions import Expression, Expressions
from proxy.policy.cel.patches import apply_operations
from proxy.rules.patch.apply_configuration import apply_configuration
from proxy.rules.patch.taint import read_for_patch
from proxy.values.json import Json

_MEMBERS: Final = {"ApplyConfiguration": "applyConfiguration", "JSONPatch": "jsonPatch"}


class Mutations:
    def __init__(
        self,
        field: Field,
        expressions: Expressions,
        template: PodTemplatePath,
        patch_template: PodTemplatePath,
        *,
        replaces_atomic: bool = True,
    ) -> None:
        """Under autogen, `template` is where configurations go, and `patch_template` where JSON patches do."""
        self._replaces_atomic = replaces_atomic
        self._steps: list[tuple[Expression, bool, PodTemplatePath]] = []
        for entry in field:
            member = _MEMBERS[entry.only("patchType", *_MEMBERS.values())["patchType"].required().choice(*_MEMBERS)]
            for other in _MEMBERS.values():
                if other != member and entry[other]:
                    raise entry[other].error(f"it would never run, as patchType is {entry['patchType'].text()}")
            text = entry[member].required().only("expression")["expression"]
            if member == "jsonPatch":
                expression = expressions.check(text, list, rewrite=patch_template.moving(SPEC))
                self._steps.append((expression, True, patch_template))
            else:
                expression = expressions.check(text, dict, rewrite=template.moving(SPEC_AND_LABELS))
                self._steps.append((expression, False, template))

    def body(self) -> Body:
        """Each mutation sees the work of those before it, through the variables too."""
        steps = [_step(*step, self._replaces_atomic) for step in self._steps]

        def run(scope: Scope) -> Outcome | None:
            original = scope.object
            if original is None:
                return None
            for step in steps:
                if (patched := step(scope)) is not scope.object:
                    scope.replace_object(patched)
                    scope.run.forget_variables()
            return PASS if scope.object is original else Outcome(Status.PASS, "mutated", patched=scope.object)

        return run


def _step(
    expression: Expression, is_patch: bool, template: PodTemplatePath, replaces_atomic: bool
) -> Callable[[Scope], Json]:
    read = expression.reader()

    def step(scope: Scope) -> Json:
        try:
            change = to_json(scope, read_for_patch(read, scope))
            if is_patch:
                return apply_operations(scope.object, change, template.path)
            return apply_configuration(scope, scope.object, change, template.path, replaces_atomic=replaces_atomic)
        except EvaluationError as error:
            error.within(expression.label)
            raise

    return step
