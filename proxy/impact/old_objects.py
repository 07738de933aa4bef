"""The last version of each object that an audit log has shown, which is the `oldObject` of its next write."""

from collections import OrderedDict
from contextlib import suppress
from typing import Final, NamedTuple

import orjson

from proxy.values.json import Json, dig, text_at

MOST_BYTES: Final = 64 << 20
_ENTRY_BYTES: Final = 400


class StorageKey(NamedTuple):
    group: str
    resource: str
    namespace: str
    name: str


class _KeptVersion(NamedTuple):
    revision: int
    text: bytes


class OldObjects:
    """Past its bound it forgets what was written longest ago. A rule that then needs such an object is in doubt."""

    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self._versions: OrderedDict[StorageKey, _KeptVersion] = OrderedDict()
        self._room = most_bytes

    def keep(self, key: StorageKey, value: Json) -> None:
        """Events are logged as they end, so a slow one may bring a version that is already out of date."""
        revision, known = _revision(value), self._versions.get(key)
        if known is not None and 0 < revision <= known.revision:
            return
        self.forget(key)
        with suppress(orjson.JSONEncodeError):  # It is nested too deeply.
            # orjson's buffer is larger than its content, and a copy is not.
            kept = self._versions[key] = _KeptVersion(revision, bytes(memoryview(orjson.dumps(value))))
            self._room -= len(kept.text) + _ENTRY_BYTES
        while self._room < 0:
            self.forget(next(iter(self._versions)))

    def forget(self, key: StorageKey) -> None:
        if kept := self._versions.pop(key, None):
            self._room += len(kept.text) + _ENTRY_BYTES

    def before(self, key: StorageKey, written: Json) -> Json:
        """The version that a write replaced, or None. `written` is what the write stored, if that is known."""
        kept = self._versions.get(key)
        old = orjson.loads(kept.text) if kept else None
        return old if old is None or written is None or _directly_precedes(old, written) else None


def _revision(value: Json) -> int:
    text = text_at(value, "metadata", "resourceVersion")
    return int(text) if text.isdecimal() and len(text) < 20 else 0


def _directly_precedes(old: Json, new: Json) -> bool:
    """A log may leave writes out. The generation shows that, for the kinds that have one."""
    before, after = dig(old, "metadata", "generation"), dig(new, "metadata", "generation")
    return (
        dig(old, "metadata", "uid") == dig(new, "metadata", "uid")
        and _revision(old) <= _revision(new)
        and not (type(before) is int and type(after) is int and after - before > 1)
    )
