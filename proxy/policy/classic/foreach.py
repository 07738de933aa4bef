"""One entry of `foreach`, for validation and mutation alike."""

from typing import Final

from proxy.documents.fields import Field
from proxy.lang.jmespath.errors import MissingKey, NullArgument
from proxy.lang.template.authorship import gives_requesters_text, is_requesters_value
from proxy.lang.template.placeholders import compile_list, shown
from proxy.model.errors import EvaluationError, Pending
from proxy.model.lookup import Lookup
from proxy.model.result import PASS, Outcome, Status
from proxy.model.rule import Body
from proxy.model.scope import Scope
from proxy.policy.classic.context import NullVariable, compile_entries
from proxy.policy.environment import Environment
from proxy.rules.conditions.compiler import compile_conditions
from proxy.values.json import Json, type_name

LOOP_FIELDS: Final = ("list", "context", "preconditions", "elementScope", "order")
# Reading an enum's member is slow, and every element asks.
_PASSED: Final = Status.PASS
_SKIPPED: Final = Status.SKIP


class Loop:
    def __init__(self, field: Field, env: Environment) -> None:
        self._expression = field["list"].required().text()
        self._list = compile_list(field["list"], env.names, missing_is_null=True)
        self._descending = field["order"].choice("Ascending", "Descending", default="Ascending") == "Descending"
        self._needs_maps = field["elementScope"].flag()
        self._sees_entries = bool(env.names.entries)
        self._explain = env.names.explain
        is_requesters = gives_requesters_text(self._expression, env.names) or is_requesters_value(
            field["list"], env.names
        )
        names = env.names.with_element(is_requesters=is_requesters)
        self.env, self._entries = compile_entries(field["context"], env.with_names(names))
        self._wanted = compile_conditions(field["preconditions"], self.env.names) if field["preconditions"] else None
        self._prepares = self._needs_maps or bool(self._entries) or self._explain

    def run(self, scope: Scope, visit: Body) -> Outcome | None:
        """The first failure, or else PASS if any element passed, or else None.

        An error or a missing lookup does not stop the loop: a later element may fail for certain, and the lookups
        of all elements are asked for in one round.
        """
        read = self._list
        try:
            found, taint = scope.traced(read) if self._sees_entries else (read(scope), 0)
        except (MissingKey, NullArgument, NullVariable):
            # A list that the object does not have is an empty one.
            return None
        except EvaluationError as failure:
            failure.within(f"foreach list {self._expression}")
            raise
        if type(found) is not list:
            found = [] if found is None else [found]
        if not found:
            return None
        items = scope.each(list(enumerate(found))[::-1]) if self._descending else enumerate(scope.each(found))
        run, prepares, wanted = scope.run, self._prepares, self._wanted
        verdict: Outcome | None = None
        error: EvaluationError | None = None
        missing: list[Lookup] = []
        element = run.enter_loop(taint)
        try:
            for index, item in items:
                if item is None:
                    continue
                if prepares:
                    self._prepare(scope, index, item, taint)
                element.value, element.index = item, index
                try:
                    outcome = visit(scope) if wanted is None or wanted(scope) else None
                except EvaluationError as failure:
                    error = error or failure.with_traceback(None)
                    continue
                except Pending as pending:
                    missing += pending.lookups
                    continue
                if outcome is PASS or (outcome is not None and outcome.status is _PASSED):
                    verdict = PASS
                elif outcome is not None and outcome.status is not _SKIPPED:
                    verdict, error = outcome, None
                    break
        finally:
            run.leave_loop()
        if missing:
            raise Pending(missing)
        if error is not None:
            raise error
        return verdict

    def _prepare(self, scope: Scope, index: int, item: Json, taint: int) -> None:
        if self._needs_maps and type(item) is not dict:
            raise EvaluationError("elementScope is true, but an element is no map", type_name(item))
        scope.run.forget_entries(self._entries)
        if self._explain:
            scope.trace.append(f"element {shown(index, taint)} of {self._expression}")
