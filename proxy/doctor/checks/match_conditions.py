"""A webhook's matchConditions, tried on a request of which only a part is known."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Final

from proxy.lang.cel.checker import Declarations
from proxy.lang.cel.compiler import check_expression
from proxy.lang.cel.emitter import generate
from proxy.lang.cel.errors import CompileError
from proxy.lang.cel.tree import CelNode, Op
from proxy.model.errors import Abort, EvaluationError
from proxy.model.scope import Reader, Scope, StandaloneScope
from proxy.values.json import Json

_TIMEOUT: Final = 0.25


def _variable(name: str) -> Callable[[Scope], Json]:
    def read(scope: Scope) -> Json:
        if name not in scope.request_value:
            # CEL's && and || pass over an error when the other side decides, which is what unknown should do.
            raise EvaluationError(f"{name} is not known")
        return scope.request_value[name]

    return read


_DECLARATIONS: Final = Declarations(
    {name: CelNode(Op.READ, object, _variable(name)) for name in ("request", "object", "oldObject", "authorizer")}
)


@lru_cache(maxsize=1024)
def _compile(expression: str) -> Reader | None:
    try:
        return generate(check_expression(expression, _DECLARATIONS))
    except CompileError:
        return None


def holds(expression: str, variables: Mapping[str, Json]) -> bool | None:
    """None if that rests on something that `variables` lacks."""
    read = _compile(expression)
    if read is None:
        return None
    scope = StandaloneScope(_TIMEOUT)
    scope.replace_request_value(variables)
    try:
        value = read(scope)
    except (EvaluationError, Abort):
        return None
    return value if type(value) is bool else None
