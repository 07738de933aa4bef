"""What a rule's preconditions say about the operation, where they can be read without a request."""

import re
from typing import Final

from proxy.model.request import OPERATIONS
from proxy.values.json import Json, dig, list_at, text_at

_OPERATION: Final = re.compile(r"\{\{ *request\.operation *(\|\| *'\w*' *)?\}\}")
_COMPARING: Final = ("Equals", "NotEquals")
_LISTING: Final = ("In", "AnyIn", "AllIn", "NotIn", "AnyNotIn", "AllNotIn")


def rules_out_delete(preconditions: Json) -> bool:
    """Whether they hold for no DELETE. To say no is always safe."""
    every = preconditions if type(preconditions) is list else list_at(preconditions, "all")
    some = list_at(preconditions, "any")
    return any(map(_is_false_for_delete, every)) or (bool(some) and all(map(_is_false_for_delete, some)))


def reads_only_the_operation(preconditions: Json) -> bool:
    """Whether each compares the operation with a fixed value, and has no message."""
    is_bare = type(preconditions) is list
    conditions = preconditions if is_bare else [*list_at(preconditions, "any"), *list_at(preconditions, "all")]
    return all(
        _OPERATION.fullmatch(text_at(each, "key")) and "{{" not in str(dig(each, "value")) and not dig(each, "message")
        for each in conditions
    )


def _is_false_for_delete(condition: Json) -> bool:
    operator, value = text_at(condition, "operator"), dig(condition, "value")
    named = value if type(value) is list else [value]
    return (
        _OPERATION.fullmatch(text_at(condition, "key")) is not None
        and operator in (_LISTING if type(value) is list else _COMPARING)
        and all(each in OPERATIONS for each in named)
        and ("DELETE" in named) is ("Not" in operator)
    )
