"""The watches that lookups have started: which one covers a call, when one widens, and when one ends."""

import asyncio
from collections.abc import Callable
from contextvars import Context
from time import monotonic
from typing import Final

import structlog

from proxy.kube.errors import ApiError, ApiReplyTooLarge, BadReply
from proxy.kube.read_only_client import ReadOnlyClient
from proxy.lookups.api.memory import ApiMemory
from proxy.lookups.api.watch import Extent, Watch
from proxy.lookups.charges import NoRoom
from proxy.lookups.settings import LookupSettings
from proxy.model.lookup import ApiCall, Reply
from proxy.policy.lookups.confinement import holds_secrets
from proxy.values.kubernetes.selector import parse_selector

_SIBLINGS: Final = 8
"""This many watches of objects give way to one of their namespace, and of namespaces to one of the cluster."""
_REFUSED_FOR: Final = 60.0
_TOO_LARGE_FOR: Final = 1800.0
_MAX_BARRED: Final = 4096
_DISPENSABLE_AFTER: Final = 30.0
_ANSWERS_WEIGHT: Final = 64 << 10
_SELECTORS: Final = {"labelSelector", "fieldSelector"}
_FINAL: Final = (400, 403, 405, 406, 422)
"""Trying again at once would give the same."""

log = structlog.get_logger()


class WatchCache:
    def __init__(
        self,
        settings: LookupSettings,
        client: ReadOnlyClient,
        memory: ApiMemory,
        drop_replies: Callable[[int, str | None], None],
        sidecar_namespace: str,
    ) -> None:
        self.answers: dict[ApiCall, tuple[Watch, Reply]] = {}
        """Only from synced watches: a change takes a watch's answers out."""
        self.watches: dict[Extent, Watch] = {}
        self._settings = settings
        self._client = client
        self._memory = memory
        self._drop_replies = drop_replies
        self._sidecar_namespace = sidecar_namespace
        self._tasks: dict[Watch, asyncio.Task[None]] = {}
        self._barred: dict[Extent, float] = {}
        self._closed = False

    def covering(self, call: ApiCall) -> Watch | None:
        """The watch with the newest data for this call, synced or not."""
        found = [watch for extent in self._extents(call) if (watch := self.watches.get(extent))]
        for watch in found:
            watch.used_at = monotonic()
        return max(found, key=lambda watch: (watch.synced, watch.current_at), default=None)

    async def answer(self, watch: Watch, call: ApiCall) -> Reply | None:
        """None if the API server has to judge the call itself."""
        if self.watches.get(watch.extent) is not watch:
            return None
        path, revision = call.path, watch.revision
        if path.name:
            reply, count = watch.get(path), 0
        elif path.namespace and not next(iter(watch.items), (path.namespace,))[0]:
            return None  # A cluster-scoped kind under a namespace.
        else:
            try:
                selector = parse_selector(text) if (text := dict(path.query).get("labelSelector")) else None
            except ValueError:
                return None
            reply = await watch.select(path.namespace, selector)
            count = len(reply.value["items"])
        if watch.synced and watch.revision == revision and call not in self.answers:
            if watch.answered_weight > _ANSWERS_WEIGHT + watch.weight // 4:
                self._forget_answers(watch)
            self.answers[call] = watch, reply
            watch.answered.append(call)
            watch.answered_weight += 600 + 8 * count + len(path.name) + sum(len(value) for _, value in path.query)
        return reply

    def start(self, call: ApiCall) -> None:
        """Starts a watch that covers the call, if it may and there is room."""
        extents = self._extents(call)
        if self._closed or not extents or any(extent in self.watches for extent in extents):
            return
        chosen = None
        for extent in extents:
            if not self._is_barred(extent) and (extent is extents[0] or len(self._within(extent)) >= _SIBLINGS):
                chosen = extent
        if chosen is None or not self._free_slot(call.tenant):
            return
        watch = self.watches[chosen] = Watch(self._client, chosen, self._memory, self._changed, self._weighed)
        task = self._tasks[watch] = asyncio.create_task(watch.run(), context=Context())  # Free of the rule's deadline.
        task.add_done_callback(lambda _: self._ended(watch, task))

    def end_idle(self) -> None:
        oldest = monotonic() - self._settings.watch_idle
        for watch in [watch for watch in self.watches.values() if watch.used_at < oldest]:
            self._end(watch)

    def evict(self, size: int) -> None:
        self._end_for_room(list(self.watches.values()), size)

    async def close(self) -> None:
        self._closed = True
        for watch in list(self.watches.values()):
            self._end(watch)
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def _extents(self, call: ApiCall) -> list[Extent]:
        """What a watch could cover to answer this call, narrowest first."""
        path, tenant = call.path, call.tenant
        query = dict(path.query)
        plain = not path.query or (not path.name and len(query) == len(path.query) and query.keys() <= _SELECTORS)
        if not (plain and path.resource and call.method == "GET") or path.subresource or holds_secrets(path):
            return []
        if self._settings.no_watch_cache or (self._sidecar_namespace and path.namespace != self._sidecar_namespace):
            return []
        if fields := query.get("fieldSelector"):
            return [Extent(tenant, path._replace(query=(("fieldSelector", fields),)))]
        paths = [path] if path.name else []
        paths.append(path._replace(name="", query=()))
        if path.namespace and not (tenant or self._sidecar_namespace):
            paths.append(path._replace(namespace="", name="", query=()))
        return [Extent(tenant, each) for each in paths]

    def _within(self, wide: Extent) -> list[Watch]:
        """The other watches whose calls this extent would cover."""
        return [
            watch
            for (tenant, path), watch in self.watches.items()
            if tenant == wide.tenant
            and path[:3] == wide.path[:3]
            and path != wide.path
            and not (path.query or wide.path.query or wide.path.name)
            and wide.path.namespace in ("", path.namespace)
        ]

    def _has_slot(self, tenant: str) -> bool:
        """All namespaces together leave half of the watches to cluster-scoped policies."""
        most = self._settings.max_watches
        if len(self.watches) >= most or not tenant:
            return len(self.watches) < most
        tenants = [extent.tenant for extent in self.watches if extent.tenant]
        return tenants.count(tenant) < self._settings.max_tenant_watches and len(tenants) < (most + 1) // 2

    def _free_slot(self, tenant: str) -> bool:
        if not self._has_slot(tenant):
            idle = [watch for watch in self._evictable(tenant) if watch.used_at < monotonic() - _DISPENSABLE_AFTER]
            if idle:
                self._end(min(idle, key=lambda watch: watch.used_at))
        return self._has_slot(tenant)

    def _evictable(self, tenant: str) -> list[Watch]:
        return [watch for watch in self.watches.values() if watch.extent.tenant == tenant]

    def _changed(self, watch: Watch) -> None:
        self._forget_answers(watch)
        if self.watches.get(watch.extent) is not watch:
            return
        error = watch.error
        if isinstance(error, ApiReplyTooLarge):
            self._end(watch, barred_for=_REFUSED_FOR if isinstance(error, NoRoom) else _TOO_LARGE_FOR)
        elif watch.missing or isinstance(error, BadReply) or (isinstance(error, ApiError) and error.status in _FINAL):
            self._end(watch, barred_for=_REFUSED_FOR)
        elif watch.synced and not watch.settled.is_set():
            for narrower in self._within(watch.extent):
                self._end(narrower)

    def _weighed(self, watch: Watch, growth: int) -> None:
        if self.watches.get(watch.extent) is not watch:
            return
        tenant, cache = watch.extent.tenant, self._memory.cache
        # A watch that only follows changes does not end because live work is using the budget.
        excess = cache.excess if growth > 0 else cache.past_bounds
        if excess(tenant) > 0:
            self._drop_replies(excess(tenant), tenant or None)
            self._end_for_room(self._evictable(tenant), excess(tenant))

    def _end_for_room(self, watches: list[Watch], size: int) -> None:
        """Ends idle watches, the oldest first, and then the heaviest ones, until their weight makes up `size`."""
        idle_before = monotonic() - _DISPENSABLE_AFTER
        for watch in (
            sorted(watches, key=lambda each: (min(each.used_at, idle_before), -each.weight)) if size > 0 else ()
        ):
            tenant = watch.extent.tenant
            if watch.used_at < idle_before:
                self._end(watch)
            else:
                setting = "max-tenant-cache-size" if tenant else "max-cache-size"
                log.warning("a watch ended for lack of room, so its lookups read live", setting=setting, tenant=tenant)
                too_large = watch.weight > self._memory.cache.limit(tenant) // 2
                self._end(watch, barred_for=_TOO_LARGE_FOR if too_large else _REFUSED_FOR)
            size -= watch.weight
            if size <= 0:
                return

    def _forget_answers(self, watch: Watch) -> None:
        for call in watch.answered:
            del self.answers[call]
        watch.answered.clear()
        watch.answered_weight = 0

    def _end(self, watch: Watch, barred_for: float = 0) -> None:
        del self.watches[watch.extent]
        self._forget_answers(watch)
        watch.revision += 1
        watch.clear()
        self._tasks[watch].cancel()
        if barred_for:
            if len(self._barred) >= _MAX_BARRED:
                del self._barred[next(iter(self._barred))]
            self._barred[_family(watch.extent)] = monotonic() + barred_for

    def _ended(self, watch: Watch, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            log.error("a watch crashed, so its lookups read live", cause=type(task.exception()).__name__)
            if self.watches.get(watch.extent) is watch:
                self._end(watch, barred_for=_REFUSED_FOR)
        del self._tasks[watch]
        watch.clear()  # It may have taken in more before its task saw that it was cancelled.

    def _is_barred(self, extent: Extent) -> bool:
        return self._barred.get(_family(extent), 0) > monotonic()


def _family(extent: Extent) -> Extent:
    """A refusal holds for other names too, or each new name in a request would cost another refused call."""
    path = extent.path
    return Extent(extent.tenant, path._replace(name="*" * bool(path.name), query=(("*", ""),) * bool(path.query)))
