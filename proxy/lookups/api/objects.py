"""The objects that watches and lists hold. One version of an object is in memory once, whoever fetched it."""

from collections.abc import AsyncIterator, Hashable
from weakref import WeakValueDictionary

from proxy.kube.pacing import drained
from proxy.lookups.api.compact import Compacted, Compactor
from proxy.lookups.charges import Lease
from proxy.model.lookup import ApiPath
from proxy.model.memory_budget import Account
from proxy.policy.confinement import holds_secrets
from proxy.values.data import Json, text_at
from proxy.values.json_weight import weigh_value


class ObjectStore:
    def __init__(self) -> None:
        self.compactor = Compactor()
        self.known: WeakValueDictionary[Hashable, Compacted] = WeakValueDictionary()


class Collection:
    """One tenant's view of one resource in the store. New objects are charged to `payer` in `account`."""

    def __init__(self, store: ObjectStore, tenant: str, path: ApiPath, account: Account, payer: str) -> None:
        self._compactor = store.compactor
        self._known = WeakValueDictionary() if holds_secrets(path) else store.known
        self._name = (tenant, path.group, path.version, path.resource)
        self._account = account
        self._payer = payer

    def add(self, item: Json) -> Compacted:
        """`item` is used up."""
        identity = self._identity(item)
        kept = self._known.get(identity)
        if kept is None:
            kept = self._compactor.compact(item, self._account, self._payer)
            if identity is not None:
                self._known[identity] = kept
        return kept

    async def add_page(self, items: list[Json], lease: Lease) -> AsyncIterator[Compacted]:
        """Empties `items`. Known objects are dropped before the first pause, and the rest count in `lease` so long."""
        items[:] = [self._known.get(self._identity(item)) or item for item in items]
        lease.buffer(weigh_value([item for item in items if type(item) is dict]))
        async for item in drained(items):
            yield self.add(item) if type(item) is dict else item
        lease.buffer(0)

    def _identity(self, item: Json) -> Hashable:
        """Two stored objects with the same identity are equal."""
        uid, version = text_at(item, "metadata", "uid"), text_at(item, "metadata", "resourceVersion")
        return (self._name, uid, version) if uid and version else None
