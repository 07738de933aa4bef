"""A mirror that answers gets and lists as the API server would."""

from bisect import bisect_left, insort
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

from proxy.kube.client import KubeClient
from proxy.kube.errors import ApiError
from proxy.kube.mirror import Key, Mirror
from proxy.kube.pacing import Pacer
from proxy.kube.paths import encode_path, name_selector
from proxy.lookups.api.compact import Compactor, identity_of
from proxy.model.lookup import ApiCall, ApiPath, Failure, Reply
from proxy.values.data import Json, map_at
from proxy.values.selector import Selector

_ABSENT = Reply(cached=True, failure=Failure.NOT_FOUND, cause="the watch has no such object")


class Extent(NamedTuple):
    """What a watch covers: one object, a namespace or the cluster, perhaps under a field selector."""

    tenant: str
    path: ApiPath


def _storage_order(key: Key) -> str:
    return f"{key[0]}/{key[1]}"


class Watch(Mirror):
    """Holds items in the form that a list gives them."""

    def __init__(
        self,
        client: KubeClient,
        extent: Extent,
        compactor: Compactor,
        on_change: "Callable[[Watch], None]",
        on_weight: "Callable[[Watch, int], None]",
    ) -> None:
        path = extent.path
        query = (("fieldSelector", name_selector(path.name)),) if path.name else path.query
        super().__init__(client, encode_path(path._replace(name="")), query=query, on_change=lambda: on_change(self))
        self.extent = extent
        self.used_at = monotonic()
        self.weight = 0
        self.revision = 0
        """Grows with every change."""
        self.answered: list[ApiCall] = []
        """The calls whose answers are remembered until the next change."""
        self.answered_weight = 0
        self._compactor = compactor
        self._on_weight = on_weight
        self._weights: dict[Key, int] = {}
        self._order: list[Key] = []
        self._envelope: dict[str, Json] = {}
        self._items_lack_type = False

    @property
    def expired(self) -> bool:
        """Whether it only fell behind, so that the API server can be taken to be up."""
        return isinstance(self.error, ApiError) and self.error.status == 410

    def get(self, path: ApiPath) -> Reply:
        item = self.items.get((path.namespace, path.name))
        if item is None:
            return _ABSENT
        return Reply(item if "kind" in item else {"kind": self._type["kind"], **self._type, **item}, cached=True)

    async def select(self, namespace: str, selector: Selector | None) -> Reply:
        keys = self._order
        if namespace and not self.extent.path.namespace:
            first, last = (bisect_left(keys, namespace + end, key=_storage_order) for end in "/0")
            keys = keys[first:last]
        metadata = {"resourceVersion": self.version}
        items = list(map(self.items.__getitem__, keys))
        if selector is not None:
            pacer, everything, items = Pacer(), items, []
            for start in range(0, len(everything), 200):
                batch = everything[start : start + 200]
                items += [item for item in batch if selector.matches(map_at(item, "metadata", "labels"))]
                await pacer.pause()
        if not self._items_lack_type:
            metadata["continue"] = ""
        return Reply({**self._envelope, "metadata": metadata, "items": items}, cached=True)

    def _label(self) -> str:
        """Namespaces and names may come from fetched data, so the log gets neither."""
        return "the resource of a lookup"

    def _begin_page(self, page: Json, first: bool) -> None:
        super()._begin_page(page, first)
        self._envelope = dict.fromkeys(page) | {key: page[key] for key in ("kind", "apiVersion") if key in page}
        # Built-in kinds are written from Go structs, kind first. Custom resources are written with sorted keys.
        self._items_lack_type = "kind" not in page["items"][0] if page["items"] else next(iter(page)) == "kind"

    def _keep(self, key: Key, item: Json) -> Json:
        known = self.items.get(key)
        if known is not None and all(identity := identity_of(item)) and identity == identity_of(known):
            return known
        if self._items_lack_type and "kind" in item:
            item = {field: value for field, value in item.items() if field not in ("kind", "apiVersion")}
        item, weight = self._compactor.compact(item)
        growth = weight - self._weights.get(key, 0)
        self._weights[key] = weight
        self._on_weight(self, growth)
        return item

    def _listed(self) -> None:
        for key in self._weights.keys() - self.items.keys():
            self._on_weight(self, -self._weights.pop(key))
        self._order = sorted(self.items, key=_storage_order)
        super()._listed()

    def _put(self, key: Key, item: Json) -> None:
        if key not in self.items:
            insort(self._order, key, key=_storage_order)
        self.items[key] = item

    def _remove(self, key: Key) -> None:
        if self.items.pop(key, None) is not None:
            del self._order[bisect_left(self._order, _storage_order(key), key=_storage_order)]
            self._on_weight(self, -self._weights.pop(key))

    def _changed(self) -> None:
        self.revision += 1
        super()._changed()
