"""Reading and making maps and lists. Generated code handles a plain map itself, and calls these for the rest."""

from collections.abc import Iterable, Sequence
from typing import Final

from proxy.lang.cel.equality import equal
from proxy.lang.cel.values import NUMBERS, BoolKey, Optional, UInt, Value, name_of, no_overload
from proxy.lang.jmespath.errors import quoted
from proxy.model.build_budget import ITEM, build
from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope
from proxy.values.json import MISSING

NONE: Final = Optional(MISSING)


def find(container: Value, key: Value) -> Value:
    """What `container[?key]` holds, or MISSING. As in Kubernetes, a scalar or null has no keys and is no error."""
    while type(container) is Optional:
        container = container.value
    if type(container) is dict:
        if type(key) is str or type(key) in NUMBERS:
            return container.get(key, MISSING)
        if type(key) is bool:
            return container.get(BoolKey(key), MISSING)
        raise no_overload("[]", container, key)
    if type(container) is list:
        if type(key) not in NUMBERS or (type(key) is float and not key.is_integer()):
            raise no_overload("[]", container, key)
        return container[int(key)] if 0 <= key < len(container) else MISSING
    return MISSING


def find_fields(value: Value, fields: Sequence[str], absent: Value) -> Value:
    """What `value.?a.?b` holds, or `absent`."""
    for field in fields:
        if type(value) is Optional:
            value = value.value
        if value is MISSING:
            return absent
        value = value.get(field, MISSING) if type(value) is dict else find(value, field)
    return absent if value is MISSING else value


def index(container: Value, key: Value) -> Value:
    found = find(container, key)
    if type(container) is Optional:
        return Optional(found)
    if found is MISSING:
        shown = quoted(key) if type(key) is str else str(key) if type(key) in NUMBERS else name_of(type(key))
        raise EvaluationError("index out of bounds" if type(container) is list else "no such key", shown)
    return found


def select(value: Value, fields: Sequence[str]) -> Value:
    """`value.a.b`. The policy's author wrote the fields, so an error may name them."""
    for field in fields:
        found = find(value, field)
        if type(value) is Optional:
            found = Optional(found)
        elif found is MISSING:
            raise EvaluationError(f"no such key: {field}")
        value = found
    return value


def unwrap(value: Value) -> Value:
    """What an optional holds, or MISSING. As in Kubernetes, `or` and `orValue` pass any other value through."""
    return value.value if type(value) is Optional else value


def content(function: str, value: Value) -> Value:
    if type(value) is not Optional:
        raise no_overload(function, value)
    return value.value


def contains(scope: Scope, container: Value, value: Value) -> bool:
    """The `in` operator."""
    if type(container) is list:
        if type(value) is str:
            scope.spend(len(container) * (1 + (len(value) >> 10)) >> 5)
            return value in container
        return any(equal(scope, value, item) for item in scope.each(container))
    if type(container) is dict:
        return type(value) in (str, bool, *NUMBERS) and find(container, value) is not MISSING
    raise no_overload("in", value, container)


def keys(container: Value) -> Iterable[Value]:
    """What a comprehension with one variable ranges over, when that is not a list."""
    if type(container) is not dict:
        raise EvaluationError("a comprehension needs a list or a map", f"found {name_of(type(container))}")
    return map(plain_key, container) if BoolKey.TRUE in container or BoolKey.FALSE in container else container


def pairs(container: Value) -> Iterable[tuple[Value, Value]]:
    return enumerate(container) if type(container) is list else zip(keys(container), container.values(), strict=True)


def plain_key(key: Value) -> Value:
    return key.value if type(key) is BoolKey else key


def put(target: dict[Value, Value], key: Value, value: Value) -> None:
    if type(key) is bool:
        key = BoolKey(key)
    elif type(key) not in (str, int, UInt):
        raise EvaluationError("a map key must be a string, an integer or a boolean", f"found {name_of(type(key))}")
    if key in target:
        raise EvaluationError("the map has a key twice", quoted(str(plain_key(key))))
    target[key] = value


def put_all(scope: Scope, target: dict[Value, Value], entries: Value) -> None:
    if type(entries) is not dict:
        raise no_overload("transformMapEntry", entries)
    build(scope, len(entries) * ITEM)
    for key, value in scope.each(entries.items()):
        put(target, plain_key(key), value)
