"""Kubernetes resource quantities, such as `500m` and `1.5Gi`."""

import re
from enum import Enum
from functools import lru_cache
from typing import Final, NamedTuple

from proxy.values.exact import Exact, exact_decimal, exact_product
from proxy.values.go.numbers import parse_number

NANO: Final = 10**9
_MOST_DIGITS: Final = 300
"""A larger quantity is not exact, since its nanos would cost too much to hold."""
_KEPT_PLACES: Final = 72
"""Enough decimal places to round up to nanos exactly, after any binary suffix."""
_LONGEST_CACHED: Final = 64

_SYNTAX: Final = re.compile(r"([+-]?)([0-9]*+)(?:\.([0-9]*+))?(?:([KMGTPE]i|[numkMGTPE]?)|[eE]([+-]?)([0-9]++))")
_DECIMAL: Final = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_DECIMAL_SUFFIXES: Final = {exponent: suffix for suffix, exponent in _DECIMAL.items()}
_BINARY: Final = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")


class Notation(Enum):
    DECIMAL = "DecimalSI"
    BINARY = "BinarySI"
    EXPONENT = "DecimalExponent"


class Quantity(NamedTuple):
    nanos: int
    """The amount in billionths, which is as fine as a quantity gets."""
    notation: Notation = Notation.DECIMAL
    places: int = 0
    """The decimal places that it was written to: 3 for `100m`, -3 for `2k`."""
    is_exact: bool = True
    """False if it was rounded up to a whole nano, or is too large. `exact_quantity` has the true amount."""

    @property
    def value(self) -> Exact:
        return exact_decimal(f"{self.nanos}e-9") if self.nanos % NANO else self.nanos // NANO

    def __str__(self) -> str:
        """The canonical form, as Kubernetes prints it."""
        if not self.nanos:
            return "0"
        whole, rest = divmod(self.nanos, NANO)
        if self.notation is Notation.BINARY and not rest and abs(whole) >= 1024:
            power = 0
            while whole % 1024 == 0 and power < len(_BINARY) - 1:
                whole //= 1024
                power += 1
            return f"{whole}{_BINARY[power]}"
        mantissa, exponent = self.nanos, -9
        while mantissa % 1000 == 0:
            mantissa //= 1000
            exponent += 3
        if exponent and (self.notation is Notation.EXPONENT or exponent not in _DECIMAL_SUFFIXES):
            return f"{mantissa}e{exponent}"
        return f"{mantissa}{_DECIMAL_SUFFIXES[exponent]}"


def parse_quantity(text: str) -> Quantity | None:
    """As Kubernetes reads it. To compare one, use `exact_quantity`."""
    return _cached_parse(text) if len(text) <= _LONGEST_CACHED else _parse(text)


def exact_quantity(text: str) -> "Exact | None":
    """The amount as it is written. A bare suffix such as `M` or `e5`, which Kubernetes takes for zero, has none."""
    return _cached_exact(text) if len(text) <= _LONGEST_CACHED else _exact(text)


def _exact(text: str) -> "Exact | None":
    found = _SYNTAX.fullmatch(text)
    if found is None:
        return None
    suffix = found[4] or ""
    number = text.removesuffix(suffix)
    if suffix in _DECIMAL and _DECIMAL[suffix] < 0:
        return parse_number(f"{number}e{_DECIMAL[suffix]}")
    amount = parse_number(number)
    multiplier = 10 ** _DECIMAL[suffix] if suffix in _DECIMAL else 1024 ** _BINARY.index(suffix)
    return None if amount is None else exact_product(amount, multiplier)


_cached_exact = lru_cache(maxsize=2048)(_exact)


def _parse(text: str) -> Quantity | None:
    found = _SYNTAX.fullmatch(text)
    if not text or found is None:
        return None
    sign, whole, fraction, suffix, exponent_sign, exponent_digits = found.groups("")
    power = exponent = 0
    if exponent_digits:
        notation = Notation.EXPONENT
        exponent_digits = exponent_digits.lstrip("0") or "0"
        if len(exponent_digits) > 19 or int(exponent_digits) >= 2**63:
            return None
        exponent = int(exponent_sign + exponent_digits)
    elif suffix in _DECIMAL:
        notation, exponent = Notation.DECIMAL, _DECIMAL[suffix]
    else:
        notation, power = Notation.BINARY, _BINARY.index(suffix)
    if not whole and not fraction and (power > 4 or exponent < -9):
        return None  # Kubernetes reads a bare suffix as zero, but for these.
    places = len(fraction) - exponent
    nanos, is_exact = _nanos((whole + fraction).lstrip("0"), places, 1024**power)
    if power and 0 < nanos < NANO:
        notation = Notation.DECIMAL
    # Kubernetes holds what does not fit a machine integer as a decimal with nine places.
    digits = len(whole.lstrip("0") or "0") + len(fraction)
    small = (not fraction and digits + 3 * power <= 14) if power else (digits <= 18 and places <= 9)
    places = max(places, -_MOST_DIGITS) if small else 9
    return Quantity(-nanos if sign == "-" else nanos, notation, places, is_exact)


_cached_parse = lru_cache(maxsize=2048)(_parse)


def _nanos(digits: str, places: int, multiplier: int) -> tuple[int, bool]:
    """digits / 10**places * multiplier in billionths, rounded up, and whether that is exact."""
    if not digits:
        return 0, True
    if len(digits) - places > _MOST_DIGITS:
        return 10**_MOST_DIGITS * NANO, False
    if places > _KEPT_PLACES:
        kept = max(0, len(digits) - (places - _KEPT_PLACES))
        digits, places = digits[:kept] + ("1" if digits[kept:].strip("0") else "0"), _KEPT_PLACES + 1
    amount = int(digits) * multiplier
    if places <= 9:
        return amount * 10 ** (9 - places), True
    nanos, rest = divmod(amount, 10 ** (places - 9))
    return nanos + bool(rest), not rest
