"""The operators of conditions that compare two values."""

import operator
from collections.abc import Callable
from typing import Any, Final

from proxy.lang.jmespath.runtime import equal
from proxy.model.scope import Scope
from proxy.values.data import Json
from proxy.values.duration import parse_duration
from proxy.values.numbers import parse_number
from proxy.values.quantity import parse_quantity
from proxy.values.wildcard import has_wildcard, matches

Operator = Callable[[Json, Json, Scope], bool]

_NUMBERS: Final = (int, float)
_SECOND: Final = 10**9


def equals(key: Json, value: Json, scope: Scope) -> bool:
    kind = type(key)
    if kind is str:
        if not key[:1].isalpha() and (durations := _durations(key, value)):
            return durations[0] == durations[1]
        if type(value) is not str:
            return False
        amounts = _quantities(key, value)
        return amounts[0] == amounts[1] if amounts else matches(value, key)
    if kind in _NUMBERS:
        return bool(key == _number(value))
    return key is not None and equal(key, value, scope)


def not_equals(key: Json, value: Json, scope: Scope) -> bool:
    return key is not None and not equals(key, value, scope)


def is_plain_word(value: Json) -> bool:
    """Whether `equals` with this value is just `==`."""
    return type(value) is str and value[:1].isalpha() and not has_wildcard(value) and parse_quantity(value) is None


def _number(value: Json) -> int | float | None:
    if type(value) is str:
        return parse_number(value)
    return value if type(value) in _NUMBERS else None


def _durations(key: Json, value: Json) -> tuple[float, float] | None:
    """Both in nanoseconds, if one is a duration and the other is one too or a number of seconds."""
    left, right = (parse_duration(side) if type(side) is str and side != "0" else None for side in (key, value))
    if left is None and right is None:
        return None
    first = key * _SECOND if type(key) in _NUMBERS else left
    second = value * _SECOND if type(value) in _NUMBERS else right
    return None if first is None or second is None else (first, second)


def _quantities(key: Json, value: Json) -> tuple[Any, Any] | None:
    left = parse_quantity(key) if type(key) is str and type(value) is str else None
    right = None if left is None else parse_quantity(value)
    return None if left is None or right is None else (left.value, right.value)


def _numbers(key: Json, value: Json) -> tuple[Any, Any] | None:
    left, right = _number(key), _number(value)
    if left is None:
        return None
    return _durations(left, value) if right is None else (left, right)


def _versions(key: Json, value: Json) -> tuple[Any, Any] | None:
    if type(key) is not str or type(value) is not str:
        return None
    from proxy.values.semver import parse_version  # Few policies compare versions.

    left, right = parse_version(key), parse_version(value)
    return None if left is None or right is None else (left, right)


def _ordering(compare: Callable[[Any, Any], bool]) -> Operator:
    def operate(key: Json, value: Json, _: Scope) -> bool:
        if type(key) in _NUMBERS and type(value) in _NUMBERS:
            return compare(key, value)
        pair = _durations(key, value) or _quantities(key, value) or _numbers(key, value) or _versions(key, value)
        return pair is not None and compare(*pair)

    return operate


def _duration_ordering(compare: Callable[[Any, Any], bool]) -> Operator:
    def nanoseconds(side: Json) -> float | None:
        if type(side) is str:
            return parse_duration(side)
        return side * _SECOND if type(side) in _NUMBERS else None

    def operate(key: Json, value: Json, _: Scope) -> bool:
        left, right = nanoseconds(key), nanoseconds(value)
        return left is not None and right is not None and compare(left, right)

    return operate


_ORDERS: Final = {
    "GreaterThan": operator.gt,
    "GreaterThanOrEquals": operator.ge,
    "LessThan": operator.lt,
    "LessThanOrEquals": operator.le,
}

COMPARISONS: Final[dict[str, Operator]] = {
    "Equals": equals,
    "Equal": equals,
    "NotEquals": not_equals,
    "NotEqual": not_equals,
    **{name: _ordering(compare) for name, compare in _ORDERS.items()},
    **{f"Duration{name}": _duration_ordering(compare) for name, compare in _ORDERS.items()},
}
