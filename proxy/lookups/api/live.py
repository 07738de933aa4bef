"""Calls to the API server for lookups."""

import asyncio
from contextlib import aclosing, suppress
from time import monotonic
from typing import Final, NamedTuple
from weakref import WeakValueDictionary

from proxy.kube.client import MAX_REPLY, KubeClient, parse_reply
from proxy.kube.errors import ApiError, BadReply, KubeError, ReplyTooLarge
from proxy.kube.pacing import drained
from proxy.kube.paths import encode_path
from proxy.lookups.api.budget import Budget, Lease
from proxy.lookups.api.compact import Compactor, identity_of, weigh, weigh_value
from proxy.lookups.flights import Flights
from proxy.model.lookup import ApiCall, ApiPath, Failure, Reply
from proxy.policy.confinement import holds_secrets
from proxy.values.data import Json, text_at

_CLUSTER_CALLS: Final = 64
_TENANT_CALLS: Final = 8
_LONGEST_QUEUE: Final = 2.0
_HELD_SHARES: Final = 4
_REUSE_FOR: Final = 60.0
_OWN_PAGING: Final = frozenset({"limit", "continue", "resourceVersion", "resourceVersionMatch"})


class _Earlier(NamedTuple):
    items: dict[tuple[str, str], tuple[Json, int]]
    """Each object and its weight, by uid and resourceVersion."""
    weight: int
    listed_at: float


_NOTHING: Final = _Earlier({}, 0, 0)


def is_list(path: ApiPath) -> bool:
    return bool(path.resource) and not path.name


def failure_of(error: KubeError) -> Reply:
    if isinstance(error, ApiError):
        known = {404: Failure.NOT_FOUND, 401: Failure.FORBIDDEN, 403: Failure.FORBIDDEN}
        is_down = error.status >= 500 or error.status in (410, 429)
        failure = known.get(error.status, Failure.UNAVAILABLE if is_down else Failure.BAD_REPLY)
    elif isinstance(error, ReplyTooLarge):
        failure = Failure.PAST_CACHE_SIZE
    else:
        failure = Failure.BAD_REPLY if isinstance(error, BadReply) else Failure.UNAVAILABLE
    return Reply(failure=failure, cause=str(error))


class LiveReads:
    def __init__(self, client: KubeClient, memory: Budget, compactor: Compactor) -> None:
        self.calls = 0
        self._client = client
        self._memory = memory
        self._held_by_tenants, self._held_by_cluster = (
            Budget(2 * memory.limit(""), _HELD_SHARES * memory.per_tenant) for _ in range(2)
        )
        self._compactor = compactor
        self._flights: Flights[Reply] = Flights()
        self._listing: dict[ApiCall, tuple[float, asyncio.Event]] = {}
        self._earlier: dict[ApiCall, _Earlier] = {}
        self._turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def read(self, call: ApiCall, not_before: float) -> Reply:
        """The reply to a call that was sent at `not_before` or later."""
        call = call._replace(max_age=None)
        if not is_list(call.path) or call.method != "GET":
            return (await self._flights.share(call, lambda: self._call(call), not_before))[0]
        # Requests that came too late for the list under way wait for its end, and then share one.
        # Otherwise a burst of 100 Pods would start 100 lists of all Pods.
        if (listing := self._listing.get(call)) and listing[0] < not_before:
            with suppress(TimeoutError):
                await asyncio.wait_for(listing[1].wait(), listing[0] + _LONGEST_QUEUE - monotonic())
        return (await self._flights.share(call, lambda: self._announced_call(call), not_before))[0]

    def tidy(self) -> None:
        for call in [call for call, earlier in self._earlier.items() if earlier.listed_at < monotonic() - _REUSE_FOR]:
            self._forget(call)

    async def _announced_call(self, call: ApiCall) -> Reply:
        listing = self._listing[call] = monotonic(), asyncio.Event()
        try:
            return await self._call(call)
        finally:
            listing[1].set()
            if self._listing.get(call) is listing:
                del self._listing[call]

    async def _call(self, call: ApiCall) -> Reply:
        tenant, path = call.tenant, call.path
        turn = self._turns.setdefault(tenant, asyncio.Semaphore(_TENANT_CALLS if tenant else _CLUSTER_CALLS))
        limit = self._memory.limit(tenant)
        paged = call.method == "GET" and is_list(path) and not any(key in _OWN_PAGING for key, _ in path.query)
        lease = self._lease_for(call)
        try:
            async with turn:
                return Reply(await (self._list if paged else self._single)(call, limit, lease), lease=lease)
        except KubeError as error:
            lease.end()  # At once, since a traceback may refer to it.
            return failure_of(error)

    def _lease_for(self, call: ApiCall) -> Lease:
        """A rule holds all its replies until it ends, and one request can name a thousand large objects.

        What a cluster policy gets by name counts against the object's namespace, whose users chose its size.
        """
        if call.tenant:
            return Lease(self._held_by_tenants, call.tenant)
        return Lease(self._held_by_cluster, call.path.namespace if call.path.name else "")

    async def _single(self, call: ApiCall, limit: int, lease: Lease) -> Json:
        self.calls += 1
        path = call.path
        data = await self._client.read(
            call.method, encode_path(path), path.query, call.body, limit=min(limit, MAX_REPLY)
        )
        if (weight := weigh(data)) > limit:
            raise ReplyTooLarge(f"the reply takes more than {limit} bytes")
        lease.grow(weight)
        value = parse_reply(data)
        if type(value) is not dict:
            raise BadReply("the reply is not an object")
        return value

    async def _list(self, call: ApiCall, limit: int, lease: Lease) -> Json:
        """Most of a long list is as it was the time before, so those objects are used again."""
        earlier = self._earlier.get(call, _NOTHING).items
        items: list[Json] = []
        seen, weight = {}, 0
        path = call.path
        pages = self._client.list_pages(encode_path(path), query=path.query, limit=min(limit, MAX_REPLY))
        async with aclosing(pages):
            async for page in pages:
                self.calls += 1
                if not items and not text_at(page, "metadata", "continue"):
                    lease.grow(weigh_value(page))
                    return page
                async for parsed in drained(page["items"]):
                    identity = identity_of(parsed)
                    kept = earlier.get(identity)
                    if kept is None:
                        kept = self._compactor.compact(parsed)
                        lease.grow(kept[1])
                    if all(identity):
                        seen[identity] = kept
                    items.append(kept[0])
                    weight += kept[1]
                    if weight > limit:
                        raise ReplyTooLarge(f"the list takes more than {limit} bytes")
        self._forget(call)
        if not holds_secrets(path) and self._memory.has_spare(call.tenant, weight):
            self._earlier[call] = _Earlier(seen, weight, monotonic())
            self._memory.charge(call.tenant, weight)
        return {**page, "items": items}

    def _forget(self, call: ApiCall) -> None:
        self._memory.charge(call.tenant, -self._earlier.pop(call, _NOTHING).weight)
