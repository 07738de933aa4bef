"""`"%s".format([...])`, as the CEL specification defines it."""

import math
import re
from typing import Final

from proxy.lang.cel.containers import plain_key
from proxy.lang.cel.library.times import duration_text, timestamp_text
from proxy.lang.cel.overloads import Library
from proxy.lang.cel.values import NUMBERS, Duration, Timestamp, Type, UInt, Value, name_of
from proxy.model.build_budget import ITEM, build
from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope
from proxy.values.go.format import format_float

LIBRARY: Final = Library()

CLAUSE: Final = re.compile(r"%(?:\.([0-9]{1,3}))?(.?)", re.DOTALL)


@LIBRARY.define(".format", str, list, returns=str, scoped=True)
def _format(scope: Scope, template: str, arguments: list[Value]) -> str:
    waiting = iter(arguments)

    def fill(clause: re.Match[str]) -> str:
        scope.spend(1)
        if clause[0] == "%%":
            return "%"
        for value in waiting:
            text = _clause(scope, clause[2], int(clause[1] or 6), value)
            build(scope, len(text))
            return text
        raise EvaluationError("the format has more clauses than arguments")

    build(scope, len(template))
    return CLAUSE.sub(fill, template)


def _clause(scope: Scope, verb: str, precision: int, value: Value) -> str:
    kind = type(value)
    if verb == "s" or (verb == "d" and kind in NUMBERS):
        return as_text(scope, value)
    if verb in ("f", "e") and kind in NUMBERS:
        return f"{float(value):.{precision}{verb}}" if math.isfinite(value) else as_text(scope, value)
    if (verb in ("b", "o", "x", "X") and kind in (int, UInt)) or (verb == "b" and kind is bool):
        return f"{int(value):{verb}}"
    if verb in ("x", "X") and kind in (str, bytes):
        digits: str = (value.encode() if kind is str else value).hex()
        return digits.upper() if verb == "X" else digits
    raise EvaluationError("the format has a clause that does not fit its argument", f"%{verb} for {name_of(kind)}")


def as_text(scope: Scope, value: Value) -> str:
    kind = type(value)
    if kind is str or kind is bytes:
        build(scope, len(value))
        return str(value) if kind is str else str(value, errors="replace")
    if kind is list:
        build(scope, ITEM * len(value))
        return f"[{', '.join([as_text(scope, item) for item in scope.each(value)])}]"
    if kind is dict:
        build(scope, ITEM * len(value))
        entries = [(as_text(scope, plain_key(key)), as_text(scope, item)) for key, item in scope.each(value.items())]
        return f"{{{', '.join([f'{key}: {item}' for key, item in sorted(entries)])}}}"
    if kind is float:
        return format_float(value).replace("Inf", "Infinity").removeprefix("+")
    if kind in (int, UInt, bool):
        return str(value).lower()
    if kind is Timestamp or kind is Duration:
        return timestamp_text(Timestamp(value.nanos)) if kind is Timestamp else duration_text(value)
    if value is None or kind is Type:
        return "null" if value is None else str(value.name)
    raise EvaluationError("the format has a clause that does not fit its argument", f"%s for {name_of(kind)}")
