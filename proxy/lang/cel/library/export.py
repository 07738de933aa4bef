"""Between CEL values and JSON: for patches, request bodies and the terminal, and for documents that were read."""

import base64
import math

from proxy.lang.cel.containers import plain_key
from proxy.lang.cel.library.formatting import as_text
from proxy.lang.cel.library.times import duration_text, timestamp_text
from proxy.lang.cel.values import INT_MAX, MAX_DEPTH, Duration, Optional, Timestamp, Type, UInt, Value, name_of
from proxy.model.build_budget import ITEM, build
from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope
from proxy.values.json import MISSING, Json


def to_json(scope: Scope, value: Value, *, for_display: bool = False, depth: int = 0) -> Json:
    """What has no JSON form is an error, or for display a string that describes it."""
    kind = type(value)
    if kind is str:
        build(scope, len(value))  # A value may hold one string or list many times over, so each use counts.
        return value
    if kind is list or kind is dict:
        if depth > MAX_DEPTH:
            raise EvaluationError(f"the value is nested more than {MAX_DEPTH} levels deep")
        exported = value.copy()
        size = ITEM * len(value)
        for place, item in scope.each(value.items()) if kind is dict else enumerate(scope.each(value)):
            if type(item) is str:
                size += len(item)
            else:
                exported[place] = to_json(scope, item, for_display=for_display, depth=depth + 1)
        if kind is dict:
            try:
                size += len("".join(value))  # The quickest check that all keys are strings.
            except TypeError:
                if not for_display:
                    raise EvaluationError("a map with keys that are not strings has no JSON form") from None
                exported = {as_text(scope, plain_key(key)): item for key, item in exported.items()}
        build(scope, size)
        return exported
    if kind is float and not for_display and value.is_integer() and abs(value) <= INT_MAX:
        return int(value)  # As Go writes it. An integer field does not take `5.0`.
    if value is None or kind is bool or (kind is float and math.isfinite(value)):
        return value
    if kind is int or kind is UInt:
        return int(value)
    if kind is bytes:
        return to_json(scope, base64.b64encode(value).decode())
    if kind is Timestamp or kind is Duration:
        return timestamp_text(value) if kind is Timestamp else duration_text(value)
    if kind is Optional and value.value is not MISSING:
        return to_json(scope, value.value, for_display=for_display, depth=depth)
    if not for_display:
        raise EvaluationError("the value has no JSON form", f"it is of type {name_of(kind)}")
    if kind is Optional:
        return "optional.none()"
    if kind is float or kind is Type:
        return as_text(scope, value)
    return str(value) if "__str__" in vars(kind) else f"<{name_of(kind)}>"
