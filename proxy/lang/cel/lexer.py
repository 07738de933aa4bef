"""Splitting an expression into tokens."""

import re
from typing import Any, Final, NamedTuple

from proxy.lang.cel.errors import CompileError
from proxy.lang.cel.values import UINT_MAX, UInt

MAX_LENGTH: Final = 100_000

_TOKEN: Final = re.compile(
    r"""(?:[ \t\n\r\f]++|//[^\n]*+)*+(?:
        (?P<text>(?:[bB][rR]?|[rR][bB]?)?(?:'''|\"\"\"|'|"))
      | (?P<name>[A-Za-z_][A-Za-z0-9_]*+)
      | (?P<double>[0-9]*+\.[0-9]++(?:[eE][+-]?[0-9]++)?|[0-9]++[eE][+-]?[0-9]++)
      | (?P<integer>(?:0[xX][0-9a-fA-F]++|[0-9]++)[uU]?)
      | (?P<quoted>`[A-Za-z0-9_./ -]++`)
      | (?P<mark>&&|\|\||[<>=!]=|[-+*/%<>!?:.,()\[\]{}])
      | (?P<end>\Z)
      | (?P<stray>.)
    )""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE: Final = re.compile(r"\\([0-3][0-7]{2}|[xX][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)", re.DOTALL)
_SIMPLE_ESCAPES: Final = dict(zip("abfnrtv\\?\"'`", "\a\b\f\n\r\t\v\\?\"'`", strict=True))
_KEYWORDS: Final = {"true": True, "false": False, "null": None}


class Token(NamedTuple):
    kind: str
    """`name`, `quoted`, `literal`, `end`, or the mark itself."""
    value: Any
    at: int


def tokenize(text: str) -> list[Token]:
    if len(text) > MAX_LENGTH:
        raise CompileError(f"an expression has at most {MAX_LENGTH} characters", 0)
    tokens: list[Token] = []
    position = 0
    while found := _TOKEN.match(text, position):
        kind = found.lastgroup or ""
        word, at, position = found[kind], found.start(kind), found.end()
        if kind == "mark" or word == "in":
            tokens.append(Token(word, word, at))
        elif kind == "name":
            tokens.append(Token("literal", _KEYWORDS[word], at) if word in _KEYWORDS else Token(kind, word, at))
        elif kind == "text":
            value, position = _read_text(text, word, at)
            tokens.append(Token("literal", value, at))
        elif kind == "quoted":
            tokens.append(Token(kind, word[1:-1], at))
        elif kind == "stray":
            raise CompileError(f"unexpected character {word!r}", at)
        elif kind == "end":
            break
        else:
            tokens.append(Token("literal", _integer(word, at) if kind == "integer" else _double(word, at), at))
    return [*tokens, Token("end", None, len(text.rstrip()))]


def _integer(word: str, at: int) -> int:
    digits = word.rstrip("uU").lower()
    base = 16 if digits.startswith("0x") else 10
    digits = digits.removeprefix("0x").lstrip("0") or "0"
    if len(digits) > 20 or int(digits, base) > UINT_MAX:
        raise CompileError("the number is out of range", at)
    return UInt(digits, base) if word[-1] in "uU" else int(digits, base)


def _double(word: str, at: int) -> float:
    if float(word) == float("inf"):
        raise CompileError("the number is out of range", at)
    return float(word)


def _read_text(text: str, opening: str, at: int) -> tuple[str | bytes, int]:
    """The value of the string or bytes literal that starts here, and where it ends."""
    quote = opening.lstrip("bBrR")
    prefix = opening.removesuffix(quote).lower()
    plain = "." if len(quote) == 3 else r"[^\n\r]"
    unit = plain if "r" in prefix else rf"\\.|(?!\\){plain}"
    found = re.compile(rf"((?:(?!{quote})(?:{unit}))*+){quote}", re.DOTALL).match(text, at + len(opening))
    if found is None:
        raise CompileError("the string has no end", at)
    binary = "b" in prefix
    body = found[1].replace("\r\n", "\n").replace("\r", "\n")
    try:
        # In a bytes literal each character stands for one byte from here on.
        body = body.encode().decode("latin-1" if binary else "utf-8")
        if "r" not in prefix:
            body = _ESCAPE.sub(lambda escape: _unescape(escape[1], binary), body)
    except ValueError:
        raise CompileError("the string has an invalid escape or character", at) from None
    return body.encode("latin-1") if binary else body, found.end()


def _unescape(escape: str, binary: bool) -> str:
    if escape in _SIMPLE_ESCAPES:
        return _SIMPLE_ESCAPES[escape]
    if len(escape) == 1 or (binary and escape[0] in "uU"):
        raise ValueError(escape)
    code = int(escape, 8) if escape[0].isdigit() else int(escape[1:], 16)
    if 0xD800 <= code <= 0xDFFF or code > 0x10FFFF:
        raise ValueError(escape)
    return chr(code)
