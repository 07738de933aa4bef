"""Runs steps. Each has its own exception boundary, so one rule's failure leaves the others to decide.

A rule is a plain function, which cannot wait. It stops in one of three ways instead:

- `Pending`: it needs lookups that are not at hand. We have the runtime fetch them, and run the rule again from its
  start. The replies are kept between such runs, so each run gets further than the one before.
- `Suspend`: the runtime cannot wait or compute any longer on this stack. The driver runs the step again on a greenlet.
- Any other exception: the rule's outcome is an error, which its policy's `failurePolicy` then weighs.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Final, TypeVar

from proxy.engine.step import Step
from proxy.model.errors import (
    Abort,
    DeadlineExceeded,
    EvaluationError,
    ImageDenied,
    Inexcusable,
    LookupFailed,
    Pending,
    Suspend,
    origin_of,
)
from proxy.model.lookup import TIMED_OUT, LookupFailure
from proxy.model.result import PASS, Action, Outcome, Result, Status, result_of, worded
from proxy.model.rule import Policy
from proxy.model.scope import Scope
from proxy.model.taint import HIDDEN, error_text
from proxy.values.json import Json

T = TypeVar("T")

_UNIT: Final = attrgetter("unit")
_APPLIED: Final = (Status.PASS, Status.FAIL)
_UNWANTED: Final = (Status.FAIL, Status.ERROR)
_SKIP: Final = Status.SKIP
_NO_OUTCOME: Final = object()


def validate(
    steps: Sequence[Step], scope: Scope, keep_passes: bool = False, suspended: list[Step] | None = None
) -> list[Result]:
    """With `suspended`, a step that cannot finish in this scope is put there and the others go on."""
    results: list[Result] = []
    run, unkept = scope.run, _NO_OUTCOME if keep_passes else PASS
    for step in steps:
        scope.rule = step.rule  # `Scope.turn_to` is written out, as the call would cost more than many a rule.
        try:
            try:
                body = step.run  # Python calls a slot's value sooner from a local name.
                outcome = body(scope)
            except (Exception, Pending, Abort) as stop:
                outcome = _recover(step, scope, stop)
            # A plain pass is by far the most common outcome, and the webhook makes no result for it.
            if outcome is not unkept:
                if step.otherwise:
                    results += _until_one_applies(step, scope, outcome, keep_passes)
                elif outcome is not None and (
                    # Nor for a skip, unless it lets something through that the rule would have refused.
                    outcome.status is not _SKIP or keep_passes or outcome.exceptions or outcome.excused
                ):
                    results.append(_final(step, scope, outcome))
        except Suspend:
            if suspended is None:
                raise
            suspended.append(step)
        if run.used:
            run.reset()
    return results


def mutate(steps: Sequence[Step], scope: Scope, keep_passes: bool = False, keep_changes: bool = True) -> list[Result]:
    """Each rule sees the work of those before it. The final object is `scope.object`."""
    results: list[Result] = []
    again: list[tuple[Policy, list[Step], Json]] = []
    for policy, group in groupby(steps, key=_UNIT):
        if policy is None:
            results += _mutate_in_turn(group, scope, keep_passes, keep_changes)
            continue
        own = list(group)
        results += _mutate_by_policy(policy, own, scope, keep_passes, keep_changes)
        if policy.reinvoke:
            again.append((policy, own, scope.object))
    # Under `reinvocationPolicy: IfNeeded`, a policy runs once more if a later one changed the object. Its passes are
    # counted already, so only what goes wrong is added.
    for policy, own, left_behind in again:
        if scope.object is not left_behind:
            repeated = _mutate_by_policy(policy, own, scope, keep_passes=False, keep_changes=False)
            results += [result for result in repeated if result.outcome.status in _UNWANTED]
    return results


def _mutate_by_policy(
    policy: Policy, steps: Iterable[Step], scope: Scope, keep_passes: bool, keep_changes: bool
) -> list[Result]:
    untouched = scope.object
    if policy.namespace:
        # A namespace's policy stops at half the review's time. If it could use it all, a cluster policy that comes
        # later and fails open would time out, and so be switched off.
        results = scope.in_half_the_time(partial(_mutate_in_turn, steps, scope, keep_passes, keep_changes))
    else:
        results = _mutate_in_turn(steps, scope, keep_passes, keep_changes)
    if not policy.fail_closed and any(result.outcome.status is Status.ERROR for result in results):
        # The request is admitted despite the error, and must not carry half of the policy's work.
        scope.settle(untouched)
    return results


def _mutate_in_turn(steps: Iterable[Step], scope: Scope, keep_passes: bool, keep_changes: bool) -> list[Result]:
    """Mutations cannot run side by side, so each rule's timeout counts from its own start."""
    results: list[Result] = []
    run = scope.run
    for step in steps:
        scope.rule = step.rule
        scope.start_clock()
        try:
            body = step.run
            outcome = body(scope)
        except (Exception, Pending, Abort) as stop:
            outcome = _recover(step, scope, stop)
        if outcome is None:
            patched, is_kept = None, bool(step.otherwise)
        elif (patched := outcome.patched) is None:
            is_kept = keep_passes or outcome.status in _UNWANTED or bool(step.otherwise and outcome is not PASS)
        else:
            is_kept = keep_passes or keep_changes or step.rule.policy.warns_of_mutations
        if is_kept or (outcome is not None and (outcome.exceptions or outcome.annotations)):
            found = _until_one_applies(step, scope, outcome, keep_passes)
            patched = found[-1].outcome.patched if found else None
            results += found
        if run.used:
            run.reset()
        if patched is not None:
            scope.settle(patched)
        elif scope.object is not scope.base:
            scope.replace_object(scope.base)
    return results


def _until_one_applies(step: Step, scope: Scope, outcome: Outcome | None, keep_passes: bool) -> list[Result]:
    """The results of a step that gave `outcome`, which is None if the rule did not match.

    Under `applyRules: One`, the policy's later rules are tried in order until one has passed or failed. A skip or an
    error gives the next rule its turn.
    """
    results = [] if outcome is None else [_final(step, scope, outcome)]
    for later in step.otherwise:
        if results and results[-1].outcome.status in _APPLIED:
            break
        scope.restart()
        scope.turn_to(later.rule)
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
    """A cache may lag, so a denial that read cached data is confirmed. It is a pass if the rule then does not match."""
    rule = step.rule
    action = rule.action
    if outcome.patched is not None:
        outcome = worded(outcome, scope.request)
    result = result_of((rule, outcome, action if type(action) is Action else _action_here(scope, outcome)))
    if scope.run.confirmable and result.denies and scope.confirms_denials:
        return scope.reading_live(partial(_confirmed, step, scope, result)) or result._replace(outcome=PASS)
    return result


def _action_here(scope: Scope, outcome: Outcome) -> Action:
    """The rule's action may depend on the namespace's labels, which are read only for a failure or an error."""
    rule = scope.rule
    if isinstance(rule.action, Action):
        return rule.action
    if outcome.status in (Status.FAIL, Status.ERROR):
        # If the namespace cannot be read, the strictest action that the rule has stands.
        with suppress(EvaluationError, Abort):
            return _with_lookups(rule.action, scope, None)
    return Action.DENY if rule.may_deny else Action.AUDIT


def _confirmed(step: Step, scope: Scope, denial: Result) -> Result | None:
    """Runs the rule again with a live read in place of each cached reply.

    The denial stands unless every such read is answered in time, since an error in its place would admit the request
    under `failurePolicy: Ignore`. "Not found" counts as an answer.
    """
    cached = scope.run.drop_cached_replies()
    outcome = _recover(step, scope, Pending(cached))
    fresh = scope.run.replies
    answered = all(lookup in fresh and fresh[lookup].failure in (None, LookupFailure.NOT_FOUND) for lookup in cached)
    if not answered or (outcome is not None and outcome.timed_out):
        return denial
    if outcome is None:
        return None
    outcome = outcome if outcome.patched is None else worded(outcome, scope.request)
    return Result(scope.rule, outcome, _action_here(scope, outcome))


def _recover(step: Step, scope: Scope, stop: BaseException) -> Outcome | None:
    """The outcome of a run that stopped early: an error, or that of a new run once its lookups are there."""
    if isinstance(stop, Pending):
        try:
            return _with_lookups(step.run, scope, stop)
        except (Exception, Abort) as error:
            return _error(error, scope)
    return _error(stop, scope)


def _with_lookups(run: Callable[[Scope], T], scope: Scope, pending: Pending | None) -> T:
    """Waits and runs in turn until a run asks for nothing more. `max-lookups` bounds the rounds."""
    while True:
        if pending is not None:
            _wait(pending, scope)
        try:
            return run(scope)
        except Pending as more:
            # Without its traceback, which would keep this frame's fetched data alive in a cycle.
            pending = more.with_traceback(None)


def _wait(pending: Pending, scope: Scope) -> None:
    """Leaves a reply to each lookup in the scope. One that came too late raises its error where the rule reads it."""
    lookups = list(dict.fromkeys(pending.lookups))
    scope.check_lookup_count(len(lookups))
    # The rule runs again from its start, so it need not hold what it has built while it waits.
    pending.__traceback__ = None
    scope.restart(keep_replies=True)
    arrived = scope.host.wait(lookups, scope) or [TIMED_OUT] * len(lookups)
    scope.run.keep_replies(dict(zip(lookups, arrived, strict=True)))


def _error(stop: BaseException, scope: Scope) -> Outcome:
    uid = f" (request {scope.request.uid})" if scope.request.uid else ""
    if isinstance(stop, ImageDenied):
        return Outcome(Status.FAIL, stop.message)
    if isinstance(stop, Inexcusable):
        return Outcome(Status.ERROR, stop.message + uid, cause=stop.cause, fails_closed=True)
    if isinstance(stop, Abort):
        timed_out = isinstance(stop, DeadlineExceeded)
        return Outcome(Status.ERROR, stop.message + uid, cause=stop.cause, timed_out=timed_out)
    if isinstance(stop, LookupFailed):
        return Outcome(Status.ERROR, stop.kind + uid, cause=stop.cause)
    if isinstance(stop, EvaluationError):
        taint = scope.run.taint
        return Outcome(Status.ERROR, error_text(stop, taint) + (uid if taint & HIDDEN else ""), misfit=True)
    why = ": the rule's values or variables are nested too deeply" if isinstance(stop, RecursionError) else ""
    return Outcome(Status.ERROR, f"internal error{why}{uid}", cause=origin_of(stop))
