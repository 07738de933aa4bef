"""Values that may be used again until they expire: aiocache's timed entries, with a bound on their memory."""

from collections import OrderedDict
from collections.abc import Coroutine, Hashable
from time import monotonic
from typing import Any, Final, Generic, NamedTuple, TypeVar
from weakref import ref

from aiocache import SimpleMemoryCache

from proxy.lookups.charges import CacheSpace, Charge

V = TypeVar("V")

_ENTRY: Final = 1152
"""The bytes of an entry apart from its key and value: tuples, table slots and a timer."""


class _CachedValue:
    __slots__ = ("__weakref__", "value")

    def __init__(self, value: Any) -> None:
        self.value = value


class _CacheEntry(NamedTuple):
    """All but the value, which only the store keeps alive."""

    began: float
    expires: float
    key_charge: Charge
    stored: "ref[_CachedValue]"
    """Asking the store would add two fifths to the time of a review that finds its data here."""


class TtlCache(Generic[V]):
    """When a tenant's room is used up, its own entries go, the least recently used first."""

    def __init__(self, space: CacheSpace) -> None:
        self._space = space
        self._store = SimpleMemoryCache(timeout=None, key_builder=lambda key, namespace: key)
        self._entries: dict[str, OrderedDict[Hashable, _CacheEntry]] = {}

    def get(self, key: Hashable, tenant: str = "") -> V | None:
        entries = self._entries.get(tenant)
        entry = entries.get(key) if entries else None
        if not entries or entry is None or entry.expires <= monotonic():  # On a busy loop, the timer fires late.
            return None
        entries.move_to_end(key)
        stored = entry.stored()
        value: V | None = None if stored is None else stored.value
        return value

    def put(
        self, key: Hashable, value: V, charge: Charge, *, key_size: int, began: float, seconds: float, tenant: str = ""
    ) -> None:
        """Replaces what an earlier call gave, even when this value is not kept. Its age counts from `began`.

        `value` must refer to `charge`, which then counts as cached.
        """
        present = self._entries.get(tenant, _NONE).get(key)
        if present is not None and present.began > began:
            return
        self._drop(key, tenant)
        space, remaining, overhead = self._space, began + seconds - monotonic(), _ENTRY + key_size
        if remaining <= 0:
            return
        moved = charge.size_outside(space.account)
        if moved + overhead > space.limit(tenant):
            return
        while not space.takes(tenant, moved, overhead):
            if tenant not in self._entries:
                return
            self._drop(next(iter(self._entries[tenant])), tenant)
        charge.move_to(space.account, tenant)
        stored = _CachedValue(value)
        entry = _CacheEntry(began, began + seconds, Charge(space.account, tenant, overhead), ref(stored))
        self._entries.setdefault(tenant, OrderedDict())[key] = entry
        # The store's key is an object of the entry, which is much quicker to hash than a call.
        _at_once(self._store.set(entry.key_charge, stored, ttl=remaining))

    def evict(self, size: int, tenant: str | None = None) -> None:
        """Lets go of about that much: of one tenant's entries, or of anybody's."""
        account = self._space.account
        goal = account.used - size
        for each in list(self._entries) if tenant is None else [tenant]:
            while account.used > goal and each in self._entries:
                self._drop(next(iter(self._entries[each])), each)

    def drop_expired(self) -> None:
        """The store has let their values go already. This frees their keys."""
        now = monotonic()
        for tenant, entries in list(self._entries.items()):
            for key in [key for key, entry in entries.items() if entry.expires <= now]:
                self._drop(key, tenant)

    def clear(self) -> None:
        for tenant, entries in list(self._entries.items()):
            for key in list(entries):  # aiocache's clear() would leave its timers running.
                self._drop(key, tenant)

    def _drop(self, key: Hashable, tenant: str) -> None:
        if entry := self._entries.get(tenant, _NONE).pop(key, None):
            if not self._entries[tenant]:
                del self._entries[tenant]
            entry.key_charge.release()
            _at_once(self._store.delete(entry.key_charge))


_NONE: Final[OrderedDict[Hashable, _CacheEntry]] = OrderedDict()


def _at_once(operation: Coroutine[Any, Any, Any]) -> Any:
    """A running rule cannot await. With no timeout, the memory backend's operations end without ever waiting."""
    try:
        operation.send(None)
    except StopIteration as done:
        return done.value
    operation.close()
    raise RuntimeError("aiocache's memory backend waited")
