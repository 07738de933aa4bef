"""The operators of conditions that compare two values."""

import operator
from collections.abc import Callable
from typing import Any, Final

from proxy.lang.jmespath.runtime import equal
from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope
from proxy.values.exact import MOST_EXPONENT_DIGITS, Exact, exact_number, exact_product
from proxy.values.go.duration import MOST_TERMS, SECOND, exact_duration, has_too_many_terms
from proxy.values.go.numbers import has_overlong_exponent, parse_number
from proxy.values.json import Json
from proxy.values.kubernetes.quantity import exact_quantity
from proxy.values.wildcard import has_wildcard, matches

Operator = Callable[[Json, Json, Scope], bool]

_NUMBERS: Final = (int, float)


def equals(key: Json, value: Json, scope: Scope) -> bool:
    kind = type(key)
    if kind is str:
        if not key[:1].isalpha() and (pair := _durations(key, value) or _quantities(key, value)):
            left, right = pair
            return left == right
        return type(value) is str and matches(value, key)
    if kind in _NUMBERS:
        return exact_number(key) == parse_number(value) if type(value) is str else equal(key, value, scope)
    return key is not None and equal(key, value, scope)


def not_equals(key: Json, value: Json, scope: Scope) -> bool:
    return key is not None and not equals(key, value, scope)


def equals_verbatim(key: Json, value: Json, scope: Scope) -> bool:
    """`equals`, where a wildcard in the value is text."""
    return key == value if type(value) is str and has_wildcard(value) else equals(key, value, scope)


def not_equals_verbatim(key: Json, value: Json, scope: Scope) -> bool:
    return key is not None and not equals_verbatim(key, value, scope)


def is_plain_word(value: Json) -> bool:
    """Whether `equals` with this value is just `==`."""
    if type(value) is not str or has_wildcard(value):
        return False
    return exact_duration(value) is None and exact_quantity(value) is None and parse_number(value) is None


def comparison_source(name: str, key: str, value: str, fixed: Json) -> list[tuple[str, str]]:
    """For a fixed value: tests of the key, each with the Python for the verdict if it holds. An empty test does."""
    operate = COMPARISONS.get(name)
    is_equality = operate in (equals, not_equals)
    if is_equality and (type(fixed) is bool or is_plain_word(fixed)):
        same, other = ("is", "is not") if type(fixed) is bool else ("==", "!=")
        return [("", f"{key} {same} {value}" if operate is equals else f"{key} is not None and {key} {other} {value}")]
    if type(fixed) in _NUMBERS and (is_equality or name in _SIGNS):
        return [(f"type({key}) is int", f"{key} {_SIGNS.get(name, '==' if operate is equals else '!=')} {value}")]
    return []


def _number(value: Json) -> "Exact | None":
    if type(value) is str:
        return parse_number(value)
    return exact_number(value) if type(value) in _NUMBERS else None


def _nanoseconds(side: Json) -> "Exact | None":
    """Of a duration, or of a number of seconds."""
    if type(side) is str:
        return exact_duration(side)
    return exact_product(exact_number(side), SECOND) if type(side) in _NUMBERS else None


def _durations(key: Json, value: Json) -> tuple[Exact, Exact] | None:
    """Both in nanoseconds, if one is a duration and the other is one too or a number of seconds."""
    if key == "0" or value == "0" or (type(key) is not str and type(value) is not str):
        return None
    left = exact_duration(key) if type(key) is str else _nanoseconds(key)
    if left is None or (right := _nanoseconds(value)) is None:
        return None
    return left, right


def _quantities(key: Json, value: Json) -> tuple[Exact, Exact] | None:
    left = exact_quantity(key) if type(key) is str and type(value) is str else None
    right = None if left is None else exact_quantity(value)
    return None if left is None or right is None else (left, right)


def _numbers(key: Json, value: Json) -> tuple[Exact, Exact] | None:
    left, right = _number(key), _number(value)
    if left is not None and right is None and type(value) is str:
        left, right = exact_product(left, SECOND), exact_duration(value)
    return None if left is None or right is None else (left, right)


def _versions(key: Json, value: Json) -> tuple[Any, Any] | None:
    if type(key) is not str or type(value) is not str:
        return None
    from proxy.values.semver import parse_version  # Few policies compare versions.

    left, right = parse_version(key), parse_version(value)
    return None if left is None or right is None else (left, right)


def _unordered(*sides: Json) -> bool:
    """False, unless only a limit of ours hides the order: padding must not get a value past `GreaterThan`."""
    for side in sides:
        if type(side) is str and has_overlong_exponent(side):
            raise EvaluationError(f"a number's exponent has more than the limit of {MOST_EXPONENT_DIGITS} digits")
        if type(side) is str and has_too_many_terms(side):
            raise EvaluationError(f"a duration has more than the limit of {MOST_TERMS} terms")
    return False


def _ordering(compare: Callable[[Any, Any], bool]) -> Operator:
    def operate(key: Json, value: Json, _: Scope) -> bool:
        if type(key) in _NUMBERS and type(value) in _NUMBERS:
            return compare(key, value)
        pair = _durations(key, value) or _quantities(key, value) or _numbers(key, value) or _versions(key, value)
        return _unordered(key, value) if pair is None else compare(*pair)

    return operate


def _duration_ordering(compare: Callable[[Any, Any], bool]) -> Operator:
    def operate(key: Json, value: Json, _: Scope) -> bool:
        left, right = _nanoseconds(key), _nanoseconds(value)
        return _unordered(key, value) if left is None or right is None else compare(left, right)

    return operate


_ORDERS: Final = {
    "GreaterThan": operator.gt,
    "GreaterThanOrEquals": operator.ge,
    "LessThan": operator.lt,
    "LessThanOrEquals": operator.le,
}
_SIGNS: Final = dict(zip(_ORDERS, (">", ">=", "<", "<="), strict=True))

COMPARISONS: Final[dict[str, Operator]] = {
    "Equals": equals,
    "Equal": equals,
    "NotEquals": not_equals,
    "NotEqual": not_equals,
    **{name: _ordering(compare) for name, compare in _ORDERS.items()},
    **{f"Duration{name}": _duration_ordering(compare) for name, compare in _ORDERS.items()},
}
