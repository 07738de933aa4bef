"""Runs steps. Each has its own exception boundary, so one rule's failure leaves the others to decide."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Final, TypeVar

from proxy.engine.step import Step
from proxy.model.errors import (
    Abort,
    DataTooLarge,
    DeadlineExceeded,
    EvaluationError,
    LookupFailed,
    Pending,
    Suspend,
    origin_of,
)
from proxy.model.lookup import LookupFailure, Reply
from proxy.model.result import PASS, Action, Outcome, Result, Status
from proxy.model.scope import Scope
from proxy.model.taint import HIDDEN, REDACTED
from proxy.values.json import Json

T = TypeVar("T")

_TIMED_OUT: Final = Reply(failure=LookupFailure.TIMED_OUT)
_APPLIED: Final = (Status.PASS, Status.FAIL)
_LONGEST_DETAIL: Final = 1024


def validate(
    steps: Sequence[Step], scope: Scope, keep_passes: bool = False, suspended: list[Step] | None = None
) -> list[Result]:
    """With `suspended`, a step that cannot finish in this scope is put there and the others go on."""
    results: list[Result] = []
    for step in steps:
        scope.rule = step.rule
        try:
            try:
                outcome = step.run(scope)
            except (Exception, Pending, Abort) as stop:
                outcome = _recover(step, scope, stop)
            if outcome is not PASS or keep_passes:
                results += _conclude(step, scope, outcome, keep_passes)
        except Suspend:
            if suspended is None:
                raise
            suspended.append(step)
        if scope.bindings or scope.replies is not None:
            scope.restart()
    return results


def mutate(steps: Sequence[Step], scope: Scope, keep_passes: bool = False) -> list[Result]:
    """Each rule sees the work of those before it. The final object is `scope.object`."""
    results: list[Result] = []
    again: list[tuple[list[Step], Json]] = []
    for policy, group in groupby(steps, key=lambda step: step.rule.policy):
        own = list(group)
        results += _mutate_by_policy(own, scope, keep_passes)
        if policy.reinvoke:
            again.append((own, scope.object))
    for own, left_behind in again:
        if scope.object is not left_behind:
            repeated = _mutate_by_policy(own, scope, keep_passes=False)
            results += [result for result in repeated if result.outcome.status in (Status.FAIL, Status.ERROR)]
    scope.base = scope.object
    return results


def _mutate_by_policy(steps: Sequence[Step], scope: Scope, keep_passes: bool) -> list[Result]:
    results: list[Result] = []
    untouched, deadline = scope.object, scope.review_deadline
    if steps[0].rule.policy.namespace:
        # Or a namespace could leave no time for a cluster policy that comes later and fails open.
        scope.review_deadline = (scope.request.received + deadline) / 2
    for step in steps:
        scope.started = scope.host.clock()
        scope.base = scope.object
        found = validate((step,), scope, keep_passes)
        patched = found[-1].outcome.patched if found else None
        _restore(scope, scope.base if patched is None else patched)
        results += found
    scope.review_deadline = deadline
    if not steps[0].rule.policy.fail_closed and any(result.outcome.status is Status.ERROR for result in results):
        _restore(scope, untouched)
    return results


def _restore(scope: Scope, value: Json) -> None:
    if scope.object is not value:
        scope.replace_object(value)


def _conclude(step: Step, scope: Scope, outcome: Outcome | None, keep_passes: bool) -> list[Result]:
    results = [] if outcome is None else [_final(step, scope, outcome)]
    for later in step.otherwise:
        if results and results[-1].outcome.status in _APPLIED:
            break
        scope.restart()
        _restore(scope, scope.base)
        scope.rule = later.rule
        try:
            outcome = later.run(scope)
        except (Exception, Pending, Abort) as stop:
            outcome = _recover(later, scope, stop)
        if outcome is PASS and not keep_passes:
            break
        if outcome is not None:
            results.append(_final(later, scope, outcome))
    return results


def _final(step: Step, scope: Scope, outcome: Outcome) -> Result:
    result = _result(scope, outcome)
    if scope.confirmable and result.denies:
        return _confirmed(step, scope, result) or result._replace(outcome=PASS)
    return result


def _result(scope: Scope, outcome: Outcome) -> Result:
    rule = scope.rule
    if isinstance(rule.action, Action):
        return Result(rule, outcome, rule.action)
    action = Action.DENY if rule.may_deny else Action.AUDIT
    if outcome.status in (Status.FAIL, Status.ERROR):
        # If the namespace cannot be read, the strictest action that the rule has stands.
        try:
            action = _with_lookups(rule.action, scope, None)
        except (EvaluationError, Abort):
            return Result(rule, outcome, action)
    return Result(rule, outcome, action)


def _confirmed(step: Step, scope: Scope, denial: Result) -> Result | None:
    """A denial that rests on cached data is decided again on live reads. If they fail, it stands."""
    replies = scope.replies or {}
    cached = [lookup for lookup, reply in replies.items() if reply.cached]
    fresh = {lookup: reply for lookup, reply in replies.items() if not reply.cached}
    scope.live = True
    scope.replies = fresh
    try:
        outcome = _recover(step, scope, Pending(cached))
        answered = all(
            lookup in fresh and fresh[lookup].failure in (None, LookupFailure.NOT_FOUND) for lookup in cached
        )
        if not answered or (outcome is not None and outcome.timed_out):
            return denial
        return None if outcome is None else _result(scope, outcome)
    finally:
        scope.live = False


def _recover(step: Step, scope: Scope, stop: BaseException) -> Outcome | None:
    """The outcome of a run that stopped early: an error, or that of a new run once its lookups are there."""
    if isinstance(stop, Pending):
        try:
            return _with_lookups(step.run, scope, stop)
        except (Exception, Abort) as error:
            return _error(error, scope)
    return _error(stop, scope)


def _with_lookups(run: Callable[[Scope], T], scope: Scope, pending: Pending | None) -> T:
    while True:
        if pending is not None:
            _wait(pending, scope)
        try:
            return run(scope)
        except Pending as more:
            # Without its traceback, which would keep this frame's fetched data alive in a cycle.
            pending = more.with_traceback(None)


def _wait(pending: Pending, scope: Scope) -> None:
    lookups = list(dict.fromkeys(pending.lookups))
    scope.check_lookup_count(len(lookups))
    replies = scope.replies if scope.replies is not None else {}
    # The rule runs again from its start, so it need not hold what it has built while it waits.
    pending.__traceback__ = None
    confirmable = scope.confirmable
    scope.restart(replies)
    scope.confirmable = confirmable
    _restore(scope, scope.base)
    arrived = scope.host.wait(lookups, scope) or [_TIMED_OUT] * len(lookups)
    replies.update(zip(lookups, arrived, strict=True))


def _error(stop: BaseException, scope: Scope) -> Outcome:
    uid = f" (request {scope.request.uid})" if scope.request.uid else ""
    if isinstance(stop, DataTooLarge):
        return Outcome(Status.ERROR, stop.message + uid, cause=stop.cause, fails_closed=True)
    if isinstance(stop, Abort):
        timed_out = isinstance(stop, DeadlineExceeded)
        return Outcome(Status.ERROR, stop.message + uid, cause=stop.cause, timed_out=timed_out)
    if isinstance(stop, LookupFailed):
        return Outcome(Status.ERROR, stop.kind + uid, cause=stop.cause)
    if isinstance(stop, EvaluationError):
        detail, suffix = (REDACTED, uid) if scope.taint & HIDDEN else (stop.detail[:_LONGEST_DETAIL], "")
        return Outcome(Status.ERROR, (f"{stop.kind}: {detail}" if stop.detail else stop.kind) + suffix, misfit=True)
    why = ": the rule's values or variables are nested too deeply" if isinstance(stop, RecursionError) else ""
    return Outcome(Status.ERROR, f"internal error{why}{uid}", cause=origin_of(stop))
