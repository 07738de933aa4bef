"""What the API server serves. Discovery cannot be watched, so it is polled: often only while it is likely to change."""

import asyncio
import re
from collections.abc import Callable
from contextlib import aclosing
from time import monotonic
from typing import Final

from proxy.kube.client import KubeClient
from proxy.kube.discovery import Discovery, Resource
from proxy.kube.errors import ApiError, ApiUnreachable, KubeError
from proxy.kube.informer import Informer, Key
from proxy.kube.reconciler import Reconciler
from proxy.values.json import Json, text_at

_SOURCES_OF_KINDS: Final = (
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
    "/apis/apiregistration.k8s.io/v1/apiservices",
)
_QUICK: Final = 0.5
"""A poll that finds no change is two empty replies, however large the cluster is."""
_QUICK_FOR: Final = 10.0
"""Discovery shows a change some time after the watch does."""
_UNWATCHED: Final = 60.0
_WATCHED: Final = 120.0
"""An extension server may change its kinds with no change to its APIService."""

_FAILED_CHECK: Final = re.compile(rb"^\[-\](\S+)", re.MULTILINE)
_FILLS_DISCOVERY: Final = re.compile(rb"crd-|apiextensions|apiservice|autoregist|aggregator")
_LONGEST_DOUBT: Final = 10.0


class _KindChanges(Informer):
    """Tells of each change to a collection, and holds none of it."""

    _accept = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
    _is_optional = True
    changed_at = float("-inf")

    async def _list(self) -> None:
        as_list = self._accept.replace("Metadata", "MetadataList")
        async with aclosing(self._client.list_pages(self.path, accept=as_list, first_page=1)) as pages:
            self.version = text_at(await anext(pages), "metadata", "resourceVersion")
        self.missing = False
        self._listed()

    def _put(self, key: Key, item: Json) -> None:
        self.changed_at = monotonic()

    def _remove(self, key: Key) -> None:
        self.changed_at = monotonic()

    def _keep(self, key: Key, item: Json) -> Json:
        return None


class DiscoveryPoller:
    """With `urgent`, a new kind is found at once even where CRDs may not be watched, by constant polling.

    If `namespaced`, our account has rights in one namespace only, and no watch is tried that would only be refused.
    """

    def __init__(
        self, client: KubeClient, on_change: Callable[[], None], *, urgent: bool = False, namespaced: bool = False
    ) -> None:
        self.resources: list[Resource] = []
        """Replaced when it changes. Empty until the first answer."""
        self.current = False
        self.reconciler = Reconciler("discovery", self.refresh, rest=0.1)
        self._client = client
        self._discovery = Discovery(client)
        self.may_lack_kinds_of = self._discovery.may_lack_kinds_of
        self._on_change = on_change
        self._urgent = urgent
        self._turn = asyncio.Lock()
        paths = () if namespaced else _SOURCES_OF_KINDS
        self._watches = [_KindChanges(client, path, on_change=self.reconciler.wake) for path in paths]
        self._doubted_since: float | None = None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self.reconciler.run())
            for watch in self._watches:
                group.create_task(watch.run())

    async def refresh(self) -> float:
        """Returns the seconds until the next poll."""
        async with self._turn:
            before = self.current, self.resources
            try:
                await self._refresh()
            except BaseException:
                if self.current:
                    self.reconciler.wake()  # The caller may be another, and the next poll far off.
                self.current = False
                raise
            finally:
                if (self.current, self.resources) != before:
                    self._on_change()
        if any(monotonic() - watch.changed_at < _QUICK_FOR for watch in self._watches):
            return _QUICK
        if self._watches and all(watch.synced and not watch.missing for watch in self._watches):
            return _WATCHED
        return _QUICK if self._urgent else _UNWATCHED

    async def _refresh(self) -> None:
        if self.current and not await self._discovery.refresh():
            return
        await self._refuse_while_starting()
        await self._discovery.refresh()
        if self.resources != self._discovery.resources:
            self.resources = self._discovery.resources
        self.current = True

    async def _refuse_while_starting(self) -> None:
        """An API server that is starting lists only some of its resources. To believe it would drop policies.

        /readyz also fails for reasons that say nothing of discovery, such as a key service that is down.
        """
        try:
            await self._client.read("GET", "/readyz", accept="*/*", timeout=5)
        except (ApiError, ApiUnreachable) as error:
            failed = _FAILED_CHECK.findall(error.body) if isinstance(error, ApiError) else []
            is_hidden = isinstance(error, ApiError) and error.status in (403, 404)
            if any(map(_FILLS_DISCOVERY.search, failed)):
                self._doubted_since = None
                raise
            if not failed and not is_hidden:
                await self._doubt(error)
        else:
            self._doubted_since = None

    async def _doubt(self, error: KubeError) -> None:
        """With no reason given, discovery is believed once it has answered for longer than a start takes."""
        since, self._doubted_since = self._doubted_since, None
        await self._discovery.refresh()
        self._doubted_since = since or monotonic()
        if monotonic() - self._doubted_since < _LONGEST_DOUBT:
            raise error
