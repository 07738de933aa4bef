"""`allowExistingViolations`: an update is not refused for a rule that the stored object fails too."""

from typing import Final

from proxy.model.errors import EvaluationError
from proxy.model.request import Request
from proxy.model.result import PASS, Action, Outcome, Status
from proxy.model.rule import Body
from proxy.model.scope import Scope
from proxy.policy.classic.match import settled

_EXISTING: Final = Outcome(Status.SKIP, "skipping the rule evaluation as pre-existing violations are allowed")


def allowing_existing(body: Body) -> Body:
    def run(scope: Scope) -> Outcome | None:
        outcome = body(scope)
        if outcome is PASS or outcome is None or outcome.status is not Status.FAIL:
            return outcome
        enforced = Action.DENY in scope.rule.action_for(scope)
        return _EXISTING if enforced and _failed_before(body, scope) else outcome

    return run


def _failed_before(body: Body, scope: Scope) -> bool:
    """Whether the rule would refuse the creation of the old object."""
    request = scope.request
    if request.old_object is None:
        return False
    changes = {"operation": "CREATE", "object": request.old_object, "oldObject": None}
    creation = Request({**request.raw, **changes})
    creation.received = request.received
    state = scope.object, scope.request_value, scope.bindings
    scope.request, scope.object, scope.bindings = creation, creation.object, {}
    scope.request_value = {**scope.request_value, **changes}
    try:
        outcome = body(scope) if settled(scope.rule.match.narrow(creation.shape), scope) else None
    except EvaluationError:
        return False
    finally:
        scope.request = request
        scope.object, scope.request_value, scope.bindings = state
    return outcome is not None and outcome.status is Status.FAIL
