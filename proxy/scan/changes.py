"""Objects that changed, on their way from a watch to being judged."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Final, NamedTuple

from proxy.kube.client import KubeClient
from proxy.kube.errors import ApiError, KubeError
from proxy.kube.work_queue import WorkQueue
from proxy.scan.followed_kind import FollowedKind
from proxy.scan.ledger import KindKey, Ledger, ObjectKey
from proxy.sources.cluster.watch import path_of
from proxy.values.json import Json, text_at

AT_ONCE: Final = 16
"""Objects under judgement, which matters only while their rules wait for lookups."""
_MOST_HELD: Final = 256
"""Changed objects that wait in memory. Past these, only keys wait, and the objects are read again."""
_WAIT_FOR_CONTROLLER: Final = 1.0


class ObjectChange(NamedTuple):
    value: Json = None
    """None if it has yet to be read, or is gone."""
    is_gone: bool = False
    is_new: bool = False
    is_forced: bool = False
    """Whether it is to be judged even if it is the same, since something else changed."""
    has_waited: bool = False


class Changes:
    """`handle` gets the newest state of each object, however many changes came meanwhile. Namespaces take turns."""

    def __init__(
        self,
        client: KubeClient,
        kinds: Mapping[KindKey, FollowedKind],
        ledger: Ledger,
        handle: Callable[[FollowedKind, ObjectKey, ObjectChange], Awaitable[None]],
    ) -> None:
        self.queue: WorkQueue[ObjectKey] = WorkQueue(
            "objects", self._take, workers=AT_ONCE, lane=lambda key: key.namespace
        )
        self._client = client
        self._kinds = kinds
        self._ledger = ledger
        self._handle = handle
        self._waiting: dict[ObjectKey, ObjectChange] = {}

    def observed(self, kind: FollowedKind, event: str, value: Json) -> None:
        key = ObjectKey(kind.key, text_at(value, "metadata", "namespace"), text_at(value, "metadata", "name"))
        is_gone = event == "DELETED"
        if is_gone and kind.deleted is not None:
            kind.deleted.add(text_at(value, "metadata", "uid"))
        waiting = self._waiting.get(key, ObjectChange())
        is_held = not is_gone and (len(self._waiting) < _MOST_HELD or waiting.value is not None)
        is_new = waiting.is_new or event == "ADDED"
        self._waiting[key] = waiting._replace(value=value if is_held else None, is_gone=is_gone, is_new=is_new)
        self.queue.add(key)

    def force(self, key: ObjectKey) -> None:
        if key.kind in self._kinds:
            self._waiting[key] = self._waiting.get(key, ObjectChange())._replace(is_forced=True)
            self.queue.add(key)

    async def _take(self, key: ObjectKey) -> float | None:
        change, kind = self._waiting.pop(key, None), self._kinds.get(key.kind)
        if change is None or kind is None:
            return None
        if change.value is None and not change.is_gone:
            try:
                value = await self._read(kind, key)
            except KubeError:
                self._waiting.setdefault(key, change)
                raise
            change = change._replace(value=value, is_gone=value is None)
        if not (change.is_gone or change.has_waited) and self._awaits_controller(key, change.value):
            value = change.value if len(self._waiting) < _MOST_HELD else None
            self._waiting.setdefault(key, change._replace(value=value, has_waited=True))
            return _WAIT_FOR_CONTROLLER
        await self._handle(kind, key, change)
        return None

    async def _read(self, kind: FollowedKind, key: ObjectKey) -> Json:
        try:
            return await self._client.request("GET", path_of(kind.resource, key.namespace, key.name))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def _awaits_controller(self, key: ObjectKey, value: Json) -> bool:
        """Each kind has its own watch, so a Pod may come before its controller, and would get a report for a moment."""
        followed = {kind.kind for kind in self._kinds}
        return any(
            controller.kind in followed and not any(self._ledger.records_of(key.namespace, controller))
            for controller in self._ledger.controllers_of(value)
        )
