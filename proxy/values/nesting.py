"""JSON that is nested deeper than orjson reads or writes. The API server stores 10,000 levels, whoever sends them."""

from array import array
from contextlib import suppress
from hashlib import blake2b
from itertools import accumulate
from typing import Final

from proxy.values.json import Json

_TOO_DEEP: Final = 1000
_KEPT_DEPTH: Final = 500
"""Far enough above the limit that what is cut is always longer than what takes its place."""
_STEPS: Final = bytes(1 if byte in b"[{" else 255 if byte in b"]}" else 0 for byte in range(256))


def cut_text(text: bytes) -> bytes:
    """Each part that is too deep to read becomes a string with its digest, so that different parts stay different."""
    depths, done = _depths(text), 0
    pieces: list[bytes] = []
    with suppress(ValueError):  # No such part is left.
        while True:
            deep = depths.index(_TOO_DEEP, done)
            start = deep - depths[done:deep][::-1].index(_KEPT_DEPTH)
            end = depths.index(_KEPT_DEPTH, deep) + 1
            digest = blake2b(text[start:end], digest_size=20).hexdigest()
            pieces += text[done:start], f'"nested too deeply: {digest}"'.encode()
            done = end
    return b"".join([*pieces, text[done:]])


def _depths(text: bytes) -> "array[int]":
    """The depth after each byte. A loop in Python would hold up reviews for a second on one crafted object."""
    pieces = text.replace(b"\\\\", b"__").replace(b'\\"', b"__").split(b'"')
    pieces[1::2] = map(bytes, map(len, pieces[1::2]))
    return array("i", accumulate(array("b", b'"'.join(pieces).translate(_STEPS))))


def cut_value(value: Json, depth: int) -> Json:
    """A copy with null for the maps and lists below that depth."""
    if type(value) is dict:
        return {key: cut_value(part, depth - 1) for key, part in value.items()} if depth else None
    if type(value) is list:
        return [cut_value(part, depth - 1) for part in value] if depth else None
    return value
