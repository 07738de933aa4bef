"""Methods of lists, from both cel-go and Kubernetes, and lists as sets."""

from collections.abc import Callable, Iterable
from functools import cmp_to_key
from typing import Final

from proxy.lang.cel.equality import ORDERED, ValueSet, compare, equal
from proxy.lang.cel.library.times import checked_duration
from proxy.lang.cel.overloads import Library
from proxy.lang.cel.values import Duration, UInt, Value, checked_int, checked_uint, no_overload
from proxy.model.build_budget import ITEM, SLOT, build, scan
from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope

LIBRARY: Final = Library()

_SORTED_AT_ONCE: Final = 2**20
"""Keys of up to so many bytes are sorted with no look at the clock."""

_SUMS: Final[dict[type, Callable[[Value, Value], Value]]] = {
    int: lambda left, right: checked_int(left + right),
    UInt: lambda left, right: checked_uint(left + right),
    float: lambda left, right: left + right,
    Duration: lambda left, right: checked_duration(left.nanos + right.nanos),
}


@LIBRARY.define(".indexOf", list, object, returns=int, scoped=True)
def _index_of(scope: Scope, items: list[Value], value: Value) -> int:
    return _first_equal(scope, items, value, range(len(items)))


@LIBRARY.define(".lastIndexOf", list, object, returns=int, scoped=True)
def _last_index_of(scope: Scope, items: list[Value], value: Value) -> int:
    return _first_equal(scope, items, value, range(len(items) - 1, -1, -1))


def _first_equal(scope: Scope, items: list[Value], value: Value, order: range) -> int:
    return next((index for index in scope.each(order) if equal(scope, items[index], value)), -1)


@LIBRARY.define(".isSorted", list, returns=bool, scoped=True)
def _is_sorted(scope: Scope, items: list[Value]) -> bool:
    return all(compare(items[index - 1], items[index]) <= 0 for index in scope.each(range(1, len(items))))


@LIBRARY.define(".sum", list, returns=object, scoped=True)
def _sum(scope: Scope, items: list[Value]) -> Value:
    total = items[0] if items else 0
    for index, item in enumerate(scope.each(items)):
        if type(item) is not type(total) or type(item) not in _SUMS:
            raise no_overload("sum", total, item)
        total = _SUMS[type(item)](total, item) if index else total
    return total


def extreme(scope: Scope, items: list[Value], direction: int) -> Value:
    """The first of the greatest items for 1, and of the least for -1."""
    if not items:
        raise EvaluationError("an empty list has no least or greatest item")
    best = items[0]
    for item in scope.each(items):
        if compare(item, best) == direction:
            best = item
    return best


LIBRARY.add(".min", (list,), object, lambda scope, items: extreme(scope, items, -1), scoped=True)
LIBRARY.add(".max", (list,), object, lambda scope, items: extreme(scope, items, 1), scoped=True)


@LIBRARY.define(".slice", list, int, int, returns=list, scoped=True)
def _slice(scope: Scope, items: list[Value], start: int, end: int) -> list[Value]:
    if not 0 <= start <= end <= len(items):
        raise EvaluationError("invalid slice range", f"{start} to {end} of {len(items)} items")
    build(scope, SLOT * (end - start))
    return items[start:end]


@LIBRARY.define(".flatten", list, returns=list, scoped=True)
@LIBRARY.define(".flatten", list, int, returns=list, scoped=True)
def _flatten(scope: Scope, items: list[Value], depth: int = 1) -> list[Value]:
    if depth < 0:
        raise EvaluationError("the depth to flatten must not be negative")
    while depth and any(type(item) is list for item in scope.each(items)):
        flat: list[Value] = []
        for item in scope.each(items):
            inner = item if type(item) is list else (item,)
            build(scope, SLOT * len(inner))
            flat += inner
        items, depth = flat, depth - 1
    return items


@LIBRARY.define(".reverse", list, returns=list, scoped=True)
def _reverse(scope: Scope, items: list[Value]) -> list[Value]:
    build(scope, SLOT * len(items))
    return items[::-1]


@LIBRARY.define(".distinct", list, returns=list, scoped=True)
def _distinct(scope: Scope, items: list[Value]) -> list[Value]:
    build(scope, SLOT * len(items))
    return list(filter(ValueSet(scope).add, items))


@LIBRARY.define("@sortBy", list, list, returns=list, scoped=True)
def _sort_by(scope: Scope, items: list[Value], keys: list[Value]) -> list[Value]:
    build(scope, ITEM * len(items))
    for key in scope.each(keys):
        if type(key) is not type(keys[0]) or type(key) not in ORDERED:
            raise no_overload("sort", keys[0], key)
    if keys and type(keys[0]) not in (int, str, float, UInt, bool, bytes):
        keys = [key.nanos for key in keys]
    textual = bool(keys) and type(keys[0]) in (str, bytes)

    def paced(left: int, right: int) -> int:
        scope.spend(1)
        if textual:
            scan(scope, keys[left])
        return -1 if keys[left] < keys[right] else 0  # All that a sort asks is whether one is less.

    size = ITEM * len(keys) + (sum(map(len, keys)) if textual else 0)
    order = sorted(range(len(items)), key=keys.__getitem__ if size <= _SORTED_AT_ONCE else cmp_to_key(paced))
    return [items[index] for index in scope.each(order)]


LIBRARY.add(".sort", (list,), list, lambda scope, items: _sort_by(scope, items, items), scoped=True)


@LIBRARY.define("lists.range", int, returns=list, scoped=True)
def _range(scope: Scope, count: int) -> list[int]:
    build(scope, ITEM * max(count, 0))
    return list(range(count))


def _found_in(scope: Scope, items: list[Value], wanted: list[Value]) -> Iterable[bool]:
    return map(ValueSet(scope, items).__contains__, wanted)


@LIBRARY.define("sets.contains", list, list, returns=bool, scoped=True)
def _contains_all(scope: Scope, items: list[Value], wanted: list[Value]) -> bool:
    return all(_found_in(scope, items, wanted))


@LIBRARY.define("sets.intersects", list, list, returns=bool, scoped=True)
def _intersects(scope: Scope, left: list[Value], right: list[Value]) -> bool:
    return any(_found_in(scope, left, right))


@LIBRARY.define("sets.equivalent", list, list, returns=bool, scoped=True)
def _equivalent(scope: Scope, left: list[Value], right: list[Value]) -> bool:
    return _contains_all(scope, left, right) and _contains_all(scope, right, left)
