"""Kyverno's `random`: text that matches a regular expression."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Final, NamedTuple

from proxy.lang.jmespath.errors import FunctionError
from proxy.lang.jmespath.functions.regexes import compiled
from proxy.model.errors import Abort
from proxy.model.scope import Scope

MAX_LENGTH: Final = 65536
MAX_PATTERN: Final = 1024
MAX_GROUP_NESTING: Final = 64
_OPEN_REPEATS: Final = 32
"""How many times past its least `*`, `+` and `{n,}` may repeat."""

_PRINTABLE: Final = "".join(map(chr, range(0x20, 0x7F)))
_ESCAPE: Final = r"\\(?:[pPx]\{[^}]*\}|[pP].|x..|[0-7]{1,3}|.)"
_TOKEN: Final = re.compile(
    r"(?P<nothing>\(\?[a-zA-Z-]*\)|[$^]|\\[AzbB])"
    r"|(?P<open>\((?:\?(?:P?<\w+>|[a-zA-Z-]*:))?)"
    r"|(?P<repeat>[*+?]|\{[0-9]+(?:,[0-9]*)?\})\??"
    r"|\\Q(?P<quoted>.*?)(?:\\E|\Z)"
    rf"|(?P<choice>\.|{_ESCAPE}|\[\^?\]?(?:\[:\^?[a-z]+:\]|{_ESCAPE}|[^\]])*\])"
    r"|.",
    re.DOTALL,
)


class _Piece(NamedTuple):
    choices: "str | list[list[_Piece]]"
    """Characters, or a group's alternatives."""
    least: int = 1
    most: int = 1


def random(scope: Scope, pattern: str) -> str:
    if not pattern:
        raise FunctionError("no pattern provided")
    if len(pattern) > MAX_PATTERN:
        raise Abort(f"the pattern of random() is longer than the limit of {MAX_PATTERN} characters")
    compiled(pattern)
    generator = scope.random()
    text: list[str] = []

    def write(piece: _Piece) -> None:
        for _ in range(generator.randint(piece.least, piece.most)):
            scope.spend(2)
            if isinstance(piece.choices, str):
                text.append(generator.choice(piece.choices))
            else:
                for inner in generator.choice(piece.choices):
                    write(inner)
            if len(text) > MAX_LENGTH:
                raise Abort(f"random() makes more than the limit of {MAX_LENGTH} characters")

    write(_group(scope, _TOKEN.finditer(pattern), 0))
    return "".join(text)


def _group(scope: Scope, tokens: Iterator[re.Match[str]], depth: int) -> _Piece:
    """Reads up to the closing bracket. RE2 has checked the syntax."""
    if depth > MAX_GROUP_NESTING:
        raise Abort(f"the pattern of random() nests deeper than the limit of {MAX_GROUP_NESTING} groups")
    alternatives: list[list[_Piece]] = [[]]
    for token in tokens:
        pieces = alternatives[-1]
        if token[0] == ")":
            break
        if token[0] == "|":
            alternatives.append([])
        elif token["open"]:
            pieces.append(_group(scope, tokens, depth + 1))
        elif token["repeat"] and pieces:
            pieces[-1] = _Piece([[pieces[-1]]], *_bounds(token["repeat"]))
        elif token["choice"]:
            scope.spend(100)
            pieces.append(_Piece(_characters(token["choice"])))
        elif token["nothing"]:
            pieces.append(_Piece([[]]))
        else:
            pieces.extend(map(_Piece, token[0] if token["quoted"] is None else token["quoted"]))
    return _Piece(alternatives)


def _bounds(repeat: str) -> tuple[int, int]:
    least, comma, most = {"*": "0,", "+": "1,", "?": "0,1"}.get(repeat, repeat[1:-1]).partition(",")
    return int(least), int(most) if most else int(least) + (_OPEN_REPEATS if comma else 0)


@lru_cache(maxsize=256)
def _characters(atom: str) -> str:
    """The printable ASCII characters of a class, or else those that it has among the first scripts or names itself."""
    regex = compiled(atom)
    for candidates in (_PRINTABLE, "".join(map(chr, range(0x800))) + atom):
        if found := b"".join(match[0] for match in regex.finditer(candidates.encode())).decode(errors="ignore"):
            return found
    raise FunctionError("the pattern has a class with no character that can be chosen")
