"""Kyverno's functions on plain text."""

from collections.abc import Callable

from proxy.lang.jmespath.errors import FunctionError, quoted
from proxy.model.build_budget import reserve_characters, reserve_values
from proxy.model.scope import Scope
from proxy.values import wildcard
from proxy.values.go.format import format_float

trim_prefix = str.removeprefix


def as_text(value: str | float) -> str:
    """A string, or a number with all its digits."""
    return format_float(value) if type(value) is float else str(value)


def compare(left: str, right: str) -> int:
    return (left > right) - (left < right)


def _by_character(text: str, *conversions: Callable[[str], str]) -> str:
    """Go maps one character to one, so each takes the first conversion that gives one: `ß` does not become `SS`."""
    if text.isascii():
        return conversions[0](text)
    table = {
        ord(character): next((new for convert in conversions if len(new := convert(character)) == 1), character)
        for character in set(text)
    }
    return text.translate(table)


def equal_fold(left: str, right: str) -> bool:
    return _by_character(left, str.casefold, str.lower) == _by_character(right, str.casefold, str.lower)


def to_lower(text: str) -> str:
    return _by_character(text.replace("\u0130", "i"), str.lower)


def to_upper(text: str) -> str:
    return _by_character(text, str.upper, str.title)


def to_boolean(text: str) -> bool:
    word = text.lower()
    if word not in ("true", "false"):
        raise FunctionError("the argument must be 'true' or 'false', in any case", f"it is {quoted(text)}")
    return word == "true"


def path_canonicalize(scope: Scope, path: str) -> str:
    reserve_values(scope, path.count("/"))
    root = "/" if path.startswith("/") else ""
    kept: list[str] = []
    for part in scope.each(path.split("/")):
        if part == ".." and kept and kept[-1] != "..":
            kept.pop()
        elif part not in ("", ".") and not (part == ".." and root):
            kept.append(part)
    return root + "/".join(kept) or ("." if path else "")


def pattern_match(scope: Scope, pattern: str, value: str | float) -> bool:
    text = as_text(value)
    scope.spend(len(text) >> 6)
    return wildcard.matches(pattern, text)


def replace(scope: Scope, text: str, old: str, new: str, most: float) -> str:
    count = text.count(old)
    if most > -1:
        count = min(count, int(most))
    reserve_characters(scope, len(text) + count * (len(new) - len(old)))
    return text.replace(old, new, count)


def replace_all(scope: Scope, text: str, old: str, new: str) -> str:
    return replace(scope, text, old, new, -1)


def split(scope: Scope, text: str, separator: str) -> list[str]:
    reserve_values(scope, text.count(separator))
    return text.split(separator) if separator else list(text)


def trim(text: str, characters: str) -> str:
    if len(characters) < 256:
        return text.strip(characters)
    # `strip` searches the characters once for each that it drops.
    marked = text.translate(dict.fromkeys(map(ord, characters), characters[0]))
    return text[len(text) - len(marked.lstrip(characters[0])) : len(marked.rstrip(characters[0]))]


def truncate(text: str, length: float) -> str:
    return text[: max(0, int(length))]
