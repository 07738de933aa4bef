"""A mirror that answers gets and lists as the API server would."""

from bisect import bisect_left, insort
from collections.abc import AsyncIterator, Callable
from time import monotonic
from typing import Final, NamedTuple

from proxy.kube.errors import ApiError
from proxy.kube.informer import Informer, Key, key_of
from proxy.kube.pacing import Pacer
from proxy.kube.paths import encode_path, name_selector
from proxy.kube.read_only_client import ReadOnlyClient
from proxy.lookups.api.interning import Compacted
from proxy.lookups.api.memory import ApiMemory
from proxy.lookups.api.objects import Collection
from proxy.lookups.charges import Charge, Lease
from proxy.model.lookup import ApiCall, ApiPath, LookupFailure, Reply
from proxy.values.json import Json, map_at
from proxy.values.kubernetes.selector import Selector

_REPACKED_AN_EVENT: Final = 12
_ABSENT = Reply(cached=True, failure=LookupFailure.NOT_FOUND, cause="the watch has no such object")


class Extent(NamedTuple):
    """What a watch covers: one object, a namespace or the cluster, perhaps under a field selector."""

    tenant: str
    path: ApiPath


def _storage_order(key: Key) -> str:
    return "/".join(key)


class Watch(Informer):
    """Holds items in the form that a list gives them, each with its charge."""

    items: dict[Key, Compacted]
    # It runs only while rules use it, so it can afford to notice sooner that a connection has hung.
    _watch_seconds = (25, 35)

    def __init__(
        self,
        client: ReadOnlyClient,
        extent: Extent,
        memory: ApiMemory,
        on_change: "Callable[[Watch], None]",
        on_weight: "Callable[[Watch, int], None]",
    ) -> None:
        path = extent.path
        query = (("fieldSelector", name_selector(path.name)),) if path.name else path.query
        super().__init__(client, encode_path(path._replace(name="")), query=query, on_change=lambda: on_change(self))
        self.extent = extent
        self.used_at = monotonic()
        self.weight = 0
        """About what ending it would free."""
        self.revision = 0
        """Grows with every change."""
        self.answered: list[ApiCall] = []
        """The calls whose answers are remembered until the next change."""
        self.answered_weight = 0
        self._account = memory.cache.account
        self._collection = Collection(memory.objects, extent.tenant, path, self._account, extent.tenant)
        self._buffers = Lease(self._account, memory.buffers, extent.tenant)
        self._meter = self._buffers.buffer
        self._on_weight = on_weight
        self._order: list[Key] = []
        self._churn = 0
        """The weight of the objects that have come and gone since the last repacking began."""
        self._to_repack: list[Key] = []
        self._envelope: dict[str, Json] = {}
        self._items_lack_type = False

    @property
    def expired(self) -> bool:
        """Whether it only fell behind, so that the API server can be taken to be up."""
        return isinstance(self.error, ApiError) and self.error.status == 410

    def get(self, path: ApiPath) -> Reply:
        kept = self.items.get((path.namespace, path.name))
        if kept is None:
            return _ABSENT
        item = kept.value
        return Reply(item if "kind" in item else {"kind": self._type["kind"], **self._type, **item}, True, lease=kept)

    async def select(self, namespace: str, selector: Selector | None) -> Reply:
        keys = self._order
        if namespace and not self.extent.path.namespace:
            first, last = (bisect_left(keys, namespace + end, key=_storage_order) for end in "/0")
            keys = keys[first:last]
        metadata = {"resourceVersion": self.version}
        found = list(map(self.items.__getitem__, keys))
        if selector is not None:
            pacer, everything, found = Pacer(), found, []
            for start in range(0, len(everything), 200):
                batch = everything[start : start + 200]
                found += [kept for kept in batch if selector.matches(map_at(kept.value, "metadata", "labels"))]
                await pacer.pause()
        if not self._items_lack_type:
            metadata["continue"] = ""
        lease = Charge(self._account, self.extent.tenant, 16 * len(found), found)
        items = [kept.value for kept in found]
        return Reply({**self._envelope, "metadata": metadata, "items": items}, cached=True, lease=lease)

    def clear(self) -> None:
        """Frees the objects now. The watch itself is in a cycle, which waits for the collector."""
        self.items, self._order, self._to_repack = {}, [], []
        self._buffers.end()
        self._collection.compactor.trim(0)

    def _label(self) -> str:
        """Namespaces and names may come from fetched data, so the log gets neither."""
        return "the resource of a lookup"

    def _begin_page(self, page: Json, first: bool) -> None:
        super()._begin_page(page, first)
        if first:
            self._weigh_items()
        self._envelope = dict.fromkeys(page) | {key: page[key] for key in ("kind", "apiVersion") if key in page}
        # Built-in kinds are written from Go structs, kind first. Custom resources are written with sorted keys.
        self._items_lack_type = "kind" not in page["items"][0] if page["items"] else next(iter(page)) == "kind"

    async def _keep_page(self, items: list[Json]) -> AsyncIterator[tuple[Key, Compacted]]:
        async for kept in self._collection.add_page(items, self._buffers):
            key = key_of(kept.value)
            yield key, self._adopt(key, kept)

    def _keep(self, key: Key, item: Json) -> Compacted:
        if self._items_lack_type and "kind" in item:
            item = {field: value for field, value in item.items() if field not in ("kind", "apiVersion")}
        self._collection.compactor.trim(self.weight // 8)  # Its pool keeps objects that have been replaced.
        return self._adopt(key, self._collection.add(item))

    def _adopt(self, key: Key, kept: Compacted) -> Compacted:
        kept.move_to(self._account, self.extent.tenant)  # A live list may have brought it.
        replaced = self.items.get(key)
        growth = kept.size - (replaced.size if replaced else 0)
        self.weight += growth
        self._on_weight(self, growth)
        return kept

    def _weigh_items(self) -> None:
        self.weight = sum(kept.size for kept in self.items.values())

    def _listed(self) -> None:
        self._collection.compactor.trim(0)
        self._weigh_items()
        self._order = sorted(self.items, key=_storage_order)
        super()._listed()

    def _put(self, key: Key, item: Compacted) -> None:
        if key not in self.items:
            insort(self._order, key, key=_storage_order)
        self.items[key] = item
        self._repack_some(item.size)

    def _remove(self, key: Key) -> None:
        if (kept := self.items.pop(key, None)) is not None:
            del self._order[bisect_left(self._order, _storage_order(key), key=_storage_order)]
            self.weight -= kept.size
            self._repack_some(kept.size)

    def _repack_some(self, churn: int) -> None:
        """Changes undo the sharing among neighbours, and leave old versions alive for the parts that they lent.

        Left alone, that triples the memory of a list of Pods. So all objects are compacted again, a few at each event.
        """
        self._churn += churn
        if not self._to_repack and self._churn > self.weight // 2 and len(self._order) > _REPACKED_AN_EVENT:
            self._churn, self._to_repack = 0, self._order[::-1]
        for _ in range(min(_REPACKED_AN_EVENT, len(self._to_repack))):
            key = self._to_repack.pop()
            if old := self.items.get(key):
                new = self.items[key] = self._collection.repack(old)
                self.weight += new.size - old.size

    def _changed(self) -> None:
        self.revision += 1
        super()._changed()
