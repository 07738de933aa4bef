"""`matches`, `find` and `findAll`, on RE2."""

from typing import Any, Final

from proxy.lang.cel.budget import ITEM, build
from proxy.lang.cel.overloads import Library
from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope
from proxy.values.regex import compile_regex

LIBRARY: Final = Library()


def _prepare(scope: Scope, pattern: str | bytes, text: str) -> Any:
    # The pattern may come from the request too, and then it is compiled here.
    scope.spend(2 + (len(text) >> 6) + (len(pattern) >> 2))
    try:
        return compile_regex(pattern)
    except ValueError as error:
        raise EvaluationError("invalid regular expression", str(error)[:200]) from None


@LIBRARY.define("matches .matches", str, str, returns=bool, scoped=True)
def _matches(scope: Scope, text: str, pattern: str) -> bool:
    return _prepare(scope, pattern.encode(), text).search(text.encode()) is not None


@LIBRARY.define(".find", str, str, returns=str, scoped=True)
def _find(scope: Scope, text: str, pattern: str) -> str:
    return "".join(_find_all(scope, text, pattern, 1))


@LIBRARY.define(".findAll", str, str, returns=list, scoped=True)
@LIBRARY.define(".findAll", str, str, int, returns=list, scoped=True)
def _find_all(scope: Scope, text: str, pattern: str, most: int = -1) -> list[str]:
    found: list[str] = []
    last_end = -1
    for match in _prepare(scope, pattern, text).finditer(text):
        if len(found) == most:
            break
        start, end = match.span()
        # One search may read all the rest of the text.
        scope.spend(4 + ((len(text) - start) >> 10))
        # Go drops an empty match that touches the one before.
        if end != last_end:
            build(scope, ITEM + end - start)
            found.append(text[start:end])
        last_end = end
    return found
