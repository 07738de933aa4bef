"""A rule made ready for requests of one shape, with what is left of its match and its exceptions."""

from collections.abc import Sequence
from functools import partial
from time import perf_counter

from proxy.documents.fields import FieldError
from proxy.model.errors import EvaluationError
from proxy.model.request import Shape
from proxy.model.result import Outcome, Status
from proxy.model.rule import Body, BodyByOperation, PolicyException, Rule
from proxy.model.scope import Scope, Test
from proxy.policy.metadata import broken_body


class Step:
    __slots__ = ("otherwise", "rule", "run", "unit")

    def __init__(self, rule: Rule, run: Body) -> None:
        self.rule = rule
        self.run = run
        self.otherwise: Sequence[Step] = ()
        """Under `applyRules: One`, the policy's later steps. Each runs only if none before it passed or failed."""
        policy = rule.policy
        self.unit = policy if policy.namespace or policy.reinvoke or not policy.fail_closed else None
        """Its policy, if that one's mutations are timed, repeated or undone together."""


def make_step(
    rule: Rule, shape: Shape, matched: bool | Test, exceptions: Sequence[PolicyException], explain: bool
) -> Step:
    run = _body(rule, shape, exceptions, explain) if matched is not False else _no_result
    if exceptions and matched is not False:
        run = _unless_excused(run, exceptions, explain)
    if not isinstance(matched, bool):
        run = _if_matched(run, matched)
    if explain:
        run = _explained(run)
    return Step(rule, _prepared(run) if rule.policy.offline else run)


def _body(rule: Rule, shape: Shape, exceptions: Sequence[PolicyException], explain: bool) -> Body:
    try:
        body = rule.build()
    except FieldError as error:
        return broken_body(error.problem)
    if isinstance(body, BodyByOperation):
        body = body[shape.operation]
    if rule.for_update is None or shape.operation != "UPDATE":
        return body
    return rule.for_update(body, partial(_unless_excused, exceptions=exceptions, explain=explain))


def _no_result(_: Scope) -> None:
    return None


def _if_matched(run: Body, matches: Test) -> Body:
    return lambda scope: run(scope) if matches(scope) else None


def _unless_excused(run: Body, exceptions: Sequence[PolicyException], explain: bool) -> Body:
    def applies(exception: PolicyException, scope: Scope) -> bool:
        try:
            verdict = exception.applies(scope)
        except EvaluationError:
            # An exception that cannot be evaluated excuses nothing.
            verdict = False
        if explain:
            scope.trace.append(f"exception {exception.key} {'applies' if verdict else 'does not apply'}")
        return verdict

    def excused(scope: Scope) -> Outcome | None:
        applying = [exception for exception in scope.each(exceptions) if applies(exception, scope)]
        if whole := [exception for exception in applying if exception.partial is None]:
            keys = tuple(exception.key for exception in whole)
            reason = f"due to policy exceptions {', '.join(keys)}"
            if any(exception.status is Status.PASS for exception in whole):
                return Outcome(Status.PASS, f"rule is passed {reason}", exceptions=keys)
            return Outcome(Status.SKIP, f"rule is skipped {reason}", exceptions=keys)
        if not (applying or scope.run.exceptions):
            return run(scope)
        outcome = scope.run.excusing(tuple(exception.partial for exception in applying), run, scope)
        if applying and outcome is not None and outcome.status in (Status.PASS, Status.SKIP):
            return outcome._replace(exceptions=tuple(exception.key for exception in applying))
        return outcome

    return excused


def _explained(run: Body) -> Body:
    def explained(scope: Scope) -> Outcome | None:
        scope.start_trace([])
        started = perf_counter()
        try:
            scope.start_trace([scope.rule.match.explain(scope)])
            started = perf_counter()
            return run(scope)
        finally:
            scope.host.explained(scope, perf_counter() - started)

    return explained


def _prepared(run: Body) -> Body:
    def prepared(scope: Scope) -> Outcome | None:
        scope.host.prepare(scope)
        return run(scope)

    return prepared
