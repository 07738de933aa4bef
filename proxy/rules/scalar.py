"""The leaves of a pattern: literals, wildcards, operators, ranges, `|` and `&`."""

import operator
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Final

from proxy.values.exact import exact_number
from proxy.values.go.duration import exact_duration
from proxy.values.go.numbers import number_text, parse_number
from proxy.values.json import Json
from proxy.values.kubernetes.quantity import exact_quantity
from proxy.values.wildcard import RANGE, matcher

ScalarTest = Callable[[Json], bool]

_COMPARISONS: Final[dict[str, Callable[[Any, Any], bool]]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
    "!": operator.ne,
    "": operator.eq,
}
_LONGEST_REMEMBERED: Final = 512
_OPERATOR: Final = re.compile(r"[*?|&]|^ *[!<>]")


class Verbatim(str):
    """A pattern that only its own text matches."""

    __slots__ = ()


def has_operators(text: str) -> bool:
    """Whether a pattern reads any of the text as a wildcard, an operator or a range."""
    return bool(_OPERATOR.search(text) or RANGE.fullmatch(text.strip(" ")))


def is_anything(pattern: Json) -> bool:
    return type(pattern) is str and pattern == "*"


def scalar_test(pattern: Json) -> ScalarTest:
    if type(pattern) is str:
        return _remembered_text_test(pattern) if len(pattern) < _LONGEST_REMEMBERED else _text_test(pattern)
    if pattern is None:
        return lambda value: not value and type(value) not in (dict, list)
    if type(pattern) is bool:
        return lambda value: value is pattern
    if type(pattern) not in (int, float):
        return lambda value: bool(value == pattern)
    number = exact_number(pattern)
    return lambda value: (
        parse_number(value) == number if type(value) is str else type(value) is not bool and value == pattern
    )


def is_range(text: str) -> bool:
    """Whether the text is `low-high`."""
    match = RANGE.fullmatch(text)
    return match is not None and not match[2]


def _text_test(pattern: str) -> ScalarTest:
    if "|" not in pattern and "&" not in pattern:
        return _term(pattern.strip(" "), pattern)
    choices = [[_term(term.strip(" "), pattern) for term in choice.split("&")] for choice in pattern.split("|")]

    def any_choice(value: Json) -> bool:
        for terms in choices:
            for test in terms:
                if not test(value):
                    break
            else:
                return True
        return False

    return any_choice


_remembered_text_test: Final = lru_cache(maxsize=2048)(_text_test)


def _term(term: str, pattern: str) -> ScalarTest:
    if bounds := RANGE.fullmatch(term):
        low, outside, high = bounds.groups()
        if outside:
            below, above = _comparison("<", low, pattern), _comparison(">", high, pattern)
            return lambda value: below(value) or above(value)
        from_low, to_high = _comparison(">=", low, pattern), _comparison("<=", high, pattern)
        return lambda value: from_low(value) and to_high(value)
    sign = next(sign for sign in _COMPARISONS if term.startswith(sign)) if len(term) > 1 else ""
    return _comparison(sign, term[len(sign) :].strip(), pattern)


def _comparison(sign: str, operand: str, pattern: str) -> ScalarTest:
    """Tries duration, then quantity, then wildcard. A value that spells the whole pattern always matches it."""
    compare = _COMPARISONS[sign]
    duration = exact_duration(operand)
    amount = exact_quantity(operand)
    matches = matcher(operand)
    is_only_text, wanted = duration is None and amount is None and sign in ("", "!"), not sign

    def test(value: Json) -> bool:
        kind = type(value)
        if kind is str:
            if value == pattern:
                return True
            if is_only_text:
                return matches(value) is wanted
            text = value
        elif kind is int and amount is not None:
            return compare(value, amount)
        elif kind is dict or kind is list or (value is None and is_only_text):
            return False
        else:
            text = "0" if value is None else number_text(value)
        if duration is not None and (other_duration := exact_duration(text)) is not None:
            return compare(other_duration, duration)
        if amount is not None and (other_amount := exact_quantity(text)) is not None:
            return compare(other_amount, amount)
        return value is not None and sign in ("", "!") and matches(text) == (sign == "")

    return test
