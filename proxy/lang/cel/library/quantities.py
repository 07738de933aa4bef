"""Kubernetes' quantity library."""

from dataclasses import dataclass, field
from typing import ClassVar, Final

from proxy.lang.cel.library.conversions import cannot_convert
from proxy.lang.cel.overloads import Library
from proxy.lang.cel.values import INT_MAX, INT_MIN
from proxy.model.build_budget import scan
from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope
from proxy.values.exact import Exact
from proxy.values.kubernetes.quantity import NANO, Quantity, exact_quantity, parse_quantity

LIBRARY: Final = Library()


@dataclass(frozen=True, order=True, slots=True)
class Amount:
    cel_name: ClassVar[str] = "kubernetes.Quantity"

    exact: Exact
    quantity: Quantity = field(compare=False)

    @classmethod
    def of(cls, nanos: int, places: int = 0) -> "Amount":
        quantity = Quantity(nanos, places=places)
        return cls(quantity.value, quantity)

    def __str__(self) -> str:
        return str(Quantity(self.quantity.nanos) if self.quantity.is_exact else self.exact)


def add_comparisons(library: Library, kind: type) -> None:
    library.add(".isLessThan", (kind, kind), bool, lambda left, right: left < right)
    library.add(".isGreaterThan", (kind, kind), bool, lambda left, right: left > right)
    library.add(".compareTo", (kind, kind), int, lambda left, right: (left > right) - (left < right))


@LIBRARY.define("quantity", str, returns=Amount, scoped=True)
def _quantity(scope: Scope, text: str) -> Amount:
    scan(scope, text)
    quantity = parse_quantity(text)
    exact = quantity and (exact_quantity(text) if quantity.nanos else 0)
    if quantity is None or exact is None:
        raise cannot_convert(text, "a quantity")
    return Amount(exact, quantity)


@LIBRARY.define("isQuantity", str, returns=bool, scoped=True)
def _is_quantity(scope: Scope, text: str) -> bool:
    scan(scope, text)
    return parse_quantity(text) is not None


@LIBRARY.define(".isInteger", Amount, returns=bool)
def _is_integer(amount: Amount) -> bool:
    """Kubernetes calls a quantity an integer only if it was written without decimal places: `1000m` is none."""
    return amount.quantity.places <= 0 and INT_MIN <= amount.exact <= INT_MAX


@LIBRARY.define(".asInteger", Amount, returns=int)
def _as_integer(amount: Amount) -> int:
    if not _is_integer(amount):
        raise EvaluationError("the quantity is not an integer")
    return int(amount.exact)


def _add(left: Amount, right: Amount | int, sign: int) -> Amount:
    first, second = left.quantity, right.quantity if isinstance(right, Amount) else Quantity(right * NANO)
    if not (first.is_exact and second.is_exact):
        raise EvaluationError("a quantity is finer than 1n or too large to compute with")
    places = max([each.places for each in (first, second) if each.nanos], default=first.places)
    return Amount.of(first.nanos + sign * second.nanos, places)


add_comparisons(LIBRARY, Amount)
LIBRARY.add(".add", (Amount, (Amount, int)), Amount, lambda left, right: _add(left, right, 1))
LIBRARY.add(".sub", (Amount, (Amount, int)), Amount, lambda left, right: _add(left, right, -1))
LIBRARY.add("sign .sign", (Amount,), int, lambda amount: (amount.exact > 0) - (amount.exact < 0))
LIBRARY.add(".asApproximateFloat", (Amount,), float, lambda amount: float(amount.exact))
