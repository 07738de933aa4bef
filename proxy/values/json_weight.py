"""What JSON takes in memory once orjson has parsed it, told from its text."""

import re
from collections.abc import Iterator
from itertools import compress
from operator import methodcaller
from sys import getsizeof
from typing import Final, NamedTuple

import orjson

from proxy.values.json import Json
from proxy.values.levels import next_level

HEAVIEST_BYTE: Final = 48
"""No JSON weighs more for each byte of its text."""

# CPython's sizes in bytes, with the allocator's rounding.
_MAP: Final = 64
_MAP_TABLE: Final = 88
_MAP_ENTRY: Final = 40
_LIST: Final = 64
_LIST_ITEM: Final = 8
_STRING: Final = 60
_WIDE_STRING: Final = 32
_NUMBER: Final = 32
_ROUNDING: Final = 8

_WINDOW: Final = 64 << 10
_FOUR_BYTES_WIDE: Final = re.compile(rb"[\xf0-\xf4]|\\u[dD][89abAB]")
_TWO_BYTES_WIDE: Final = re.compile(rb"[\xc4-\xef]|\\u(?!00)")
_FOLLOWS_KEY: Final = methodcaller("startswith", b":")
_NUMBERS_AS_ZEROS: Final = bytes(48 if byte in b"-+.0123456789" else 44 for byte in range(256))


class JsonSize(NamedTuple):
    values: int
    """Values and keys."""
    weight: int
    """Bytes of memory."""


def weigh_json(text: bytes) -> int:
    """The bytes that this JSON takes once parsed. Brackets in a string are text, and one emoji widens its string."""
    return measure_json(text).weight


def weigh_value(value: Json) -> int:
    """The same for a parsed value, as if it shared no part with another."""
    try:
        return weigh_json(orjson.dumps(value))
    except orjson.JSONEncodeError:  # It is nested deeper than orjson writes.
        level, weight = [value], 0
        while level:
            weight += sum(map(getsizeof, level)) + _ROUNDING * len(level)
            keys = [key for each in level if type(each) is dict for key in each]
            level = next_level(level) + keys
        return weight


def weigh_unshared(value: Json, enough: int) -> int:
    """For a value that may be too large to write out. A part counts each time it occurs, until `enough` is passed."""
    level, weight = [value], 0
    while level and (weight := weight + sum(map(getsizeof, level))) <= enough:
        level = next_level(level)
    return weight


def measure_json(text: bytes, most_values: float = float("inf")) -> JsonSize:
    """It stops early, with a part of the weight, once it has counted more than `most_values`."""
    values, weight = 1, 0
    for window in _windows(text):
        pieces = window.split(b'"')
        strings = pieces[1::2]
        # A quote stays for each string, so that a list of one is not taken for an empty one.
        frame = b'"'.join(pieces[::2]).translate(None, b" \t\r\n")
        maps, lists, keys = frame.count(b"{"), frame.count(b"["), frame.count(b":")
        filled_maps = maps - frame.count(b"{}")
        members = frame.count(b",") + filled_maps + lists - frame.count(b"[]")
        values += members + keys
        if values > most_values:
            break
        # orjson makes one string for a key that repeats.
        distinct_keys = len(set(compress(strings, map(_FOLLOWS_KEY, pieces[2::2]))))
        weight += (
            maps * _MAP
            + filled_maps * _MAP_TABLE
            + keys * _MAP_ENTRY
            + lists * _LIST
            + max(members - keys, 0) * _LIST_ITEM
            + (max(len(strings) - keys, 0) + distinct_keys) * _STRING
            + (b"," + frame).translate(_NUMBERS_AS_ZEROS).count(b",0") * _NUMBER
            + sum(map(len, strings))
        )
        if not window.isascii() or b"\\u" in window:
            weight += sum(_widening(string) for string in strings if not string.isascii() or b"\\u" in string)
    return JsonSize(values, weight)


def _widening(string: bytes) -> int:
    """Every character of a string takes as many bytes as its widest."""
    width = 4 if _FOUR_BYTES_WIDE.search(string) else 2 if _TWO_BYTES_WIDE.search(string) else 1
    return _WIDE_STRING + (width - 1) * len(string)


def _windows(text: bytes) -> Iterator[bytes]:
    """Parts that begin and end outside a string, and in which every quote begins or ends one."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"_").replace(b'\\"', b"_")
    start = 0
    while start < len(text):
        end = text.find(b",", start + _WINDOW) + 1 or len(text)
        if text.count(b'"', start, end) % 2:
            # The comma is in a string, so the window ends with that string.
            end = text.find(b'"', end) + 1 or len(text)
        yield text[start:end]
        start = end
