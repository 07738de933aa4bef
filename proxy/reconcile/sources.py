"""Which firings have read which objects, so that a copy follows its source. A source is never written to."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Final

from proxy.kube.client import KubeClient
from proxy.model.lookup import ApiPath
from proxy.reconcile.ledger import Firing, WriteLedger
from proxy.reconcile.objects import Locator, content_of, is_terminating, uid_of
from proxy.reconcile.served import ServedKinds
from proxy.reconcile.watches import Reach, Transition, WatchPool
from proxy.values.json import Json

_MOST_NAMESPACES: Final = 20
"""Past these, one watch of the whole cluster is cheaper than one for each."""


class SourceWatches:
    def __init__(
        self,
        client: KubeClient,
        group: asyncio.TaskGroup,
        served: ServedKinds,
        ledger: WriteLedger,
        wake: Callable[[Firing], None],
    ) -> None:
        self.pool = WatchPool(client, group, self._summarize, self._changed)
        self.changed_at = 0.0
        """When a watch last brought news of a source, by the monotonic clock."""
        self._group = group
        self._served = served
        self._ledger = ledger
        self._wake = wake
        self._readers: dict[Locator, set[Firing]] = {}
        """An empty name stands for a list, and an empty namespace for all."""
        self._read: dict[Firing, dict[Locator, Reach]] = {}

    def note(self, firing: Firing, path: ApiPath) -> None:
        """Call it before the read, and take no reply older than `changed_at`, so that no change is missed."""
        resource = self._served.find(path.group, path.resource, path.version)
        if resource is None or "watch" not in resource.verbs:
            return
        location, reach = (
            Locator(path.group, resource.kind, path.namespace, path.name),
            Reach(resource, path.namespace),
        )
        if reach not in self.pool.watches:
            if sum(each.resource == resource for each in self.pool.watches) >= _MOST_NAMESPACES:
                reach = Reach(resource)
            if reach not in self.pool.watches:
                self.changed_at = monotonic()
                self._group.create_task(self._catch_up(reach, self.pool.start(reach).settled))
        self._readers.setdefault(location, set()).add(firing)
        self._read.setdefault(firing, {})[location] = reach

    def forget(self, firing: Firing) -> None:
        for location in self._read.pop(firing, ()):
            self._readers[location].remove(firing)
            if not self._readers[location]:
                del self._readers[location]

    def end_unused(self) -> None:
        self.pool.keep_only({reach for read in self._read.values() for reach in read.values()})

    async def _catch_up(self, reach: Reach, listed: asyncio.Event) -> None:
        """A source that was deleted between its read and the first list shows in no event."""
        await listed.wait()
        self.changed_at = monotonic()
        for firing in [firing for firing, read in self._read.items() if reach in read.values()]:
            self._wake(firing)

    def _summarize(self, item: Json) -> str:
        return self._ledger.digest(uid_of(item), is_terminating(item), content_of(item))

    def _changed(self, transition: Transition[str]) -> None:
        one, self.changed_at = transition.location, monotonic()
        for location in (one, one._replace(name=""), one._replace(namespace="", name="")):
            for firing in self._readers.get(location, ()):
                self._wake(firing)
