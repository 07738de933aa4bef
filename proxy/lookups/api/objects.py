"""The objects that watches and lists hold. One version of an object is in memory once, whoever fetched it."""

from collections.abc import AsyncIterator, Hashable
from contextlib import suppress
from typing import Final
from weakref import WeakValueDictionary

import orjson

from proxy.kube.pacing import drained
from proxy.lookups.api.interning import Compacted, Compactor
from proxy.lookups.charges import Lease
from proxy.model.lookup import ApiPath
from proxy.model.memory_budget import Account, Holding
from proxy.policy.lookups.confinement import holds_secrets
from proxy.values.json import Json, text_at
from proxy.values.json_weight import weigh_value

_LARGEST_REPACKED: Final = 128 << 10
_DENSEST_JSON: Final = 40
"""No JSON takes more bytes than this, once parsed, for each byte of its text."""


class ObjectStore:
    def __init__(self, buffers: Account) -> None:
        self.known: WeakValueDictionary[Hashable, Compacted] = WeakValueDictionary()
        self._buffers = buffers
        self._compactors: WeakValueDictionary[Hashable, Compactor] = WeakValueDictionary()

    def compactor(self, collection: Hashable, tenant: str) -> Compactor:
        """Tenants share no parts, or one could keep another's objects counted."""
        return self._compactors.setdefault(collection, Compactor(Holding(self._buffers, tenant)))


class Collection:
    """One tenant's view of one resource in the store. New objects are charged to `payer` in `account`."""

    def __init__(self, store: ObjectStore, tenant: str, path: ApiPath, account: Account, payer: str) -> None:
        self._known = WeakValueDictionary() if holds_secrets(path) else store.known
        self._name = (tenant, path.group, path.version, path.resource)
        self.compactor = store.compactor(self._name, tenant)
        self._account = account
        self._payer = payer

    def add(self, item: Json) -> Compacted:
        """`item` is used up."""
        return self._known.get(self._identity(item)) or self._compact(item)

    def repack(self, kept: Compacted) -> Compacted:
        """A copy that shares its parts with recent objects, in place of those that it has kept alive so far."""
        if kept.size <= _LARGEST_REPACKED:
            with suppress(orjson.JSONEncodeError):  # It is nested deeper than orjson writes.
                return self._compact(orjson.loads(orjson.dumps(kept.value)))
        return kept

    async def add_page(self, items: list[Json], lease: Lease) -> AsyncIterator[Compacted]:
        """Empties `items`. Known objects are dropped before the first pause, and the rest count in `lease` so long."""
        items[:] = [self._known.get(self._identity(item)) or item for item in items]
        lease.buffer(self._weigh([item for item in items if type(item) is dict]))
        async for item in drained(items):
            yield self.add(item) if type(item) is dict else item
        lease.buffer(0)

    def _compact(self, item: Json) -> Compacted:
        kept = self.compactor.compact(item, self._account, self._payer)
        if identity := self._identity(item):
            self._known[identity] = kept
        return kept

    def _weigh(self, items: list[Json]) -> int:
        """Weighing is a quarter of a first list's work, so the worst case stands in while memory is plentiful."""
        budget = self._account.budget
        with suppress(orjson.JSONEncodeError):
            worst = _DENSEST_JSON * len(orjson.dumps(items))
            if budget.used + worst < budget.common // 2:
                return worst
        return weigh_value(items)

    def _identity(self, item: Json) -> Hashable:
        """Two stored objects with the same identity are equal."""
        uid, version = text_at(item, "metadata", "uid"), text_at(item, "metadata", "resourceVersion")
        return (self._name, uid, version) if uid and version else None
