"""Keeping parsed objects small. Parsed JSON takes four to six times its text, but objects of one kind repeat each
other, and since nobody changes a value in place, equal parts can be one."""

import ctypes
from sys import getsizeof
from typing import Final
from weakref import WeakValueDictionary

import orjson

from proxy.lookups.charges import Charge
from proxy.model.memory_budget import Account
from proxy.values.data import Json
from proxy.values.json_weight import weigh_json, weigh_value

_POOL_BYTES: Final = 1 << 20
# Sharing walks an object in Python, so it is left out where that would hold up the event loop.
_LARGEST_OBJECT: Final = 64 << 10
_DEEPEST: Final = 10
_LARGEST_PART: Final = 16 << 10
# The bytes of our own records about an object and about a shared part, and the allocator's mean rounding.
_OBJECT_RECORDS: Final = 640
_PART_RECORDS: Final = 300
_ROUNDING: Final = 8

# JSON holds no cycles, yet each full collection would walk all of it: a 60 ms pause for 5,000 Pods. An untracked
# container is still freed by its reference count. gc.freeze() would do the same, but also to garbage with cycles,
# and thresholds only put the pause off. The function is in CPython's stable ABI, and harmless when repeated.
_hide_from_collector = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyObject_GC_UnTrack", ctypes.pythonapi))


class Compacted(Charge):
    """An object with its charge. Its `parts` are the charges of what it shares with others."""

    __slots__ = ("cost", "value")

    value: Json
    cost: int
    """What it added to the memory in use when it came."""


class Compactor:
    """A part gets a charge of its own once it is shared, so it stays counted when the object that brought it goes."""

    def __init__(self) -> None:
        self._pool: dict[bytes | str, Json] = {}
        self._pooled = 0
        self._shared: WeakValueDictionary[int, Compacted] = WeakValueDictionary()
        """By the id of the part, which its charge keeps alive."""

    def compact(self, item: Json, account: Account, namespace: str) -> Compacted:
        """An equal object that shares its parts with recent ones, charged whether or not it fits. `item` is used up."""
        reused: dict[int, Json] = {}
        try:
            text = orjson.dumps(item)
        except orjson.JSONEncodeError:  # It is nested deeper than orjson writes.
            size = weigh_value(item)
        else:
            if len(text) > _LARGEST_OBJECT:
                # Writing leaves a UTF-8 copy in each string that is not ASCII.
                size = weigh_json(text) + (0 if text.isascii() else len(text))
            else:
                if self._pooled > _POOL_BYTES:
                    self._pool.clear()
                    self._pooled = 0
                size = self._share_parts(item, _DEEPEST, reused)
        parts, newly_shared = [], 0
        for identity, value in reused.items():
            part = self._shared.get(identity)
            if part is None:
                weight = getsizeof(value) if type(value) is str else weigh_value(value)
                part = self._shared[identity] = Compacted(account, namespace, weight + _PART_RECORDS)
                part.value = value
                newly_shared += part.size
            parts.append(part)
        kept = Compacted(account, namespace, size + _OBJECT_RECORDS + 8 * len(parts), tuple(parts))
        kept.value, kept.cost = item, kept.size + newly_shared
        return kept

    def _share_parts(self, container: Json, depth: int, reused: dict[int, Json]) -> int:
        """Returns the bytes of all in `container` that is its own, and adds the rest to `reused`."""
        pool, size = self._pool, getsizeof(container) + _ROUNDING
        for place, value in container.items() if type(container) is dict else enumerate(container):
            if type(place) is str:
                # orjson makes one string of a key that it saw lately.
                if pool.get(place) is place:
                    reused[id(place)] = place
                else:
                    size += getsizeof(place) + _ROUNDING
                    pool[place] = place
                    self._pooled += len(place) + 100
            kind = type(value)
            if kind is str:
                key = value
            elif kind is not dict and kind is not list:
                size += 32 if kind is int or kind is float else 0
                continue
            elif depth:
                # By text, since Python holds 1, 1.0 and true to be equal. The copy drops orjson's spare room.
                key = bytes(memoryview(orjson.dumps(value)))
            else:
                size += weigh_value(value)
                continue
            known = pool.get(key)
            if known is not None:
                container[place] = reused[id(known)] = known
                continue
            size += getsizeof(value) + _ROUNDING if kind is str else self._share_parts(value, depth - 1, reused)
            if len(key) <= _LARGEST_PART:
                pool[key] = value
                self._pooled += len(key) + 100
        _hide_from_collector(container)
        return size
