"""Kubernetes' quantity library."""

from dataclasses import dataclass, field
from typing import ClassVar, Final

from proxy.lang.cel.budget import scan
from proxy.lang.cel.library.conversions import cannot_convert
from proxy.lang.cel.overloads import Library
from proxy.lang.cel.values import INT_MAX, INT_MIN
from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope
from proxy.values.quantity import NANO, Quantity, parse_quantity

LIBRARY: Final = Library()


@dataclass(frozen=True, order=True, slots=True)
class Amount:
    cel_name: ClassVar[str] = "kubernetes.Quantity"

    nanos: int
    places: int = field(default=0, compare=False)
    """Kubernetes calls a quantity an integer only if it was written without decimal places: `1000m` is none."""

    def __str__(self) -> str:
        return str(Quantity(self.nanos))


def add_comparisons(library: Library, kind: type) -> None:
    library.add(".isLessThan", (kind, kind), bool, lambda left, right: left < right)
    library.add(".isGreaterThan", (kind, kind), bool, lambda left, right: left > right)
    library.add(".compareTo", (kind, kind), int, lambda left, right: (left > right) - (left < right))


@LIBRARY.define("quantity", str, returns=Amount, scoped=True)
def _quantity(scope: Scope, text: str) -> Amount:
    scan(scope, text)
    quantity = parse_quantity(text)
    if quantity is None:
        raise cannot_convert(text, "a quantity")
    return Amount(quantity.nanos, quantity.places)


@LIBRARY.define("isQuantity", str, returns=bool, scoped=True)
def _is_quantity(scope: Scope, text: str) -> bool:
    scan(scope, text)
    return parse_quantity(text) is not None


@LIBRARY.define(".isInteger", Amount, returns=bool)
def _is_integer(amount: Amount) -> bool:
    return amount.places <= 0 and INT_MIN <= amount.nanos // NANO <= INT_MAX


@LIBRARY.define(".asInteger", Amount, returns=int)
def _as_integer(amount: Amount) -> int:
    if not _is_integer(amount):
        raise EvaluationError("the quantity is not an integer")
    return amount.nanos // NANO


def _add(left: Amount, right: Amount | int, sign: int) -> Amount:
    other = right if isinstance(right, Amount) else Amount(right * NANO)
    places = max([each.places for each in (left, other) if each.nanos], default=left.places)
    return Amount(left.nanos + sign * other.nanos, places)


add_comparisons(LIBRARY, Amount)
LIBRARY.add(".add", (Amount, (Amount, int)), Amount, lambda left, right: _add(left, right, 1))
LIBRARY.add(".sub", (Amount, (Amount, int)), Amount, lambda left, right: _add(left, right, -1))
LIBRARY.add("sign .sign", (Amount,), int, lambda amount: (amount.nanos > 0) - (amount.nanos < 0))
LIBRARY.add(".asApproximateFloat", (Amount,), float, lambda amount: min(max(amount.nanos, -(10**317)), 10**317) / NANO)
