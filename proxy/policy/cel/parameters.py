"""`paramKind` and `paramRef`: the rule runs once for each object that they select."""

from typing import Final

from proxy.documents.fields import Field
from proxy.lang.cel.tree import CelNode, Op
from proxy.model.errors import Abort, LookupFailed
from proxy.model.lookup import HOLE, LookupFailure, ResourceOfKind
from proxy.model.result import PASS, Outcome, Status
from proxy.model.rule import Body
from proxy.model.scope import Scope
from proxy.policy.cel.library.resource import api_path
from proxy.policy.environment import Environment
from proxy.policy.match.classic_filter import label_selector
from proxy.values.json import Json, list_at, map_at

_ENTRY: Final = "params"


def _current(scope: Scope) -> Json:
    run = scope.run
    run.mark(run.parameter_taint)
    return run.parameter


PARAMS: Final = {"params": CelNode(Op.READ, object, _current, fetches=True)}


def check_reference(reference: Field) -> None:
    reference.only("name", "namespace", "selector", "parameterNotFoundAction")
    reference["parameterNotFoundAction"].choice("Allow", "Deny", default="Deny")
    if bool(reference["name"].text()) == bool(reference["selector"]):
        raise reference.error("it needs exactly one of name and selector")


class Parameters:
    def __init__(self, kind: Field, reference: Field, env: Environment) -> None:
        kind.only("apiVersion", "kind")
        check_reference(reference)
        self._access = env.access
        self._kind = ResourceOfKind(kind["apiVersion"].required().text(), kind["kind"].required().text())
        self._name, self._namespace = reference["name"].text(), reference["namespace"].text()
        self._selector = label_selector(reference["selector"])
        self._required = reference["parameterNotFoundAction"].text("Deny") == "Deny"
        # The plural is known only from discovery. This guess serves the checks that are possible at load.
        lower = self._kind.kind.lower()
        plural = "secrets" if lower == "secret" else "configmaps" if lower == "configmap" else HOLE
        env.access.check_api(reference, api_path(self._kind.api_version, plural, self._namespace or HOLE, self._name))

    def _find(self, scope: Scope) -> list[Json]:
        known = scope.fetch(self._kind, _ENTRY)
        namespace = self._namespace or (scope.request.shape.namespace if known["namespaced"] else "")
        if known["namespaced"] and not namespace:
            raise Abort("paramRef needs a namespace when the object has none")
        if namespace and not known["namespaced"]:
            raise Abort("paramRef cannot have a namespace, as paramKind is cluster-scoped")
        path = api_path(self._kind.api_version, known["resource"], namespace, self._name)
        try:
            found = self._access.read_api(scope, _ENTRY, path)
        except LookupFailed as error:
            if error.failure != LookupFailure.NOT_FOUND:
                raise
            return []
        if self._name:
            return [found]
        items = scope.each(list_at(found, "items"))
        return [item for item in items if self._selector.matches(map_at(item, "metadata", "labels"))]

    def for_each(self, body: Body) -> Body:
        """The first failure decides. A mutation sees the work of the one before."""

        def run(scope: Scope) -> Outcome | None:
            found, marks = scope.traced(self._find)
            if not found and self._required:
                raise Abort("no params found")
            result: Outcome | None = None
            for each in scope.each(found):
                scope.run.take_parameter(each, marks)
                outcome = body(scope)
                if outcome is not None and outcome.status is Status.FAIL:
                    return outcome
                if result is None or result.status is Status.SKIP or (outcome and outcome.patched is not None):
                    result = outcome
            return result if found else PASS

        return run
