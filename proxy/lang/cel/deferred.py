"""A value that is computed when it is first read: that of a `cel.bind` or of a policy's variable."""

from collections.abc import Callable

from proxy.lang.cel.values import Value
from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope
from proxy.values.json import MISSING


class Deferred:
    __slots__ = ("_arguments", "_compute", "_error", "_marks", "_scope", "_value")

    def __init__(self, compute: Callable[..., Value], scope: Scope, *arguments: Value) -> None:
        self._compute = compute
        self._scope = scope
        self._arguments = arguments
        self._value = MISSING
        self._error: EvaluationError | None = None
        self._marks = 0

    def read(self) -> Value:
        """The same value or error each time, with the marks of what was read to make it."""
        scope = self._scope
        if self._value is MISSING:
            outer, scope.taint = scope.taint, 0
            try:
                self._value = self._compute(scope, *self._arguments)
            except EvaluationError as error:
                self._value, self._error = None, error
            finally:
                self._marks = scope.taint
                scope.taint |= outer
        scope.taint |= self._marks
        if self._error:
            raise self._error.with_traceback(None)
        return self._value
