"""Go's durations, such as `1h30m` and `1.5s`."""

import re
from functools import lru_cache
from typing import Final, NamedTuple

from proxy.values.exact import Exact, exact_decimal, exact_product, exact_sum

SECOND: Final = 10**9
LONGEST: Final = 2**63 - 1

_UNITS: Final = {
    "ns": 1,
    "us": 1000,
    "\u00b5s": 1000,
    "\u03bcs": 1000,
    "ms": 10**6,
    "s": SECOND,
    "m": 60 * SECOND,
    "h": 3600 * SECOND,
}
_TERM: Final = re.compile(r"([0-9]*+)(?:\.([0-9]*+))?([^0-9.]{1,2})")
MOST_TERMS: Final = 1000
_TOO_MANY_TERMS: Final = re.compile(rf"[-+]?(?:[0-9.]++(?:{'|'.join(_UNITS)})){{{MOST_TERMS + 1}}}")
_LONGEST_CACHED: Final = 64


class _Term(NamedTuple):
    whole: str
    fraction: str
    unit: int


def parse_duration(text: str) -> int | None:
    """Whole nanoseconds, or None for what Go does not read as a duration. To compare one, use `exact_duration`."""
    return _cached_parse(text) if len(text) <= _LONGEST_CACHED else _parse(text)


def exact_duration(text: str) -> "Exact | None":
    """Nanoseconds as they are written: a part of one is kept, and so is a span past Go's 292 years."""
    return _cached_exact(text) if len(text) <= _LONGEST_CACHED else _exact(text)


def has_too_many_terms(text: str) -> bool:
    """Whether it may be a duration to Go, but is longer than we read."""
    return len(text) > MOST_TERMS and _TOO_MANY_TERMS.match(text) is not None


def _terms(text: str) -> list[_Term] | None:
    position = 1 if text.startswith(("-", "+")) else 0
    terms: list[_Term] = []
    if len(text) == position + 1 and text[position] == "0":
        return terms
    while len(terms) < MOST_TERMS and (term := _TERM.match(text, position)):
        whole, fraction, unit = term.groups("")
        if unit not in _UNITS or not (whole or fraction):
            return None
        terms.append(_Term(whole.lstrip("0") or "0", fraction, _UNITS[unit]))
        position = term.end()
        if position == len(text):
            return terms
    return None


def _parse(text: str) -> int | None:
    terms = _terms(text)
    if terms is None or any(len(term.whole) > 19 for term in terms):
        return None
    total = 0
    for term in terms:
        total += int(term.whole) * term.unit
        if fraction := term.fraction[:18]:
            total += int(int(fraction) * (term.unit / 10.0 ** len(fraction)))
    total = -total if text.startswith("-") else total
    return total if -LONGEST - 1 <= total <= LONGEST else None


def _exact(text: str) -> "Exact | None":
    terms = _terms(text)
    if terms is None:
        return None
    sign = -1 if text.startswith("-") else 1
    return exact_sum(
        [exact_product(exact_decimal(f"{term.whole}.{term.fraction}".rstrip(".")), sign * term.unit) for term in terms]
    )


_cached_parse = lru_cache(maxsize=2048)(_parse)
_cached_exact = lru_cache(maxsize=2048)(_exact)


def format_duration(nanoseconds: int) -> str:
    """As Go prints it: `1h0m0s`, `1.5ms`."""
    if nanoseconds <= 0:
        return f"-{format_duration(-nanoseconds)}" if nanoseconds else "0s"
    for unit, places in (("ns", 0), ("\u00b5s", 3), ("ms", 6)):
        if nanoseconds < 1000 * 10**places:
            return _decimal(nanoseconds, places) + unit
    minutes, rest = divmod(nanoseconds, 60 * SECOND)
    hours, minutes = divmod(minutes, 60)
    return (f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else "") + _decimal(rest, 9) + "s"


def _decimal(amount: int, places: int) -> str:
    whole, fraction = divmod(amount, 10**places)
    return f"{whole}.{fraction:0{places}}".rstrip("0") if fraction else str(whole)


def parse_seconds(text: str) -> float:
    """A duration in a setting or an annotation."""
    nanoseconds = parse_duration(text)
    if nanoseconds is None:
        raise ValueError(f'"{text}" is not a duration such as 500ms, 30s or 1h30m')
    if nanoseconds < 0:
        raise ValueError(f'the duration "{text}" is negative')
    return nanoseconds / SECOND
