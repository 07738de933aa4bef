"""The `math` library."""

import math
import operator
from collections.abc import Callable
from typing import Final

from proxy.lang.cel.library.lists import extreme
from proxy.lang.cel.overloads import Library
from proxy.lang.cel.values import INT_MAX, NUMBERS, UINT_MAX, UInt, Value, checked_int, no_overload
from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope

LIBRARY: Final = Library()


def _add_extreme(name: str, direction: int) -> None:
    def run(scope: Scope, items: list[Value]) -> Value:
        if items and type(items[0]) not in NUMBERS:
            raise no_overload(name, items[0])
        return extreme(scope, items, direction)

    LIBRARY.add(name, (list,), object, run, scoped=True)
    LIBRARY.add(name, (NUMBERS,), object, lambda number: number)


def _rounding(to_integer: Callable[[float], int]) -> Callable[[float], float]:
    return lambda number: math.copysign(to_integer(number), number) if math.isfinite(number) else number


def _nearest(number: float) -> int:
    """Halves go away from zero."""
    whole = math.trunc(number)
    return whole + (1 if number > 0 else -1) * (abs(number - whole) >= 0.5)


def _sign(number: Value) -> Value:
    return number if number != number else type(number)((number > 0) - (number < 0))


def _wrapped(kind: type, bits: int) -> int:
    """The low 64 bits as an int or a uint."""
    bits &= UINT_MAX
    return UInt(bits) if kind is UInt else bits - 2**64 * (bits > INT_MAX)


def _bitwise(operation: Callable[..., int]) -> Callable[..., int]:
    return lambda first, *others: _wrapped(type(first), operation(first, *others))


def _shift(operation: Callable[[int, int], int]) -> Callable[[int, int], int]:
    def run(number: int, places: int) -> int:
        if places < 0:
            raise EvaluationError("a shift must not be negative")
        return _wrapped(type(number), operation(number & UINT_MAX, min(places, 64)))

    return run


round_half_away: Final = _rounding(_nearest)

_add_extreme("math.least", -1)
_add_extreme("math.greatest", 1)
LIBRARY.add("math.ceil", (float,), float, _rounding(math.ceil))
LIBRARY.add("math.floor", (float,), float, _rounding(math.floor))
LIBRARY.add("math.trunc", (float,), float, _rounding(math.trunc))
LIBRARY.add("math.round", (float,), float, round_half_away)
LIBRARY.add("math.isNaN", (float,), bool, math.isnan)
LIBRARY.add("math.isInf", (float,), bool, math.isinf)
LIBRARY.add("math.isFinite", (float,), bool, math.isfinite)
LIBRARY.add("math.abs", (int,), int, lambda number: checked_int(abs(number)))
LIBRARY.add("math.abs", (float,), float, abs)
LIBRARY.add("math.abs", (UInt,), UInt, UInt)
LIBRARY.add("math.sqrt", (NUMBERS,), float, lambda number: math.sqrt(number) if number >= 0 else math.nan)
for _kind in NUMBERS:
    LIBRARY.add("math.sign", (_kind,), _kind, _sign)
for _kind in (int, UInt):
    LIBRARY.add("math.bitAnd", (_kind, _kind), _kind, _bitwise(operator.and_))
    LIBRARY.add("math.bitOr", (_kind, _kind), _kind, _bitwise(operator.or_))
    LIBRARY.add("math.bitXor", (_kind, _kind), _kind, _bitwise(operator.xor))
    LIBRARY.add("math.bitNot", (_kind,), _kind, _bitwise(operator.invert))
    LIBRARY.add("math.bitShiftLeft", (_kind, int), _kind, _shift(operator.lshift))
    LIBRARY.add("math.bitShiftRight", (_kind, int), _kind, _shift(operator.rshift))
