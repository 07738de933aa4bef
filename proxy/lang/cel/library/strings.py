"""Methods of strings. Positions count code points, as Python's do."""

from collections.abc import Callable
from typing import Final

from proxy.lang.cel.overloads import Library
from proxy.lang.cel.values import Value, no_overload
from proxy.model.build_budget import ITEM, build, scan
from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope

LIBRARY: Final = Library()

_SPACE: Final = " \t\n\v\f\r\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_QUOTED: Final = {ord(plain): f"\\{letter}" for plain, letter in zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True)}

LIBRARY.add(".startsWith", (str, str), bool, str.startswith)
LIBRARY.add(".endsWith", (str, str), bool, str.endswith)


@LIBRARY.define(".contains", str, str, returns=bool, scoped=True)
def _contains(scope: Scope, text: str, part: str) -> bool:
    scan(scope, text)
    return part in text


def _position(text: str, index: int) -> int:
    if not 0 <= index <= len(text):
        raise EvaluationError("index out of range", str(index))
    return index


@LIBRARY.define(".charAt", str, int, returns=str)
def _char_at(text: str, index: int) -> str:
    return text[_position(text, index) : index + 1]


@LIBRARY.define(".indexOf", str, str, returns=int, scoped=True)
@LIBRARY.define(".indexOf", str, str, int, returns=int, scoped=True)
def _index_of(scope: Scope, text: str, part: str, start: int = 0) -> int:
    scan(scope, text)
    return text.find(part, _position(text, start))


@LIBRARY.define(".lastIndexOf", str, str, returns=int, scoped=True)
@LIBRARY.define(".lastIndexOf", str, str, int, returns=int, scoped=True)
def _last_index_of(scope: Scope, text: str, part: str, start: int | None = None) -> int:
    scan(scope, text)
    if start is not None:
        text = text[: _position(text, start) + len(part)]
    # `rfind` takes quadratic time on some inputs, and `find` on none.
    found = text[::-1].find(part[::-1])
    return found if found < 0 else len(text) - found - len(part)


@LIBRARY.define(".substring", str, int, returns=str, scoped=True)
@LIBRARY.define(".substring", str, int, int, returns=str, scoped=True)
def _substring(scope: Scope, text: str, start: int, end: int | None = None) -> str:
    end = len(text) if end is None else end
    if _position(text, start) > _position(text, end):
        raise EvaluationError("invalid substring range", f"{start} to {end}")
    build(scope, end - start)
    return text[start:end]


@LIBRARY.define(".replace", str, str, str, returns=str, scoped=True)
@LIBRARY.define(".replace", str, str, str, int, returns=str, scoped=True)
def _replace(scope: Scope, text: str, old: str, new: str, most: int = -1) -> str:
    count = text.count(old) if most < 0 else min(most, text.count(old))
    build(scope, len(text) + count * len(new))
    return text.replace(old, new, count)


@LIBRARY.define(".split", str, str, returns=list, scoped=True)
@LIBRARY.define(".split", str, str, int, returns=list, scoped=True)
def _split(scope: Scope, text: str, separator: str, most: int = -1) -> list[str]:
    count = text.count(separator) + 1 if separator else len(text)
    count = count if most < 0 else min(most, count)
    build(scope, len(text) + ITEM * count)
    if not count:
        return []
    return text.split(separator, count - 1) if separator else [*text[: count - 1], text[count - 1 :]]


@LIBRARY.define(".join", list, returns=str, scoped=True)
@LIBRARY.define(".join", list, str, returns=str, scoped=True)
def _join(scope: Scope, items: list[Value], separator: str = "") -> str:
    for item in scope.each(items):
        if type(item) is not str:
            raise no_overload("join", item)
    build(scope, sum(map(len, items)) + len(separator) * len(items))
    return separator.join(items)


def _add_copying(name: str, change: Callable[[str], str]) -> None:
    def run(scope: Scope, text: str) -> str:
        build(scope, len(text))
        return change(text)

    LIBRARY.add(name, (str,), str, run, scoped=True)


# The methods of bytes change ASCII letters only.
_add_copying(".lowerAscii", lambda text: text.encode().lower().decode())
_add_copying(".upperAscii", lambda text: text.encode().upper().decode())
_add_copying(".trim", lambda text: text.strip(_SPACE))
_add_copying(".reverse", lambda text: text[::-1])


@LIBRARY.define("strings.quote", str, returns=str, scoped=True)
def _quoted(scope: Scope, text: str) -> str:
    build(scope, 2 * len(text))
    return f'"{text.translate(_QUOTED)}"'
