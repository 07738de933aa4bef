"""The freshness rules: when memory may answer a read of the API server, and when only a live call will do."""

import asyncio
from collections.abc import Iterable
from time import monotonic
from typing import Final

from proxy.kube.read_only_client import ReadOnlyClient
from proxy.lookups.api.live import LiveReads, is_list
from proxy.lookups.api.memory import ApiMemory, size_of_call
from proxy.lookups.api.watch import Watch
from proxy.lookups.api.watch_cache import WatchCache
from proxy.lookups.charges import Charge, payer_of
from proxy.lookups.settings import LookupSettings
from proxy.lookups.ttl_cache import TtlCache
from proxy.model.lookup import ApiCall, LookupFailure, Reply
from proxy.model.memory_budget import MemoryBudget
from proxy.model.request import Request
from proxy.model.sample import Sample
from proxy.policy.lookups.confinement import holds_secrets

_PATIENCE: Final = 1.0
"""How long a silent API server is waited for when stale data could answer."""
_PASSING_FAILURES: Final = (LookupFailure.UNAVAILABLE, LookupFailure.PAST_CACHE_SIZE)
_SOURCES: Final = ("memory", "live", "stale")


def must_be_live(call: ApiCall, request: Request) -> bool:
    """A rule that reads what is being admitted counts or compares, and the write before this one must be in it."""
    if call.max_age is not None:
        return not call.max_age
    path = call.path
    return path.resource == request.resource and path.group == request.group


class ApiReads:
    def __init__(
        self, settings: LookupSettings, client: ReadOnlyClient, sidecar_namespace: str, budget: MemoryBudget
    ) -> None:
        memory = ApiMemory(settings, budget, self._evict)
        self._settings = settings
        self._account = memory.cache.account
        self._live = LiveReads(client, memory)
        self._cache = WatchCache(settings, client, memory, self._drop_replies, sidecar_namespace)
        self._answers = self._cache.answers
        self._kept: TtlCache[Reply] = TtlCache(memory.cache)
        self._from_memory = self._from_live = self._from_stale = 0

    def peek(self, call: ApiCall, request: Request, live: bool) -> Reply | None:
        if live or must_be_live(call, request):
            return None
        if answer := self._answers.get(call):
            answer[0].used_at = request.received
            self._from_memory += 1
            return answer[1]
        if call.max_age and (reply := self._kept.get(call, call.tenant)):
            self._from_memory += 1
            return reply
        return None

    async def load(self, call: ApiCall, request: Request, live: bool) -> Reply:
        if live or must_be_live(call, request):
            return await self._read_live(call, request)
        watch = self._cache.covering(call)
        if watch is None:
            return await self._read_and_watch(call, request)
        if watch.synced and (reply := await self._cache.answer(watch, call)):
            self._from_memory += 1
            return reply
        return await self._read_or_fall_back(call, request, watch)

    def tidy(self) -> None:
        self._cache.end_idle()
        self._live.tidy()
        self._kept.drop_expired()

    async def close(self) -> None:
        await self._cache.close()
        await self._live.close()
        self._kept.clear()

    def samples(self) -> Iterable[Sample]:
        for source, count in zip(_SOURCES, (self._from_memory, self._from_live, self._from_stale), strict=True):
            yield Sample("api_lookups", "counter", "API lookups, by what answered.", count, {"source": source})
        yield Sample("api_lookup_calls", "counter", "API calls that live lookups made.", self._live.calls)
        yield Sample("lookup_cache_bytes", "gauge", "Size of cached API data.", self._account.used)
        synced = sum(watch.synced for watch in self._cache.watches.values())
        for state, count in (("synced", synced), ("unsynced", len(self._cache.watches) - synced)):
            yield Sample("lookup_watches", "gauge", "Watches that feed lookups.", count, {"state": state})

    async def _read_live(self, call: ApiCall, request: Request) -> Reply:
        self._from_live += 1
        reply = await self._live.read(call, request.received, payer_of(request))
        if call.max_age and reply.failure not in _PASSING_FAILURES and not holds_secrets(call.path):
            self._kept.put(
                call,
                reply._replace(cached=True),
                reply.lease if isinstance(reply.lease, Charge) else Charge(self._account, call.tenant),
                key_size=size_of_call(call),
                began=request.received,
                seconds=call.max_age,
                tenant=call.tenant,
            )
        return reply

    def _drop_replies(self, size: int, tenant: str | None) -> None:
        """They go before any watch does, which costs more to make again."""
        goal = self._account.used - size
        for cache in (self._live.recent_lists, self._kept):
            cache.evict(self._account.used - goal, tenant)

    def _evict(self, size: int) -> None:
        goal = self._account.used - size
        self._drop_replies(size, None)
        self._cache.evict(self._account.used - goal)

    async def _read_and_watch(self, call: ApiCall, request: Request) -> Reply:
        try:
            reply = await self._read_live(call, request)
        except asyncio.CancelledError:
            self._cache.start(call)  # Too slow for this rule's deadline, so all the more worth keeping.
            raise
        if reply.failure is None or (reply.failure is LookupFailure.NOT_FOUND and not is_list(call.path)):
            self._cache.start(call)
        return reply

    async def _read_or_fall_back(self, call: ApiCall, request: Request, watch: Watch) -> Reply:
        allowed = self._settings.max_stale if call.max_age is None else call.max_age
        if watch.error is None or monotonic() - watch.current_at > allowed:
            return await self._read_live(call, request)
        try:
            async with asyncio.timeout(None if watch.expired else _PATIENCE):
                reply = await self._read_live(call, request)
        except TimeoutError:
            reply = Reply(failure=LookupFailure.UNAVAILABLE, cause="the API server does not answer")
        if reply.failure is LookupFailure.UNAVAILABLE and (stale := await self._cache.answer(watch, call)):
            self._from_stale += 1
            return stale
        return reply
