"""`matches`, `find` and `findAll`, on RE2."""

from typing import Final

from proxy.lang.cel.overloads import Library
from proxy.lang.jmespath.functions.regexes import prepare
from proxy.model.build_budget import ITEM, build
from proxy.model.scope import Scope

LIBRARY: Final = Library()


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
    found: list[str] = []
    last_end = -1
    regex, data = prepare(scope, pattern, text)
    for match in regex.finditer(data):
        if len(found) == most:
            break
        start, end = match.span()
        # One search may read all the rest of the text.
        scope.spend(4 + (regex.programsize * (len(data) - start) >> 14))
        # Go drops an empty match that touches the one before, and tries none inside a character.
        if end != last_end and not b"\x80" <= data[start : start + 1] < b"\xc0":
            build(scope, ITEM + end - start)
            found.append(data[start:end].decode(errors="replace"))
        last_end = end
    return found
