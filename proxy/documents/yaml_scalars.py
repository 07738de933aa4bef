"""The types that kubectl gives to YAML scalars. PyYAML's differ on dates, octals, exponents and `y`."""

import math
import re
from contextlib import suppress
from typing import Final

from proxy.values.json import Json

_TAG_PREFIX: Final = "tag:yaml.org,2002:"
_TAG_TYPES: Final = {"bool": (bool,), "int": (int,), "float": (int, float), "null": (type(None),)}
_WORDS: Final[dict[str, Json]] = {
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"), False),
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
}
_NOT_FINITE: Final = frozenset(
    [".nan", ".NaN", ".NAN"] + [sign + word for sign in ("", "+", "-") for word in (".inf", ".Inf", ".INF")]
)
_NUMBER: Final = re.compile(
    r"[-+]?(?:(?P<octal>0[0-7]{1,64})"
    r"|(?P<integer>0|[1-9][0-9]{0,19}|0[xX][0-9a-fA-F]{1,64}|0[oO][0-7]{1,64}|0[bB][01]{1,64})"
    r"|(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?)"
)
_INT64: Final = 2**63


def json_number(number: int | float) -> int | float:
    """A number as the API server holds it: a whole one that fits 64 bits is an integer, and any other is a float."""
    return int(number) if -_INT64 <= number < _INT64 and number == int(number) else float(number)


def plain_value(text: str) -> Json:
    """The value of a scalar that has neither quotes nor a tag."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "0123456789+-.":
        return text
    if text in _NOT_FINITE:
        raise ValueError(f"{text} is not a number that JSON can hold")
    digits = text if text[0] == "." else text.replace("_", "")
    found = _NUMBER.fullmatch(digits)
    if found is None:
        return text
    if found.lastgroup:
        whole = int(digits, 8 if found.lastgroup == "octal" else 0)
        if -_INT64 <= whole < 2 * _INT64:
            return json_number(whole)
    try:
        number = float(digits)
    except ValueError:
        return text
    return json_number(number) if math.isfinite(number) else text


def unrounded_value(text: str) -> Json:
    """`plain_value`, but that an integer of any length stays one."""
    value = plain_value(text)
    if type(value) in (int, float) and abs(value) >= _INT64:
        digits = text.replace("_", "")
        with suppress(ValueError):
            return int(digits, 0)
    return value


def tagged_value(tag: str, text: str) -> Json:
    name = tag.removeprefix(_TAG_PREFIX)
    if name == "binary":
        import binascii

        return binascii.a2b_base64(text).decode(errors="replace")
    if name not in _TAG_TYPES:
        return text
    value = plain_value(text)
    if type(value) not in _TAG_TYPES[name]:
        raise ValueError(f"the value does not fit its tag !!{name}")
    return value


def key_text(key: Json) -> str:
    """The JSON key that a YAML key becomes."""
    if type(key) is bool:
        return "true" if key else "false"
    if type(key) in (str, int, float):
        return str(key)
    if key is None:
        raise ValueError("a key cannot be null")
    raise ValueError("a key cannot be a map or a list; a value that starts with {{ needs quotes")
