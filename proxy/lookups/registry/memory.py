"""What was read from registries: shared while it is fetched, kept for as long as it may be, and counted."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable
from math import inf
from time import monotonic
from typing import Final, NamedTuple, TypeVar

from proxy.egress.client import CallTimedOut
from proxy.lookups.charges import CacheSpace, Lease, NoRoom
from proxy.lookups.single_flight import SingleFlight
from proxy.lookups.ttl_cache import TtlCache
from proxy.model.lookup import Reply
from proxy.model.memory_budget import MemoryBudget, Tenure
from proxy.model.taint import FROM_SERVICE

T = TypeVar("T")

LONGEST_FETCH: Final = 30.0
"""A fetch outlives its review, so that the next try finds a slow registry's answer waiting."""
ABSENCE: Final = 10.0
_JOIN_WINDOW: Final = 10.0
"""An older fetch takes no more waiters, so one stuck connection cannot hold every later review."""
_UNTIL_EVICTED: Final = 24 * 3600.0
_MOST_FETCHES: Final = 1024
"""Under way for one namespace."""
_KEY_SIZE: Final = 1024


class Fetched(NamedTuple):
    reply: Reply
    """As a later review gets it. It is marked as cached if it can change."""
    began: float
    expires: float
    error: Exception | None = None


class Fetch:
    """One piece of work. Its result is as old, as short-lived and as private as anything that went into it."""

    def __init__(self, lease: Lease, tenant: str, not_before: float) -> None:
        self.lease = lease
        self.tenant = tenant
        self.not_before = not_before
        """What can change must have been read since then."""
        self.began = monotonic()
        self.expires = inf
        self.taint = 0
        self.parts: list[Fetched] = []
        """They stay counted for as long as the work holds them."""

    def keep_for(self, seconds: float) -> None:
        self.expires = min(self.expires, self.began + seconds)

    def mark_private(self) -> None:
        self.taint = FROM_SERVICE

    def use(self, part: Fetched) -> None:
        self.parts.append(part)
        self.taint |= part.reply.taint
        if part.reply.cached:
            self.began, self.expires = min(self.began, part.began), min(self.expires, part.expires)


class RegistryMemory:
    def __init__(self, budget: MemoryBudget, cache_size: int) -> None:
        self.cached = budget.account(
            "registry_cache",
            Tenure.CACHE,
            bound=cache_size,
            namespace_bound=cache_size // 8,
            evict=lambda size: self.cache.evict(size),
        )
        self.cache: TtlCache[Fetched] = TtlCache(CacheSpace(self.cached))
        self._buffers = budget.account("reply_buffers", Tenure.LIVE)
        self._held = budget.account("live_replies", Tenure.LIVE, namespace_bound=2 * cache_size)
        self._flights: SingleFlight[Fetched] = SingleFlight(outlives_waiters=True)
        self._running: Counter[str] = Counter()

    def begin(self, payer: str, tenant: str, not_before: float = -inf) -> Fetch:
        return Fetch(Lease(self._held, self._buffers, payer), tenant, not_before)

    async def obtain(
        self, key: Hashable, asker: Fetch, make: Callable[[Fetch], Awaitable[T]], *, by_digest: bool = False
    ) -> T:
        """What is kept under the key, or else what `make` gives or raises."""
        found = await self.remembered(key, asker, make, by_digest=by_digest)
        asker.use(found)
        value: T = found.reply.value
        return value

    async def remembered(
        self, key: Hashable, asker: Fetch, make: Callable[[Fetch], Awaitable[object]], *, by_digest: bool = False
    ) -> Fetched:
        found, payer = self.cache.get(key, asker.tenant), asker.lease.namespace
        if found is None or (found.reply.cached and found.began < asker.not_before):
            if self._running[payer] >= _MOST_FETCHES:
                raise NoRoom
            since = max(monotonic() - _JOIN_WINDOW, -inf if by_digest else asker.not_before)
            found, _ = await self._flights.share(key, lambda: self._make(key, asker, make), since)
            # A shared fetch may have run out of another namespace's room, or have used a part that is too old for us.
            if isinstance(found.error, NoRoom) or (found.reply.cached and found.began < asker.not_before):
                found, _ = await self._flights.share((key, payer), lambda: self._make(key, asker, make), monotonic())
        if found.error is not None:
            raise found.error.with_traceback(None)
        return found

    def put(self, key: Hashable, value: object, fetch: Fetch) -> Fetched:
        reply = Reply(value, fetch.expires < inf, fetch.taint, lease=fetch.lease)
        found = Fetched(reply, fetch.began, fetch.expires)
        seconds = min(fetch.expires - fetch.began, _UNTIL_EVICTED)
        self.cache.put(
            key, found, fetch.lease, key_size=_KEY_SIZE, began=fetch.began, seconds=seconds, tenant=fetch.tenant
        )
        return found

    async def close(self) -> None:
        await self._flights.close()
        self.cache.clear()

    async def _make(self, key: Hashable, asker: Fetch, make: Callable[[Fetch], Awaitable[object]]) -> Fetched:
        """An error is returned, since the last waiter may have left."""
        payer = asker.lease.namespace
        fetch = self.begin(payer, asker.tenant, asker.not_before)
        self._running[payer] += 1
        try:
            async with asyncio.timeout(LONGEST_FETCH):
                value = await make(fetch)
        except Exception as error:
            fetch.lease.end()
            late = CallTimedOut(f"the registry took more than {LONGEST_FETCH:g}s")
            return Fetched(Reply(), fetch.began, 0, late if isinstance(error, TimeoutError) else error)
        finally:
            fetch.parts.clear()
            self._running[payer] -= 1
            if not self._running[payer]:
                del self._running[payer]
        fetch.lease.buffer(0)
        return self.put(key, value, fetch)
