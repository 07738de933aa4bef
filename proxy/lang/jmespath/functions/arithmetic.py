"""Arithmetic on numbers, quantities and durations. Text that could be either, such as `5m`, is a quantity."""

import math
import sys
from typing import NamedTuple

from proxy.lang.jmespath.errors import FunctionError, quoted
from proxy.lang.jmespath.runtime import NUMBERS, tidy_number
from proxy.model.scope import Scope
from proxy.values.go.duration import LONGEST, SECOND, exact_duration, format_duration
from proxy.values.go.format import go_sprint
from proxy.values.json import Json, type_name
from proxy.values.kubernetes.quantity import NANO, Quantity, parse_quantity


class DurationOperand(NamedTuple):
    nanos: int

    @property
    def seconds(self) -> float:
        """Rounded as Go rounds it."""
        whole = _quotient(self.nanos, SECOND)
        return whole + (self.nanos - whole * SECOND) / SECOND


def _operand(value: Json) -> float | Quantity | DurationOperand:
    if type(value) in NUMBERS:
        number: float = tidy_number(value)
        return number
    if type(value) is str:
        if (quantity := parse_quantity(value)) is not None:
            if not quantity.is_exact:
                raise FunctionError("a quantity is finer than 1n or too large to compute with", quoted(value))
            return quantity
        if (nanos := exact_duration(value)) is not None:
            if not isinstance(nanos, int):
                raise FunctionError("a duration is finer than 1ns or too long to compute with", quoted(value))
            return DurationOperand(nanos)
    found = quoted(value) if type(value) is str else type_name(value)
    raise FunctionError("an operand is not a number, a quantity or a duration", f"it is {found}")


def _mismatch(left: Json, right: Json) -> FunctionError:
    names = {Quantity: "quantity", DurationOperand: "duration"}
    first, second = (names.get(type(_operand(value)), "number") for value in (left, right))
    return FunctionError("the types of the operands do not go together", f"a {first} and a {second}")


def _number(value: float) -> Json:
    if not abs(value) <= sys.float_info.max:
        raise FunctionError("the result is too large")
    return tidy_number(value)


def _duration(nanos: float) -> str:
    if not -LONGEST - 1 <= nanos <= LONGEST:
        raise FunctionError("the result is too long for a duration")
    return format_duration(int(nanos))


def _quotient(dividend: int, divisor: int) -> int:
    """Rounded towards zero."""
    magnitude = abs(dividend) // abs(divisor)
    return magnitude if (dividend < 0) == (divisor < 0) else -magnitude


def _nonzero(divisor: float) -> None:
    if not divisor:
        raise FunctionError("the divisor is zero")


def _as_quantity(number: float) -> Quantity:
    # Go's form of a double decides how many places a quotient keeps.
    quantity = parse_quantity(go_sprint(float(number) if float(number) == number else number))
    assert quantity is not None
    if not quantity.is_exact and abs(number) >= 1e300:
        raise FunctionError("the number is too large for a quantity")
    return quantity


def _approximate(quantity: Quantity) -> float:
    """Rounded as Kubernetes rounds it."""
    digits = quantity.nanos // 10 ** (9 - quantity.places)
    if abs(digits) > 1e300:
        return quantity.nanos / NANO
    return float(digits * (1 / 10**quantity.places if quantity.places > 0 else float(10**-quantity.places)))


def _plus(left: Json, right: Json, sign: int) -> Json:
    match _operand(left), _operand(right):
        case int() | float() as a, int() | float() as b:
            return _number(a + sign * b)
        case Quantity() as p, Quantity() as q:
            return str(Quantity(p.nanos + sign * q.nanos, (p if p.nanos else q).notation))
        case DurationOperand(m), DurationOperand(n):
            return _duration(m + sign * n)
    raise _mismatch(left, right)


def add(left: Json, right: Json) -> Json:
    return _plus(left, right, 1)


def subtract(left: Json, right: Json) -> Json:
    return _plus(left, right, -1)


def sum_(scope: Scope, terms: list[Json]) -> Json:
    if not terms:
        raise FunctionError("the list must have at least one element")
    total = terms[0]
    for term in terms[1:]:
        scope.spend(4)
        total = add(total, term)
    return total


def multiply(left: Json, right: Json) -> Json:
    if type(left) in NUMBERS:
        left, right = right, left
    match _operand(left), _operand(right):
        case int() | float() as a, int() | float() as b:
            return _number(a * b)
        case Quantity() as quantity, int() | float() as factor:
            product = quantity.nanos * _as_quantity(factor).nanos
            away_from_zero = -(-product // NANO) if product > 0 else product // NANO
            return str(Quantity(away_from_zero, quantity.notation))
        case DurationOperand() as duration, int() | float() as factor:
            return _duration(duration.seconds * factor * SECOND)
    raise _mismatch(left, right)


def divide(left: Json, right: Json) -> Json:
    match _operand(left), _operand(right):
        case int() | float() as a, int() | float() as b:
            _nonzero(b)
            return _number(a // b if type(a) is type(b) is int and not a % b else a / b)
        case Quantity() as p, Quantity() as q:
            _nonzero(q.nanos)
            return _number(_approximate(p) / _approximate(q))
        case Quantity() as p, int() | float() as b:
            _nonzero(b)
            q = _as_quantity(b)
            # Kyverno keeps as many places as the operands were written with, so '1k' / 3 is 333.
            step = 10 ** (9 - max(p.places, q.places))
            return str(Quantity(_quotient(p.nanos * NANO, q.nanos * step) * step, p.notation))
        case DurationOperand() as m, DurationOperand() as n:
            _nonzero(n.nanos)
            return _number(m.seconds / n.seconds)
        case DurationOperand() as m, int() | float() as b:
            _nonzero(b)
            return _duration(m.seconds / b * SECOND)
    raise _mismatch(left, right)


def _remainder(dividend: int, divisor: int) -> int:
    _nonzero(divisor)
    return dividend - _quotient(dividend, divisor) * divisor


def modulo(left: Json, right: Json) -> Json:
    match _operand(left), _operand(right):
        case int() | float() as a, int() | float() as b:
            if a == int(a) and b == int(b):
                return _remainder(int(a), int(b))
        case Quantity() as p, Quantity() as q:
            if not p.nanos % NANO and not q.nanos % NANO:
                return str(Quantity(_remainder(p.nanos, q.nanos), p.notation))
        case DurationOperand(m), DurationOperand(n):
            return _duration(_remainder(m, n))
        case _:
            raise _mismatch(left, right)
    raise FunctionError("the operands must be whole")


def round_(number: float, places: float) -> Json:
    if places < 0 or places != int(places):
        raise FunctionError("the number of places must be whole and not negative")
    shift = float(10 ** min(int(places), 308))
    if type(number) is int or abs(number * shift) >= 2**53:
        return number  # It has no digit that far down.
    fraction, whole = math.modf(number * shift)
    return _number((whole + math.copysign(abs(fraction) >= 0.5, fraction)) / shift)
