"""`matchConditions` and `celPreconditions`."""

from collections.abc import Callable

from proxy.documents.fields import Field
from proxy.model.errors import EvaluationError, LookupFailed
from proxy.model.result import Outcome, Status
from proxy.model.rule import Body
from proxy.model.scope import Scope, Test
from proxy.policy.cel.expressions import Expressions, Rewrite


class MatchConditions:
    def __init__(self, field: Field, expressions: Expressions, rewrite: Rewrite = str) -> None:
        self._fail_closed = expressions.env.policy.fail_closed
        self._conditions = [
            (
                entry.only("name", "expression")["name"].text(),
                expressions.check(entry["expression"], bool, rewrite=rewrite),
            )
            for entry in field
        ]

    def _first_false(self) -> Callable[[Scope], str | None]:
        """Gives the name of a condition that is false. An error counts only if there is none."""
        tests = [(name or each.label, each.reader(boolean=True)) for name, each in self._conditions]

        def first_false(scope: Scope) -> str | None:
            failure = None
            for name, test in tests:
                try:
                    if not test(scope):
                        return name
                except EvaluationError as error:
                    failure = failure or (name, error)
            if failure:
                failure[1].within(f'condition "{failure[0]}"')
                raise failure[1]
            return None

        return first_false

    def test(self) -> Test:
        first_false = self._first_false()
        return lambda scope: first_false(scope) is None

    def guard(self, body: Body) -> Body:
        """The body, skipped unless all conditions hold. Under `Ignore` an expression's error skips it too."""
        if not self._conditions:
            return body
        first_false = self._first_false()

        def run(scope: Scope) -> Outcome | None:
            try:
                name = first_false(scope)
            except EvaluationError as error:
                if self._fail_closed or isinstance(error, LookupFailed):
                    raise
                return Outcome(Status.SKIP, error.kind)
            return body(scope) if name is None else Outcome(Status.SKIP, f'the condition "{name}" is false')

        return run
