"""Go's durations, such as `1h30m` and `1.5s`."""

import re
from functools import lru_cache
from typing import Final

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
_MOST_TERMS: Final = 1000


def parse_duration(text: str) -> int | None:
    """Nanoseconds, or None for what is not a duration."""
    return _cached_parse(text) if len(text) <= 64 else _parse(text)


def _parse(text: str) -> int | None:
    negative = text.startswith("-")
    position = 1 if text.startswith(("-", "+")) else 0
    if len(text) == position + 1 and text[position] == "0":
        return 0
    total = 0
    for _ in range(_MOST_TERMS):
        term = _TERM.match(text, position)
        if term is None:
            return None
        whole, fraction, unit = term.groups("")
        if unit not in _UNITS or not (whole or fraction) or len(whole := whole.lstrip("0")) > 19:
            return None
        total += int(whole or "0") * _UNITS[unit]
        if fraction := fraction[:18]:
            total += int(int(fraction) * (_UNITS[unit] / 10.0 ** len(fraction)))
        if total > LONGEST + negative:
            return None
        position = term.end()
        if position == len(text):
            return -total if negative else total
    return None


_cached_parse = lru_cache(maxsize=2048)(_parse)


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
