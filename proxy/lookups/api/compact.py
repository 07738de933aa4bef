"""Keeping parsed objects small. Parsed JSON takes four to six times its text, but objects of one kind repeat each
other, and since nobody changes a value in place, equal parts can be one."""

import ctypes
from typing import Final

import orjson

from proxy.values.data import Json, text_at

_POOL_BYTES: Final = 1 << 20
# Sharing walks an object in Python, so it is left out where that would hold up the event loop.
_LARGEST_OBJECT: Final = 64 << 10
_DEEPEST: Final = 10
_LARGEST_PART: Final = 16 << 10

# JSON holds no cycles, yet each full collection would walk all of it: a 60 ms pause for 5,000 Pods. An untracked
# container is still freed by its reference count. gc.freeze() would do the same, but also to garbage with cycles,
# and thresholds only put the pause off. The function is in CPython's stable ABI, and harmless when repeated.
_hide_from_collector = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyObject_GC_UnTrack", ctypes.pythonapi))


def identity_of(item: Json) -> tuple[str, str]:
    """Two stored objects with the same identity are equal."""
    return text_at(item, "metadata", "uid"), text_at(item, "metadata", "resourceVersion")


def weigh(text: bytes) -> int:
    """About the memory that this JSON takes once parsed, when nothing is shared."""
    return len(text) + 64 * (text.count(b"{") + text.count(b"[")) + 32 * text.count(b",")


def weigh_value(value: Json) -> int:
    return weigh(_text(value))


def _text(value: Json) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        return b"[" * (1 << 20)  # Nested deeper than orjson writes: it weighs as the worst that etcd can hold.


class Compactor:
    def __init__(self) -> None:
        self._pool: dict[bytes | str, Json] = {}
        self._pooled = 0

    def compact(self, item: Json) -> tuple[Json, int]:
        """An equal object that shares its parts with recent ones, and its weight. `item` is used up."""
        text = _text(item)
        if len(text) <= _LARGEST_OBJECT:
            if self._pooled > _POOL_BYTES:
                self._pool.clear()
                self._pooled = 0
            self._share_parts(item, _DEEPEST)
        return item, weigh(text)

    def _share_parts(self, container: Json, depth: int) -> None:
        pool = self._pool
        for place, value in container.items() if type(container) is dict else enumerate(container):
            kind = type(value)
            if kind is str:
                key = value
            elif (kind is dict or kind is list) and depth:
                # By text, since Python holds 1, 1.0 and true to be equal. The copy drops orjson's spare room.
                key = bytes(memoryview(orjson.dumps(value)))
            else:
                continue
            known = pool.get(key)
            if known is not None:
                container[place] = known
                continue
            if kind is not str:
                self._share_parts(value, depth - 1)
            if len(key) <= _LARGEST_PART:
                pool[key] = value
                self._pooled += len(key) + 100
        _hide_from_collector(container)
