"""`int()`, `string()` and the like, `type()`, and base64."""

import base64
import math
import re
from typing import Final

from proxy.lang.cel.overloads import Library
from proxy.lang.cel.values import NUMBERS, Type, UInt, checked_int, checked_uint, name_of
from proxy.lang.jmespath.errors import quoted
from proxy.model.build_budget import build
from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope
from proxy.values.go.format import format_float

LIBRARY: Final = Library()

_BOOLEANS: Final = {
    **dict.fromkeys(("1", "t", "T", "true", "TRUE", "True"), True),
    **dict.fromkeys(("0", "f", "F", "false", "FALSE", "False"), False),
}
_LONGEST_NUMBER: Final = 1024


def cannot_convert(text: str, wanted: str) -> EvaluationError:
    return EvaluationError(f"the string is not {wanted}", quoted(text))


def _matching(syntax: str, text: str, wanted: str) -> str:
    if len(text) > _LONGEST_NUMBER or not re.fullmatch(syntax, text):
        raise cannot_convert(text, wanted)
    return text


@LIBRARY.define("int", str, returns=int)
def _int_of_text(text: str) -> int:
    return checked_int(int(_matching("[+-]?[0-9]+", text, "an int")))


@LIBRARY.define("int", float, returns=int)
def _int_of_double(number: float) -> int:
    if not -(2.0**63) < number < 2.0**63:
        raise EvaluationError("integer overflow")
    return int(number)


@LIBRARY.define("uint", str, returns=UInt)
def _uint_of_text(text: str) -> UInt:
    return checked_uint(int(_matching("[0-9]+", text, "a uint")))


@LIBRARY.define("uint", float, returns=UInt)
def _uint_of_double(number: float) -> UInt:
    return checked_uint(int(number) if 0 <= number < math.inf else -1)


@LIBRARY.define("double", str, returns=float)
def _double_of_text(text: str) -> float:
    if re.fullmatch("(?ai)[+-]?inf(inity)?|nan", text):
        return float(text)
    digits = "[0-9]++(?:_[0-9]++)*+"
    number = float(_matching(rf"[+-]?({digits}(\.({digits})?)?|\.{digits})([eE][+-]?{digits})?", text, "a double"))
    if math.isinf(number):
        raise cannot_convert(text, "a double")
    return number


@LIBRARY.define("bool", str, returns=bool)
def _bool_of_text(text: str) -> bool:
    if text not in _BOOLEANS:
        raise cannot_convert(text, "a bool")
    return _BOOLEANS[text]


LIBRARY.add("string", ((str, int, UInt),), str, str)
LIBRARY.add("string", (bool,), str, lambda value: "true" if value else "false")


@LIBRARY.define("string", float, returns=str)
def _text_of_double(number: float) -> str:
    """Go's `%g`."""
    plain = format_float(number)
    if not number or not math.isfinite(number) or 1e-4 <= abs(number) < 1e6:
        return plain
    return f"{number:.{len(plain.replace('.', '').strip('-0')) - 1}e}"


@LIBRARY.define("string", bytes, returns=str, scoped=True)
def _text_of_bytes(scope: Scope, data: bytes) -> str:
    build(scope, len(data))
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise EvaluationError("the bytes are not valid UTF-8") from None


@LIBRARY.define("bytes", str, returns=bytes, scoped=True)
def _bytes_of_text(scope: Scope, text: str) -> bytes:
    build(scope, len(text))
    return text.encode()


@LIBRARY.define("base64.encode", bytes, returns=str, scoped=True)
def _encode(scope: Scope, data: bytes) -> str:
    build(scope, len(data) * 4 // 3)
    return base64.b64encode(data).decode()


@LIBRARY.define("base64.decode", str, returns=bytes, scoped=True)
def _decode(scope: Scope, text: str) -> bytes:
    build(scope, len(text))
    text = text.replace("\n", "").replace("\r", "")
    try:
        return base64.b64decode(text if "=" in text else text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        raise EvaluationError("the string is not base64") from None


LIBRARY.add("int", ((int, UInt),), int, lambda number: checked_int(int(number)))
LIBRARY.add("uint", ((int, UInt),), UInt, checked_uint)
LIBRARY.add("double", (NUMBERS,), float, float)
LIBRARY.add("bool", (bool,), bool, bool)
LIBRARY.add("bytes", (bytes,), bytes, bytes)
LIBRARY.add("type", (object,), Type, lambda value: Type(name_of(type(value))))
