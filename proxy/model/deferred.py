"""A value that is computed when it is first read: that of a `cel.bind` or of a policy's variable."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from proxy.model.errors import EvaluationError
from proxy.values.json import MISSING, Json

if TYPE_CHECKING:
    from proxy.model.scope import Scope


class Deferred:
    __slots__ = ("_arguments", "_compute", "_error", "_marks", "_scope", "_value")

    def __init__(self, compute: Callable[..., Json], scope: "Scope", *arguments: Json) -> None:
        self._compute = compute
        self._scope = scope
        self._arguments = arguments
        self._value = MISSING
        self._error: EvaluationError | None = None
        self._marks = 0

    def read(self) -> Json:
        """The same value or error each time, with the marks of what was read to make it."""
        if self._value is MISSING:
            self._value, self._marks = self._scope.traced(self._attempt)
        elif self._marks:
            self._scope.run.mark(self._marks)
        if self._error:
            raise self._error.with_traceback(None)
        return self._value

    def _attempt(self, scope: "Scope") -> Json:
        try:
            return self._compute(scope, *self._arguments)
        except EvaluationError as error:
            self._error = error
            return None
