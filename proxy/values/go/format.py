"""Values as Go prints them, since Kyverno's messages and functions show that form."""

import math
from typing import Final

import orjson

from proxy.values.json import Json

_HTML_ESCAPES: Final = {
    "<": "\\u003c",
    ">": "\\u003e",
    "&": "\\u0026",
    "\u2028": "\\u2028",
    "\u2029": "\\u2029",
}


def go_json(value: Json, *, indent: str = "") -> str:
    """`json.Marshal`: sorted keys, `1` for 1.0, and HTML's characters escaped."""
    text = _json(value, "\n" if indent else "", indent)
    for character, escape in _HTML_ESCAPES.items():
        if character in text:
            text = text.replace(character, escape)
    return text


def _json(value: Json, margin: str, indent: str) -> str:
    kind = type(value)
    if kind is int:
        return str(value)
    if kind is float:
        if not math.isfinite(value):
            return "null"
        plain = not value or 1e-6 <= abs(value) < 1e21
        return format_float(value) if plain else _scientific(value).replace("e-0", "e-")
    if not value or (kind is not list and kind is not dict):
        return orjson.dumps(value).decode()
    inner = margin + indent
    if kind is list:
        return f"[{inner}{f',{inner}'.join([_json(item, inner, indent) for item in value])}{margin}]"
    colon = ": " if indent else ":"
    members = [orjson.dumps(key).decode() + colon + _json(value[key], inner, indent) for key in sorted(value)]
    return f"{{{inner}{f',{inner}'.join(members)}{margin}}}"


def go_sprint(value: Json) -> str:
    """`fmt.Sprint`: `[a b]`, `map[k:v]`, `<nil>`, and `1e+06` for a large float. Integers keep their digits."""
    kind = type(value)
    if kind is str:
        return str(value)
    if kind is bool:
        return "true" if value else "false"
    if kind is float:
        return _scientific(value) if value and not 1e-4 <= abs(value) < 1e6 else format_float(value)
    if kind is list:
        return f"[{' '.join([go_sprint(item) for item in value])}]"
    if kind is dict:
        return f"map[{' '.join([f'{key}:{go_sprint(value[key])}' for key in sorted(value)])}]"
    return "<nil>" if value is None else str(value)


def format_float(value: float) -> str:
    """The fewest digits that read back as the same number, with no exponent."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "+Inf" if value > 0 else "-Inf"
    mantissa, _, exponent = repr(value).partition("e")
    if not exponent:
        return mantissa.removesuffix(".0")
    sign, digits, point = "-" if value < 0 else "", mantissa.lstrip("-").replace(".", ""), int(exponent) + 1
    return sign + (digits.ljust(point, "0") if point > 0 else f"0.{'0' * -point}{digits}")


def _scientific(value: float) -> str:
    text = repr(value)
    if "e" in text or not math.isfinite(value):
        return text
    # Python writes no exponent below 1e16.
    whole, _, fraction = text.lstrip("-").partition(".")
    mantissa = f"{whole[0]}.{whole[1:]}{fraction}".rstrip("0").rstrip(".")
    return f"{'-' if value < 0 else ''}{mantissa}e+{len(whole) - 1:02}"
