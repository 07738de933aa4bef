"""Numbers that keep every digit, so that two compare equal only if they are.

A Decimal holds its exponent apart from its digits, so reading and comparing 1e999999999 costs no more than its text.
"""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Final, TypeAlias

if TYPE_CHECKING:
    from decimal import Context, Decimal

Exact: TypeAlias = "int | Decimal"

MOST_EXPONENT_DIGITS: Final = 17
"""A Decimal takes 18, and the digits before the exponent need room too."""
_LONGEST_INTEGER: Final = 40


@cache
def _unrounded() -> "Context":
    import decimal  # It is slow to import, and whole numbers do without it.

    return decimal.Context(decimal.MAX_PREC, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)


def _simplest(number: "Decimal") -> Exact:
    return int(number) if number.adjusted() < _LONGEST_INTEGER and number == number.to_integral_value() else number


def exact_decimal(text: str) -> Exact:
    """The text must be a decimal number, with at most MOST_EXPONENT_DIGITS in its exponent."""
    if len(text) <= _LONGEST_INTEGER and text.isdigit():
        return int(text)
    return _simplest(_unrounded().create_decimal(text))


def exact_number(number: int | float) -> Exact:
    """A float stands for the digits that JSON writes for it: 0.1 is a tenth."""
    return number if isinstance(number, int) else exact_decimal(repr(number))


def exact_product(number: Exact, factor: int) -> Exact:
    return number * factor if isinstance(number, int) else _simplest(_unrounded().multiply(number, factor))


def exact_sum(terms: Sequence[Exact]) -> Exact:
    """The terms must have been written without exponents. The longest come last, which keeps the work linear."""
    total: Exact = sum(term for term in terms if isinstance(term, int))
    decimals = [term for term in terms if not isinstance(term, int)]
    for term in sorted(decimals, key=lambda term: len(format(term, "f"))):
        total = _unrounded().add(total, term)
    return total if isinstance(total, int) else _simplest(total)
