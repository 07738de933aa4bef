"""The one list-and-watch loop."""

import asyncio
import random
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from time import monotonic
from typing import Final

import structlog

from proxy.kube.client import KubeClient, Meter, Query, parse_reply, unmetered
from proxy.kube.errors import ApiError, ApiUnreachable, BadReply, KubeError
from proxy.kube.pacing import Pacer, drained
from proxy.kube.read_only_client import ReadOnlyClient
from proxy.values.json import Json, dig, text_at

Key = tuple[str, str]
"""Namespace and name."""

_LONGEST_OPENING: Final = 35.0
_LONGEST_SILENCE: Final = 75.0
"""The API server sends a bookmark every minute. Without one the watch is made again, in case a proxy has hung."""
_FIRST_DELAY: Final = 0.1
_LONGEST_DELAY: Final = 5.0
_LONGEST_DELAY_WHEN_FORBIDDEN: Final = 60.0
_DELAY_WHEN_OPTIONAL: Final = 600.0

log = structlog.get_logger()


def key_of(item: Json) -> Key:
    return text_at(item, "metadata", "namespace"), text_at(item, "metadata", "name")


class Informer:
    """A collection of the API server, kept in memory. `on_change()` is called after `items` or `synced` changed."""

    _watch_seconds = (1200, 1800)
    _accept = "application/json"
    _is_optional = False
    """Whether its owner can do without it. It then fails in silence, and asks seldom for a right that it lacks."""

    def __init__(
        self,
        client: KubeClient | ReadOnlyClient,
        path: str,
        *,
        query: Query = None,
        on_change: Callable[[], None] | None = None,
    ) -> None:
        self.items: dict[Key, Json] = {}
        """Each has `kind` and `apiVersion`. They stay as last seen while the API server is away."""
        self.synced = False
        """Whether `items` is current. A resource that the cluster does not have is current, and empty."""
        self.missing = False
        """Whether the cluster does not have this resource. It is looked for again every few seconds."""
        self.error: KubeError | None = None
        """Why it is not synced."""
        self.settled = asyncio.Event()
        """Set once the first attempt has ended, well or not."""
        self.current_at = float("-inf")
        """The last moment at which `items` was known to be current."""
        self.version = ""
        self.path = path
        self._client = client
        self._query = query
        self._on_change = on_change
        self._meter: Meter = unmetered

    async def run(self) -> None:
        """Runs until it is cancelled."""
        delay = _FIRST_DELAY
        while True:
            began = monotonic()
            try:
                await self._list()
                while True:
                    await self._watch()
            except KubeError as error:
                self._failed(error)
            if monotonic() - began > 2 * _LONGEST_DELAY:
                delay = _FIRST_DELAY
            is_forbidden = isinstance(self.error, ApiError) and self.error.status == 403
            delay = min(delay, _LONGEST_DELAY_WHEN_FORBIDDEN if is_forbidden else _LONGEST_DELAY)
            pause = _DELAY_WHEN_OPTIONAL if is_forbidden and self._is_optional else delay
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            delay *= 2

    async def _list(self) -> None:
        items: dict[Key, Json] = {}
        async with aclosing(self._client.list_pages(self.path, query=self._query, meter=self._meter)) as pages:
            async for page in pages:
                self._begin_page(page, first=not items)
                async for key, kept in self._keep_page(page["items"]):
                    items[key] = kept
        self.items = items
        self.missing = False
        self.version = text_at(page, "metadata", "resourceVersion")
        self.current_at = monotonic()
        self._listed()

    async def _watch(self) -> None:
        began = monotonic()
        try:
            async with asyncio.timeout(_LONGEST_OPENING) as silence:
                await self._follow(silence)
        except TimeoutError:
            if self.current_at < began:
                raise ApiUnreachable("the API server cannot be reached (TimeoutError)") from None
            return
        self.current_at = monotonic()
        if self.current_at - began < 1:
            raise ApiError(410)  # Ended at once, as when a CRD changes. Start over, with back-off.

    async def _follow(self, silence: asyncio.Timeout) -> None:
        def heard() -> None:
            self.current_at = monotonic()
            if not silence.expired():
                silence.reschedule(asyncio.get_running_loop().time() + _LONGEST_SILENCE)

        seconds = random.randint(*self._watch_seconds)
        async with self._client.watch(
            self.path, self.version, query=self._query, seconds=seconds, accept=self._accept, meter=self._meter
        ) as lines:
            heard()
            if not self.synced:
                if self.error and not (_is_routine(self.error) or self._is_optional):
                    log.info("watch restored", resource=self._label())
                self.synced, self.error = True, None
                self._changed()
                self.settled.set()
            pacer = Pacer()
            async for line in lines:
                self._apply(parse_reply(line))
                heard()
                await pacer.pause()

    def _apply(self, event: Json) -> None:
        kind, item = dig(event, "type"), dig(event, "object")
        if type(item) is not dict:
            raise BadReply("the reply is not a watch event")
        if kind == "ERROR":
            code = item.get("code")
            raise ApiError(code if type(code) is int else 500, text_at(item, "reason"), text_at(item, "message"))
        self.version = text_at(item, "metadata", "resourceVersion") or self.version
        if kind != "BOOKMARK":
            key = key_of(item)
            if kind == "DELETED":
                self._remove(key)
            else:
                self._put(key, self._keep(key, item))
            self._changed()

    def _failed(self, error: KubeError) -> None:
        before = (self.synced, self.missing, str(self.error))
        self.missing = isinstance(error, ApiError) and error.status == 404
        self.synced = self.missing
        self.error = None if self.missing else error
        if self.missing:
            self.items = {}
        if before != (self.synced, self.missing, str(self.error)):
            if not (_is_routine(error) or self._is_optional):
                log.warning("watch failed", resource=self._label(), cause=str(error))
            self._changed()
        self.settled.set()

    # What follows is where a subclass holds items in its own way.

    def _label(self) -> str:
        return self.path

    def _begin_page(self, page: Json, first: bool) -> None:
        self._type = {"apiVersion": text_at(page, "apiVersion"), "kind": text_at(page, "kind").removesuffix("List")}

    async def _keep_page(self, items: list[Json]) -> AsyncIterator[tuple[Key, Json]]:
        async for item in drained(items):
            key = key_of(item)
            yield key, self._keep(key, item)

    def _keep(self, key: Key, item: Json) -> Json:
        """The items in a list of a built-in kind do not say what they are."""
        return item if "kind" in item else self._type | item

    def _listed(self) -> None:
        self.synced = False
        self._changed()

    def _put(self, key: Key, item: Json) -> None:
        self.items[key] = item

    def _remove(self, key: Key) -> None:
        self.items.pop(key, None)

    def _changed(self) -> None:
        if self._on_change:
            self._on_change()


def _is_routine(error: KubeError) -> bool:
    return isinstance(error, ApiError) and error.status in (404, 410)
