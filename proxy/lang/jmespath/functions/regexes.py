"""Kyverno's functions on regular expressions. They match UTF-8, which spares RE2 counting characters."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, Final

from proxy.lang.jmespath.errors import FunctionError
from proxy.lang.jmespath.functions.strings import as_text
from proxy.model.build_budget import check_characters
from proxy.model.errors import Abort
from proxy.model.scope import Scope
from proxy.values.go.regex import compile_regex

MAX_STEPS: Final = 500_000_000
"""A match cannot be interrupted, and at worst it runs each instruction of the pattern on each byte."""

_LONGEST_REMEMBERED: Final = 512
_REFERENCE: Final = re.compile(r"\$(?:(\$)|(\w+)|\{(\w+)\})")
_GROUP_NUMBER: Final = re.compile(r"0|[1-9][0-9]{0,8}")


def compiled(pattern: str) -> Any:
    try:
        return compile_regex(pattern.encode())
    except ValueError as error:
        raise FunctionError("the regular expression is not valid", str(error)[:200]) from None


def prepare(scope: Scope, pattern: str, value: str | float) -> tuple[Any, bytes]:
    regex, data = compiled(pattern), as_text(value).encode()
    size = regex.programsize
    if size * len(data) > MAX_STEPS:
        raise Abort(f"the regular expression's size times the text's is over the limit of {MAX_STEPS:,}")
    scope.spend(4 + (size >> 4) + (size * len(data) >> 10))
    return regex, data


def regex_match(scope: Scope, pattern: str, value: str | float) -> bool:
    regex, data = prepare(scope, pattern, value)
    return regex.search(data) is not None


def regex_replace_all_literal(scope: Scope, pattern: str, value: str | float, replacement: str | float) -> str:
    new = as_text(replacement).encode()
    return replace_matches(scope, *prepare(scope, pattern, value), lambda _: [new])


def regex_replace_all(scope: Scope, pattern: str, value: str | float, replacement: str | float) -> str:
    regex, data = prepare(scope, pattern, value)
    text, parts = as_text(replacement), []
    if len(pattern) + len(text) <= _LONGEST_REMEMBERED:
        parts = _remembered_template(pattern, text)
    else:
        for part in _template(regex, text):
            scope.spend(1)
            parts.append(part)
    return replace_matches(
        scope, regex, data, lambda match: (part if type(part) is bytes else match[part] or b"" for part in parts)
    )


def _template(regex: Any, replacement: str) -> Iterator[bytes | int]:
    """Text and group numbers. As in Go, `$1a` names the group `1a`, and a group that does not exist is empty."""
    position = 0
    for reference in _REFERENCE.finditer(replacement):
        yield (replacement[position : reference.start()] + (reference[1] or "")).encode()
        position = reference.end()
        if name := reference[2] or reference[3]:
            group = int(name) if _GROUP_NUMBER.fullmatch(name) else regex.groupindex.get(name.encode())
            if group is not None and group <= regex.groups:
                yield group
    yield replacement[position:].encode()


@lru_cache(maxsize=256)
def _remembered_template(pattern: str, replacement: str) -> list[bytes | int]:
    return [part for part in _template(compiled(pattern), replacement) if part != b""]


def replace_matches(scope: Scope, regex: Any, data: bytes, expand: Callable[[Any], Any], most: int = -1) -> str:
    """`expand` gives the pieces that take a match's place. A negative `most` stands for all matches."""
    result = bytearray()
    position = copied = 0
    while most and position <= len(data) and (match := regex.search(data, position)):
        # A search may have read all the rest before it settled on a short match.
        scope.spend(4 + ((len(data) - position) >> 12))
        start, end = match.span()
        result += data[copied:start]
        if end > copied or start == 0:  # Go passes over an empty match that touches the match before it.
            most -= 1
            for piece in expand(match):
                scope.spend(1)
                result += piece
                check_characters(len(result))
        copied = end
        position = max(end, position + 1)
        while position < len(data) and data[position] & 0xC0 == 0x80:
            position += 1
    return (result + data[copied:]).decode(errors="replace")
