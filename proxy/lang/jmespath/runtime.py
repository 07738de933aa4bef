"""What generated code and the functions share as they run."""

from typing import Final, NoReturn

from proxy.lang.jmespath.errors import MissingKey
from proxy.model.scope import Scope
from proxy.values.json import Json

NUMBERS: Final = frozenset({int, float})
_EXACT_FLOATS: Final = 2**53


def tidy_number(value: Json) -> Json:
    """2 for 2.0, since a patch must not put a float where Kubernetes wants an integer."""
    return int(value) if type(value) is float and value.is_integer() and abs(value) <= _EXACT_FLOATS else value


def unknown_key(key: str) -> NoReturn:
    raise MissingKey(key)


def follow(value: Json, *keys: str) -> Json:
    """The value at a plain path. It is null where the path leaves the maps, but a map must have its key."""
    for key in keys:
        if type(value) is not dict:
            return None
        value = value[key] if key in value else unknown_key(key)
    return value


def flattened(items: Json, scope: Scope) -> Json:
    if type(items) is not list:
        return None
    flat: list[Json] = []
    for item in scope.each(items):
        if type(item) is list:
            flat += item
        else:
            flat.append(item)
    return flat


def without_nulls(items: Json, scope: Scope) -> Json:
    return [item for item in scope.each(items) if item is not None] if type(items) is list else None


def equal(left: Json, right: Json, scope: Scope) -> bool:
    """Python's `==`, but that true is not 1 at any depth."""
    kind = type(left)
    if kind is not list and kind is not dict:
        return left == right and (kind is bool) is (type(right) is bool)
    pending = [(left, right)]
    while pending:
        left, right = pending.pop()
        kind = type(left)
        if left is right:
            continue
        if kind is not list and kind is not dict:
            if left != right or (kind is bool) is not (type(right) is bool):
                return False
            continue
        if type(right) is not kind or len(left) != len(right):
            return False
        scope.spend(len(left))
        if kind is list:
            pending.extend(zip(left, right, strict=True))
        elif all(key in right for key in left):
            pending.extend([(member, right[key]) for key, member in left.items()])
        else:
            return False
    return True
