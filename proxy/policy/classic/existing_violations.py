"""`allowExistingViolations`: an update is excused if each of its failures is one that the stored object has too."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Final

from proxy.model.errors import Abort, EvaluationError, origin_of
from proxy.model.request import Request
from proxy.model.result import PASS, Action, Outcome, Status
from proxy.model.rule import Body
from proxy.model.scope import Scope
from proxy.policy.classic.rule import BodyBuilder
from proxy.policy.match.classic import settled
from proxy.values.json import Json

if TYPE_CHECKING:
    from proxy.policy.classic.updates.survey import Census, Violation

_EXCUSED: Final = "skipping the rule evaluation as pre-existing violations are allowed"
_WORSE: Final = " (the stored object fails this rule too, but the update adds or changes a violation)"
_AS_CREATION: Final = {"operation": "CREATE", "subResource": "", "requestSubResource": ""}
_WRITTEN_FIELDS: Final = {"ephemeralcontainers": "ephemeralContainers", "resize": "resources", "scale": "replicas"}
"""What a subresource writes, where that is not the field of its own name."""


def allowing_existing(body: Body, with_exceptions: Callable[[Body], Body]) -> Body:
    def run(scope: Scope) -> Outcome | None:
        outcome = body(scope)
        if outcome is PASS or outcome is None or outcome.status is not Status.FAIL:
            return outcome
        if scope.request.old_object is None or Action.DENY not in scope.rule.action_for(scope):
            return outcome
        try:
            return _ratcheted(outcome, scope, with_exceptions)
        except (Exception, Abort) as stop:
            # The failure stands. As an error it would be admitted under `failurePolicy: Ignore`.
            return outcome._replace(cause=f"it could not be compared with the stored object: {_summary(stop)}")

    return run


def _summary(stop: BaseException) -> str:
    """The part of an error that quotes no value."""
    if isinstance(stop, Abort):
        return stop.message
    return stop.kind if isinstance(stop, EvaluationError) else origin_of(stop)


def _ratcheted(failed: Outcome, scope: Scope, with_exceptions: Callable[[Body], Body]) -> Outcome:
    before = _census(scope, {"object": scope.request.old_object}, with_exceptions)
    if not any(failure.excusable for failure in before.failures):
        return failed
    now = _census(scope, {})
    if not (now.complete and now.failures and all(failure.excusable for failure in now.failures)):
        return failed
    if not _all_among(now.failures, before):
        return failed._replace(message=failed.message + _WORSE)
    suspect = [failure for failure in now.failures if _may_forbid_the_write(failure, scope.request)]
    if suspect and not _all_among(suspect, _census(scope, _AS_CREATION)):
        return failed
    return Outcome(Status.SKIP, f"{_EXCUSED}: {failed.message}", excused=True)


def _all_among(failures: "list[Violation]", census: "Census") -> bool:
    """Failures are counted, so a second one that is just like the first is new."""
    return Counter(each.identity for each in failures) <= Counter(each.identity for each in census.failures)


def _may_forbid_the_write(failure: "Violation", request: Request) -> bool:
    """Whether the rule may use the content only to say which objects are frozen, or may not be scaled or debugged.

    Such a rule lets the same content be created, so what is stored is no violation that predates it.
    """
    if subresource := request.shape.subresource:
        return _WRITTEN_FIELDS.get(subresource, subresource) not in failure.words
    return failure.is_denial


def _census(
    scope: Scope, changes: Mapping[str, Json], with_exceptions: Callable[[Body], Body] = lambda body: body
) -> "Census":
    """The rule's failures for a request that differs from this one by `changes`."""
    from proxy.policy.classic.updates.survey import Census  # Only an update that fails needs it.

    build = scope.rule.build
    assert isinstance(build, BodyBuilder)

    def survey(scope: Scope) -> Census:
        census = Census(scope)
        if settled(scope.rule.match.narrow(scope.request.shape), scope):
            with_exceptions(lambda scope: build.survey(scope, census))(scope)
        return census

    request, value = scope.request.changed(changes), changes.get("object", scope.object)
    trace = scope.trace if build.names.explain else []
    scope.start_trace([])
    scope.run.forget_computed()
    try:
        return scope.supposing(survey, request, value, {**scope.request_value, **changes})
    finally:
        scope.run.forget_computed()
        scope.start_trace(trace)
