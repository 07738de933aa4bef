"""Informers that tell what changed, and that come and go with the rules that need them."""

import asyncio
from collections.abc import Callable, Container, Mapping
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from proxy.kube.client import KubeClient
from proxy.kube.discovery import Resource
from proxy.kube.informer import Informer, Key
from proxy.reconcile.objects import Locator
from proxy.sources.cluster.watch import path_of
from proxy.values.json import Json

T = TypeVar("T")


class Reach(NamedTuple):
    resource: Resource
    namespace: str = ""
    """Empty for all."""


class Transition(NamedTuple, Generic[T]):
    reach: Reach
    location: Locator
    old: T | None
    new: T | None


class TransitionWatch(Informer, Generic[T]):
    """Holds `summarize(item)` for each object. A list after a broken watch is told as the changes that it brings."""

    def __init__(
        self,
        client: KubeClient,
        reach: Reach,
        selector: str,
        summarize: Callable[[Json], T],
        on_transition: Callable[[Transition[T]], None],
    ) -> None:
        query = {"labelSelector": selector} if selector else None
        super().__init__(client, path_of(reach.resource, reach.namespace), query=query)
        self.is_listed = False
        self._reach = reach
        self._summarize = summarize
        self._on_transition = on_transition
        self._head = {"apiVersion": reach.resource.api_version, "kind": reach.resource.kind}

    def held(self, location: Locator) -> T | None:
        found: T | None = self.items.get((location.namespace, location.name))
        return found

    def all_held(self) -> list[tuple[Locator, T]]:
        return [(self._location(key), item) for key, item in self.items.items()]

    async def _list(self) -> None:
        before = self.items
        await super()._list()
        self.is_listed = True
        for key in {**before, **self.items}:
            self._tell(key, before.get(key), self.items.get(key))

    def _keep(self, key: Key, item: Json) -> Json:
        return self._summarize(self._head | item)

    def _put(self, key: Key, item: Json) -> None:
        old, self.items[key] = self.items.get(key), item
        self._tell(key, old, item)

    def _remove(self, key: Key) -> None:
        self._tell(key, self.items.pop(key, None), None)

    def _location(self, key: Key) -> Locator:
        return Locator(self._reach.resource.group, self._reach.resource.kind, *key)

    def _tell(self, key: Key, old: T | None, new: T | None) -> None:
        if old != new:
            self._on_transition(Transition(self._reach, self._location(key), old, new))


class WatchPool(Generic[T]):
    def __init__(
        self,
        client: KubeClient,
        group: asyncio.TaskGroup,
        summarize: Callable[[Json], T],
        on_transition: Callable[[Transition[T]], None],
        selector: str = "",
    ) -> None:
        self._make = partial(
            TransitionWatch, client, selector=selector, summarize=summarize, on_transition=on_transition
        )
        self._group = group
        self._watches: dict[Reach, TransitionWatch[T]] = {}
        self._tasks: dict[Reach, asyncio.Task[None]] = {}

    @property
    def watches(self) -> Mapping[Reach, TransitionWatch[T]]:
        return self._watches

    def start(self, reach: Reach) -> TransitionWatch[T]:
        if reach not in self._watches:
            self._watches[reach] = self._make(reach)
            self._tasks[reach] = self._group.create_task(self._watches[reach].run())
        return self._watches[reach]

    def keep_only(self, wanted: Container[Reach]) -> None:
        for reach in [reach for reach in self._watches if reach not in wanted]:
            self._watches.pop(reach).settled.set()
            self._tasks.pop(reach).cancel()

    def retry_now(self) -> None:
        """Ends the back-off of those that fail."""
        for reach, watch in self._watches.items():
            if watch.error:
                self._tasks[reach].cancel()
                self._tasks[reach] = self._group.create_task(watch.run())

    async def settle(self) -> None:
        """Returns once each has been tried."""
        for watch in list(self._watches.values()):
            await watch.settled.wait()
