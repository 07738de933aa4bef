"""Keeping parsed objects small. Parsed JSON takes four to six times its text, but objects of one kind repeat each
other, and since nobody changes a value in place, equal parts can be one."""

import ctypes
from sys import getsizeof
from typing import Final

import orjson

from proxy.lookups.charges import Charge
from proxy.model.memory_budget import Account, Holding
from proxy.values.json import Json
from proxy.values.json_weight import weigh_json, weigh_value

_POOL_BYTES: Final = 4 << 20
# Sharing walks an object in Python, so it is left out where that would hold up the event loop.
_LARGEST_OBJECT: Final = 64 << 10
_DEEPEST: Final = 10
_LARGEST_PART: Final = 16 << 10
# The bytes of our own records about an object and about a pooled part, and the allocator's mean rounding.
_OBJECT_RECORDS: Final = 640
_PART_RECORDS: Final = 130
_ROUNDING: Final = 8

# JSON holds no cycles, yet each full collection would walk all of it: a 60 ms pause for 5,000 Pods. An untracked
# container is still freed by its reference count. gc.freeze() would do the same, but also to garbage with cycles,
# and thresholds only put the pause off. The function is in CPython's stable ABI, and harmless when repeated.
_hide_from_collector = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyObject_GC_UnTrack", ctypes.pythonapi))


class Compacted(Charge):
    """An object with the charge for what it alone brought.

    Its `parts` are the objects whose parts it shares, so those stay counted for as long as it lives.
    """

    __slots__ = ("value",)

    value: Json


class Compactor:
    """Its pool of recent parts is counted in `pool_holding`."""

    def __init__(self, pool_holding: Holding) -> None:
        self._holding = pool_holding
        self._pool: dict[bytes | str, Json] = {}
        self._owners: dict[int, Compacted] = {}
        """For each pooled part and each key of a map, by id: the object that brought it."""
        self._pooled = 0
        self._retained = 0
        """The bytes of the objects that the pool refers to."""

    def compact(self, item: Json, account: Account, namespace: str) -> Compacted:
        """An equal object that shares its parts with recent ones, charged whether or not it fits. `item` is used up."""
        kept = Compacted(account, namespace)
        kept.value = item
        try:
            text = orjson.dumps(item)
        except orjson.JSONEncodeError:  # It is nested deeper than orjson writes.
            size = weigh_value(item)
        else:
            if len(text) > _LARGEST_OBJECT:
                # Writing leaves a UTF-8 copy in each string that is not ASCII.
                size = weigh_json(text) + (0 if text.isascii() else len(text))
            else:
                self.trim(_POOL_BYTES)
                lenders: set[Compacted] = set()
                size = self._share_parts(item, _DEEPEST, kept, lenders) + 8 * len(lenders)
                kept.parts = tuple(lenders - {kept})
                self._retained += size
                self._holding.resize(self._pooled)
        kept.resize(size + _OBJECT_RECORDS)
        return kept

    def trim(self, most: int) -> None:
        """Empties the pool if it keeps more than this many bytes in memory."""
        if self._pooled + self._retained > most:
            self._pool.clear()
            self._owners.clear()
            self._pooled = self._retained = 0
            self._holding.release()

    def _share_parts(self, container: Json, depth: int, kept: Compacted, lenders: set[Compacted]) -> int:
        """Returns the bytes of all in `container` that is new, and adds the owners of the rest to `lenders`."""
        pool, owners, size, pooled = self._pool, self._owners, getsizeof(container) + _ROUNDING, 0
        for place, value in container.items() if type(container) is dict else enumerate(container):
            if type(place) is str:
                # orjson makes one string of a key that it saw lately.
                if lender := owners.get(id(place)):
                    lenders.add(lender)
                else:
                    owners[id(place)] = kept
                    size += place.__sizeof__() + _ROUNDING
                    pooled += _PART_RECORDS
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
                container[place] = known
                lenders.add(owners[id(known)])
                continue
            size += (
                value.__sizeof__() + _ROUNDING if kind is str else self._share_parts(value, depth - 1, kept, lenders)
            )
            if len(key) <= _LARGEST_PART:
                pool[key] = value
                owners[id(value)] = kept
                pooled += _PART_RECORDS if kind is str else _PART_RECORDS + len(key)
        self._pooled += pooled
        _hide_from_collector(container)
        return size
