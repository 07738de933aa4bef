"""Equality and order, across CEL's three types of number."""

from collections.abc import Hashable, Iterable
from typing import Final

from proxy.lang.cel.values import INT_MAX, NUMBERS, Duration, Optional, Timestamp, UInt, Value, no_overload
from proxy.model.build_budget import scan
from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope
from proxy.values.json import MISSING

ORDERED: Final = (int, str, float, UInt, bool, bytes, Timestamp, Duration)
_LEVEL_BY_SPECIFICATION: Final = {INT_MAX, 2.0**63}
"""CEL's conformance suite has neither of these before the other. All other numbers compare without rounding."""


def equal(scope: Scope, left: Value, right: Value) -> bool:
    kind = type(left)
    if kind is not type(right):
        return kind in NUMBERS and type(right) in NUMBERS and left == right
    if kind is dict:
        if len(left) != len(right):
            return False
        return all(equal(scope, value, right.get(key, MISSING)) for key, value in scope.each(left.items()))
    if kind is list:
        if len(left) != len(right):
            return False
        return all(equal(scope, item, other) for item, other in zip(scope.each(left), right, strict=True))
    if kind is Optional:
        return equal(scope, left.value, right.value)
    if kind is str:
        scan(scope, left)
    same: bool = left == right
    return same


def compare(left: Value, right: Value) -> int:
    """-1, 0 or 1."""
    left_kind, right_kind = type(left), type(right)
    if left_kind in NUMBERS and right_kind in NUMBERS:
        if left != left or right != right:
            raise EvaluationError("NaN values cannot be ordered")
        if float in (left_kind, right_kind) and {left, right} == _LEVEL_BY_SPECIFICATION:
            return 0
    elif left_kind is not right_kind or left_kind not in ORDERED:
        raise no_overload("<", left, right)
    order: int = (left > right) - (left < right)
    return order


class ValueSet:
    """A set under CEL's equality, which keeps work on two lists linear."""

    def __init__(self, scope: Scope, items: Iterable[Value] = ()) -> None:
        self._scope = scope
        self._buckets: dict[Hashable, list[Value]] = {}
        for item in items:
            self.add(item)

    def __contains__(self, value: Value) -> bool:
        return self._holds(self._buckets.get(self._digest(value), []), value)

    def add(self, value: Value) -> bool:
        """Whether it was new."""
        bucket = self._buckets.setdefault(self._digest(value), [])
        new = not self._holds(bucket, value)
        if new:
            bucket.append(value)
        return new

    def _holds(self, bucket: list[Value], value: Value) -> bool:
        return any(equal(self._scope, value, other) for other in self._scope.each(bucket))

    def _digest(self, value: Value) -> Hashable:
        """The same for equal values."""
        self._scope.spend(1)
        kind = type(value)
        if kind is list:
            return hash(tuple(map(self._digest, value)))
        if kind is dict:
            return hash(frozenset([(key, self._digest(item)) for key, item in value.items()]))
        if kind is Optional:
            return self._digest(value.value)
        return float(value) if kind in NUMBERS else hash(value)
