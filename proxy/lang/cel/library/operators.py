"""Arithmetic, concatenation, order and size."""

import math
import operator
from collections.abc import Callable
from typing import Final

from proxy.lang.cel.equality import ORDERED, compare
from proxy.lang.cel.overloads import Library
from proxy.lang.cel.values import NUMBERS, UInt, Value, checked_int, checked_uint
from proxy.model.build_budget import SLOT, build
from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope

LIBRARY: Final = Library()


def _concatenate_text(scope: Scope, left: Value, right: Value) -> Value:
    if len(left) + len(right) > 128:
        build(scope, len(left) + len(right))
    return left + right


def _concatenate_lists(scope: Scope, left: list[Value], right: list[Value]) -> list[Value]:
    if not right:
        return left
    if len(left) + len(right) > 16:
        build(scope, SLOT * (len(left) + len(right)))
    return left + right


def _quotient(left: int, right: int) -> int:
    """Rounds towards zero."""
    if not right:
        raise EvaluationError("division by zero")
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _remainder(left: int, right: int) -> int:
    if not right:
        raise EvaluationError("modulus by zero")
    if right == -1:
        checked_int(-left)
    return left - right * _quotient(left, right)


def _divide_doubles(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def _checked(check: Callable[[int], int], operation: Callable[[int, int], int]) -> Callable[[int, int], int]:
    return lambda left, right: check(operation(left, right))


def _ordering(test: Callable[[int, int], bool]) -> Callable[[Value, Value], bool]:
    return lambda left, right: test(compare(left, right), 0)


LIBRARY.add("+", (list, list), list, _concatenate_lists, scoped=True)
LIBRARY.add("+", (str, str), str, _concatenate_text, scoped=True)
for _name, _operation in zip("+-*/%", (operator.add, operator.sub, operator.mul, _quotient, _remainder), strict=True):
    LIBRARY.add(_name, (int, int), int, _checked(checked_int, _operation))
    LIBRARY.add(_name, (UInt, UInt), UInt, _checked(checked_uint, _operation))
LIBRARY.add("+", (bytes, bytes), bytes, _concatenate_text, scoped=True)
for _name, _operation in (("+", operator.add), ("-", operator.sub), ("*", operator.mul), ("/", _divide_doubles)):
    LIBRARY.add(_name, (float, float), float, _operation)
LIBRARY.add("-", (int,), int, lambda number: checked_int(-number))
LIBRARY.add("-", (float,), float, operator.neg)

for _name, _test in (("<", operator.lt), ("<=", operator.le), (">", operator.gt), (">=", operator.ge)):
    for _ordered in ORDERED:
        if _ordered is not float:
            LIBRARY.add(_name, (_ordered, _ordered), bool, _test)
    LIBRARY.add(_name, (NUMBERS, NUMBERS), bool, _ordering(_test))

LIBRARY.add("size .size", ((list, str, dict, bytes),), int, len)
