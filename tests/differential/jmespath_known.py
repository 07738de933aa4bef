"""Kyverno's bugs, each named as in docs/differences.md#jmespath."""

import re
import struct

from proxy.model.errors import EvaluationError
from proxy.values.go.duration import LONGEST, SECOND, exact_duration, format_duration, parse_duration
from proxy.values.kubernetes.quantity import parse_quantity
from tests.differential.jmespath_cases import DOCUMENT, WILDCARD_CALL
from tests.support.expressions import query

ERROR = "an error"
UNKNOWN_KEY = "an unknown key"
CRASH = "a crash"

ARITHMETIC = ("add", "subtract", "sum", "multiply", "divide")
_STAND_IN = re.compile("[\U0010fe80-\U0010feff]")


def known_difference(case, ours, theirs):
    name, arguments = case.function, case.arguments
    numbers = [value for value in arguments if type(value) in (int, float)]
    if theirs == CRASH:
        return "Crashes" if name in ("avg", "contains", "label_match", "merge", "round", "to_number") else None
    if case.expression == WILDCARD_CALL:
        return "Nulls in a wildcard"
    if name == "base64_decode" and isinstance(ours, list) and [_STAND_IN.sub("\ufffd", ours[0])] == theirs:
        return "Bytes that are not UTF-8"
    if _rounded_to_a_double(ours) == theirs:
        return "Long integers"
    if name in ("time_diff", "time_since") and _clamped_span(ours) == theirs:
        return "Overflow"
    if ours == ERROR and name in ARITHMETIC and _with_whole_nanos(case, theirs):
        return "Quantities below 1n"
    if name.startswith(("regex_", "pattern_")) and any(map(_too_long_for_32_bits, numbers)):
        return "Numbers as text"
    if name in ("modulo", "round", "truncate", "replace", "lookup") and any(
        abs(number) > LONGEST for number in numbers
    ):
        return "Overflow"
    if name in ARITHMETIC and ours == ERROR and _is_centuries(theirs):
        return "Overflow"
    if name == "round" and isinstance(ours, list) and ours[0] == arguments[0] and _past_float_digits(*arguments):
        return "Overflow"
    if name == "modulo" and any(_beyond_floats(value) for value in arguments):
        return "Overflow"
    if name in ARITHMETIC and _lacks_a_suffix(ours, theirs):
        return "Quantities without a suffix"
    if name == "semver_compare" and arguments[1] in ("1.x.x", "!=1.x", ">=1.0.0-linux"):
        return "Version ranges with x"
    return None


def _rounded_to_a_double(result):
    return (
        [float(result[0])] if isinstance(result, list) and type(result[0]) is int and abs(result[0]) > 2**53 else None
    )


def _clamped_span(result):
    nanos = exact_duration(result[0]) if isinstance(result, list) else 0
    return [format_duration(max(-LONGEST - 1, min(nanos, LONGEST)))] if abs(nanos) > LONGEST else None


def _with_whole_nanos(case, theirs):
    """Whether Kyverno's result is ours for the same call with the operand rounded up."""
    rounded = case._replace(expression=case.expression.replace('"0.1n"', '"1n"'))
    if rounded == case:
        return False
    try:
        ours = [query(rounded.expression, DOCUMENT)]
    except EvaluationError:
        return False
    return ours == theirs or known_difference(rounded, ours, theirs) is not None


def _too_long_for_32_bits(number):
    """Whether the shortest text of the nearest 32-bit float is another number."""
    narrow = struct.pack("f", number)
    return (
        next(short for digits in range(1, 10) if struct.pack("f", short := float(f"{number:.{digits}g}")) == narrow)
        != number
    )


def _beyond_floats(value):
    quantity = parse_quantity(value) if isinstance(value, str) else None
    return quantity is not None and abs(quantity.value) > 2**53


def _lacks_a_suffix(ours, theirs):
    """Kyverno prints bare digits where the result would need a suffix below `n` or above `E`."""
    if not all(isinstance(result, list) and isinstance(result[0], str) for result in (ours, theirs)):
        return False
    return theirs[0].lstrip("-").isdigit() and (ours[0].endswith(("n", "u", "m", "Ei")) or "e" in ours[0])


def _is_centuries(result):
    """What a duration that wrapped round looks like."""
    nanos = parse_duration(result[0]) if isinstance(result, list) and isinstance(result[0], str) else None
    return nanos is not None and abs(nanos) > 100 * 365 * 86400 * SECOND


def _past_float_digits(number, places):
    return abs(number) * 10.0 ** min(places, 100) >= 2**53
