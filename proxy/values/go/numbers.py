"""Numbers to and from the text that patterns and conditions compare."""

import re
from typing import Final

from proxy.values.exact import MOST_EXPONENT_DIGITS, Exact, exact_decimal
from proxy.values.go.format import go_json, go_sprint
from proxy.values.json import Json

_NUMBER: Final = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?(?=[0-9])0*+([0-9]*+))?")
_AMBIGUOUS_KEY: Final = re.compile(r'[][ ":]|\A\Z')
_AMBIGUOUS_MEMBER: Final = re.compile(r'[][ "]|\A(?:<nil>)?\Z')


def parse_number(text: str) -> "Exact | None":
    match = _NUMBER.fullmatch(text)
    return None if match is None or len(match[1] or "") > MOST_EXPONENT_DIGITS else exact_decimal(text)


def has_overlong_exponent(text: str) -> bool:
    """Whether it is written as a number, but one that is past what we can compare."""
    match = _NUMBER.fullmatch(text)
    return match is not None and len(match[1] or "") > MOST_EXPONENT_DIGITS


def number_text(value: Json) -> str:
    """Like Go's `Sprint`, but a number reads as it does in JSON: 1000000, and not 1e+06."""
    kind = type(value)
    if kind is int:
        return str(value)
    if kind is float:
        return go_json(value)
    return _member_text(value) if kind is list or kind is dict else go_sprint(value)


def _member_text(value: Json) -> str:
    """Go prints ["a b"] and ["a", "b"] alike, so a string that could pass for structure gets quotes."""
    kind = type(value)
    if kind is list:
        return f"[{' '.join(map(_member_text, value))}]"
    if kind is dict:
        members = [f"{_quoted_if(_AMBIGUOUS_KEY, key)}:{_member_text(value[key])}" for key in sorted(value)]
        return f"map[{' '.join(members)}]"
    return _quoted_if(_AMBIGUOUS_MEMBER, value) if kind is str else go_sprint(value)


def _quoted_if(ambiguous: re.Pattern[str], text: str) -> str:
    return go_json(text) if ambiguous.search(text) else text
