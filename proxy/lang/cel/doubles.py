"""Numbers in JSON data, as CEL in Go sees them."""

from proxy.lang.cel.values import MAX_DEPTH, Value
from proxy.model.build_budget import ITEM, build
from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope
from proxy.values.json import Json


def with_doubles(scope: Scope, value: Json, depth: int = 0) -> Value:
    """Go reads every number of a JSON text as a double, unless the text is a Kubernetes object.

    An integer that no double can hold stays an integer, or it would equal its neighbours.
    """
    kind = type(value)
    if kind is not list and kind is not dict:
        return float(value) if kind is int and float(value) == value else value
    if depth > MAX_DEPTH:
        raise EvaluationError(f"the document is nested more than {MAX_DEPTH} levels deep")
    build(scope, ITEM * len(value))
    if kind is list:
        return [item if type(item) is str else with_doubles(scope, item, depth + 1) for item in scope.each(value)]
    return {key: with_doubles(scope, item, depth + 1) for key, item in scope.each(value.items())}
