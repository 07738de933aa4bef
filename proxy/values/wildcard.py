"""Kyverno's wildcards: `*` is any run of characters and `?` is exactly one. There is no escape."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Final

_LONGEST_CACHED: Final = 512
_BOUND: Final = r"([-+]?[0-9]+(?:\.[0-9]+)?[A-Za-z]*)"
RANGE: Final = re.compile(f"{_BOUND}(!?)-{_BOUND}")
"""`low-high`, which stands for many values as a wildcard does, or its opposite `low!-high`."""


def has_wildcard(text: str) -> bool:
    return "*" in text or "?" in text


def matches(pattern: str, text: str) -> bool:
    if "*" not in pattern and "?" not in pattern:
        return pattern == text
    return (_cached_matcher if len(pattern) <= _LONGEST_CACHED else matcher)(pattern)(text)


def matcher(pattern: str) -> Callable[[str], bool]:
    """A test for one pattern. It never backtracks."""
    if not has_wildcard(pattern):
        return lambda text: text == pattern
    if "*" not in pattern:
        return lambda text: len(text) == len(pattern) and _fits(pattern, text, 0)
    shortest = len(pattern) - pattern.count("*")
    if not pattern.strip("*?"):
        return lambda text: len(text) >= shortest
    head, *middle, tail = pattern.split("*")
    middle = [part for part in middle if part]
    if "?" not in pattern and not middle:
        if not tail:
            return lambda text: text.startswith(head)
        return lambda text: len(text) >= shortest and text.endswith(tail) and text.startswith(head)
    if "?" not in pattern and len(middle) == 1 and not head and not tail:
        inner = middle[0]
        return lambda text: inner in text

    def test(text: str) -> bool:
        end = len(text) - len(tail)
        if len(text) < shortest or not _fits(head, text, 0) or not _fits(tail, text, end):
            return False
        position = len(head)
        for part in middle:
            position = _find(part, text, position, end)
            if position < 0:
                return False
            position += len(part)
        return True

    return test


_cached_matcher = lru_cache(maxsize=2048)(matcher)


def _fits(part: str, text: str, position: int) -> bool:
    """Whether a part without `*` stands at the position. The caller has made sure of the room."""
    if "?" not in part:
        return text.startswith(part, position)
    for piece in part.split("?"):
        if not text.startswith(piece, position):
            return False
        position += len(piece) + 1
    return True


def _find(part: str, text: str, start: int, end: int) -> int:
    """Where a part without `*` first stands in text[start:end], or -1."""
    core = part.strip("?")
    before = len(part) - len(part.lstrip("?"))
    if "?" not in core:
        found = text.find(core, start + before, max(0, end - (len(part) - before - len(core))))
        return found - before if found >= 0 else -1
    return _find_with_gaps(part, text, start, end)


def _find_with_gaps(part: str, text: str, start: int, end: int) -> int:
    """Tries every start at once: each is a bit, and each character of the part rules some out."""
    width = max(256, 4 * len(part))
    while start + len(part) <= end:
        window = text[start : min(end, start + width)]
        starts = (1 << (len(window) - len(part) + 1)) - 1
        places: dict[str, int] = {}
        for offset, character in enumerate(part):
            if character == "?":
                continue
            if character not in places:
                gaps = window.split(character)
                places[character] = int("1".join(["0" * len(gap) for gap in gaps])[::-1], 2)
            starts &= places[character] >> offset
            if not starts:
                break
        else:
            return start + (starts & -starts).bit_length() - 1
        start += len(window) - len(part) + 1
    return -1
