"""The functions of the JMESPath specification, apart from `sum`, which Kyverno replaces."""

import math
import re
from collections.abc import Callable
from typing import Final

from proxy.lang.jmespath.errors import FunctionError, quoted
from proxy.lang.jmespath.runtime import NUMBERS, equal, tidy_number
from proxy.model.build_budget import Budget, reserve_characters
from proxy.model.scope import Scope
from proxy.values.go.format import go_json
from proxy.values.json import Json

Key = Callable[[Json], Json]

_TYPE_NAMES: Final = {str: "string", int: "number", float: "number", bool: "boolean", list: "array", dict: "object"}
_DECIMAL: Final = re.compile(r"[-+._0-9eE]++")
"""Within these characters, Python reads what Go reads."""
_HEXADECIMAL: Final = re.compile(r"[+-]?0x(?:[0-9a-f]++\.?[0-9a-f]*+|\.[0-9a-f]++)p[+-]?[0-9]++", re.I | re.A)
_INTEGER: Final = re.compile(r"([+-]?)(?=[0-9])0*+([0-9]{0,308})(?:\.0*+)?")
_NOT_ZERO: Final = re.compile(r"[^1-9eE]*+[1-9]")

abs_ = abs
length = len
starts_with = str.startswith
ends_with = str.endswith
keys = list


def ceil(number: float) -> Json:
    return tidy_number(float(math.ceil(number))) if type(number) is float else number


def floor(number: float) -> Json:
    return -ceil(-number)


def avg(numbers: list[Json]) -> Json:
    if not set(map(type, numbers)) <= NUMBERS:
        raise FunctionError("the list must hold only numbers")
    total = 0.0
    for number in numbers:
        total += number
    if not math.isfinite(total):
        raise FunctionError("the result is too large")
    return tidy_number(total / len(numbers)) if numbers else None


def contains(scope: Scope, within: str | list[Json], wanted: Json) -> bool:
    if type(wanted) is str:
        return wanted in within
    return type(within) is list and any(equal(element, wanted, scope) for element in scope.each(within))


def join(scope: Scope, separator: str, parts: list[Json]) -> str:
    if not set(map(type, parts)) <= {str}:
        raise FunctionError("the list must hold only strings")
    reserve_characters(scope, sum(map(len, parts)) + len(separator) * len(parts))
    return separator.join(parts)


def map_(scope: Scope, transform: Key, elements: list[Json]) -> list[Json]:
    return [transform(element) for element in scope.each(elements)]


def _comparable(elements: list[Json], what: str = "the list's elements") -> list[Json]:
    kinds = set(map(type, elements))
    if not kinds <= NUMBERS and kinds != {str}:
        raise FunctionError(f"{what} must be all numbers or all strings")
    return elements


def max_(elements: list[Json]) -> Json:
    return max(_comparable(elements), default=None)


def min_(elements: list[Json]) -> Json:
    return min(_comparable(elements), default=None)


def sort(elements: list[Json]) -> list[Json]:
    return sorted(_comparable(elements))


def _sort_key(scope: Scope, elements: list[Json], key: Key) -> Callable[[int], Json]:
    """The key of each position. As in Kyverno, that of a lone element is not looked at."""
    if len(elements) < 2:
        return int
    return _comparable(map_(scope, key, elements), "the keys").__getitem__


def max_by(scope: Scope, elements: list[Json], key: Key) -> Json:
    return elements[max(range(len(elements)), key=_sort_key(scope, elements, key))] if elements else None


def min_by(scope: Scope, elements: list[Json], key: Key) -> Json:
    return elements[min(range(len(elements)), key=_sort_key(scope, elements, key))] if elements else None


def sort_by(scope: Scope, elements: list[Json], key: Key) -> list[Json]:
    return [elements[index] for index in sorted(range(len(elements)), key=_sort_key(scope, elements, key))]


def merge(*maps: dict[str, Json]) -> dict[str, Json]:
    merged: dict[str, Json] = {}
    for entries in maps:
        merged.update(entries)
    return merged


def not_null(*candidates: Json) -> Json:
    for candidate in candidates:
        if candidate is not None:
            return candidate
    return None


def reverse(sequence: str | list[Json]) -> Json:
    return sequence[::-1]


def to_array(value: Json) -> Json:
    return value if type(value) is list else [value]


def to_number(value: Json) -> Json:
    if type(value) is not str:
        return value if type(value) in NUMBERS else None
    if whole := _INTEGER.fullmatch(value):
        return int(whole[1] + (whole[2] or "0"))
    try:
        number = (
            float.fromhex(value)
            if _HEXADECIMAL.fullmatch(value)
            else float(value)
            if _DECIMAL.fullmatch(value)
            else None
        )
    except (OverflowError, ValueError):
        return None
    if number == 0 and _DECIMAL.fullmatch(value) and _NOT_ZERO.match(value):
        raise FunctionError("the number is too small to tell from zero", quoted(value))
    return tidy_number(number) if number is not None and math.isfinite(number) else None


def to_string(scope: Scope, value: Json) -> str:
    if type(value) is str:
        return value
    budget = Budget()
    budget.charge(value, scope)
    # An escape takes up to six characters.
    scope.reserve(6 * (budget.characters + budget.values))
    return go_json(value)


def type_(value: Json) -> str:
    return _TYPE_NAMES.get(type(value), "null")


def values(entries: dict[str, Json]) -> list[Json]:
    """By their keys, which is how `impact` sees that a rule reads an unknown part of a request."""
    return [entries[key] for key in entries]
