"""`matches`, `find`, `findAll` and the `regex` library, on RE2."""

import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice
from typing import Any, Final

from proxy.lang.cel.containers import NONE
from proxy.lang.cel.overloads import Library
from proxy.lang.cel.values import Optional
from proxy.lang.jmespath.functions.regexes import prepare, replace_matches
from proxy.model.build_budget import ITEM, build
from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope

LIBRARY: Final = Library()

_ESCAPE: Final = re.compile(r"\\(.?)", re.DOTALL)


@LIBRARY.define("matches .matches", str, str, returns=bool, scoped=True)
def _matches(scope: Scope, text: str, pattern: str) -> bool:
    regex, data = prepare(scope, pattern, text)
    return regex.search(data) is not None


@LIBRARY.define(".find", str, str, returns=str, scoped=True)
def _find(scope: Scope, text: str, pattern: str) -> str:
    return "".join(_find_all(scope, text, pattern, 1))


@LIBRARY.define(".findAll", str, str, returns=list, scoped=True)
@LIBRARY.define(".findAll", str, str, int, returns=list, scoped=True)
def _find_all(scope: Scope, text: str, pattern: str, most: int = -1) -> list[str]:
    matches = _each_match(scope, *prepare(scope, pattern, text))
    return [_group(scope, match, 0) for match in islice(matches, most if most >= 0 else None)]


@LIBRARY.define("regex.extract", str, str, returns=Optional, scoped=True)
def _extract(scope: Scope, text: str, pattern: str) -> Optional:
    regex, data = _with_one_group(scope, pattern, text)
    match = regex.search(data)
    found = _group(scope, match, regex.groups) if match else ""
    return Optional(found) if found or (match and not regex.groups) else NONE


@LIBRARY.define("regex.extractAll", str, str, returns=list, scoped=True)
def _extract_all(scope: Scope, text: str, pattern: str) -> list[str]:
    regex, data = _with_one_group(scope, pattern, text)
    found = (_group(scope, match, regex.groups) for match in _each_match(scope, regex, data))
    return [each for each in found if each or not regex.groups]


@LIBRARY.define("regex.replace", str, str, str, returns=str, scoped=True)
@LIBRARY.define("regex.replace", str, str, str, int, returns=str, scoped=True)
def _replace(scope: Scope, text: str, pattern: str, replacement: str, most: int = -1) -> str:
    regex, data = prepare(scope, pattern, text)
    parts = cache(partial(_replacement, scope, replacement, regex.groups))  # Only a match makes a bad one an error.
    result = replace_matches(
        scope,
        regex,
        data,
        lambda match: (part if type(part) is bytes else match[part] or b"" for part in parts()),
        most,
    )
    build(scope, len(result))
    return result


def _replacement(scope: Scope, text: str, groups: int) -> list[bytes | int]:
    """Text and group numbers. A backslash comes before one digit, or before another backslash."""
    build(scope, len(text) + ITEM * text.count("\\"))
    parts: list[bytes | int] = []
    for index, piece in enumerate(scope.each(_ESCAPE.split(text))):
        if index % 2 == 0 or piece == "\\":
            parts.append(piece.encode())
        elif not "0" <= piece <= "9":
            raise EvaluationError("in the replacement of regex.replace, a digit or a backslash must follow a backslash")
        elif int(piece) > groups:
            raise EvaluationError("the replacement of regex.replace names a group that the pattern lacks")
        else:
            parts.append(int(piece))
    return parts


def _with_one_group(scope: Scope, pattern: str, text: str) -> tuple[Any, bytes]:
    regex, data = prepare(scope, pattern, text)
    if regex.groups > 1:
        raise EvaluationError("the regular expression has more than one capturing group")
    return regex, data


def _each_match(scope: Scope, regex: Any, data: bytes) -> Iterator[Any]:
    last_end = -1
    for match in regex.finditer(data):
        start, end = match.span()
        # One search may read all the rest of the text.
        scope.spend(4 + (regex.programsize * (len(data) - start) >> 14))
        # Go drops an empty match that touches the one before, and tries none inside a character.
        if end != last_end and not b"\x80" <= data[start : start + 1] < b"\xc0":
            yield match
        last_end = end


def _group(scope: Scope, match: Any, number: int) -> str:
    found: bytes = match[number] or b""
    build(scope, ITEM + len(found))
    return found.decode(errors="replace")
