"""Calls to the API server for lookups."""

import asyncio
from contextlib import aclosing, suppress
from time import monotonic
from typing import Final
from weakref import WeakValueDictionary

from proxy.kube.client import MAX_REPLY, parse_reply
from proxy.kube.errors import ApiError, ApiReplyTooLarge, BadReply, KubeError
from proxy.kube.paths import encode_path
from proxy.kube.read_only_client import ReadOnlyClient
from proxy.kube.retry import CallDeadline, call_deadline
from proxy.lookups.api.backoff import ListBackoff
from proxy.lookups.api.interning import Compacted
from proxy.lookups.api.memory import ApiMemory, size_of_call
from proxy.lookups.api.objects import Collection
from proxy.lookups.charges import Charge, Lease, NoRoom, lacked_anothers_room
from proxy.lookups.single_flight import SingleFlight
from proxy.lookups.ttl_cache import TtlCache
from proxy.model.lookup import ApiCall, ApiPath, LookupFailure, Reply
from proxy.policy.lookups.confinement import holds_secrets
from proxy.values.json import Json, text_at
from proxy.values.json_weight import weigh_json, weigh_value

_CLUSTER_CALLS: Final = 64
_TENANT_CALLS: Final = 8
_LONGEST_QUEUE: Final = 2.0
_REUSE_FOR: Final = 60.0
_OWN_PAGING: Final = frozenset({"limit", "continue", "resourceVersion", "resourceVersionMatch"})
_MANY_PAGES: Final = 16
_OVERSIZED_OBJECT: Final = 64 << 10
_OVERSIZED_LIST: Final = 16 << 20
"""The weight of oversized objects from which they are taken to be why a list is late."""


def is_list(path: ApiPath) -> bool:
    return bool(path.resource) and not path.name


def failure_of(error: KubeError) -> Reply:
    if isinstance(error, ApiError):
        known = {404: LookupFailure.NOT_FOUND, 401: LookupFailure.FORBIDDEN, 403: LookupFailure.FORBIDDEN}
        is_down = error.status >= 500 or error.status in (410, 429)
        failure = known.get(error.status, LookupFailure.UNAVAILABLE if is_down else LookupFailure.BAD_REPLY)
    elif isinstance(error, ApiReplyTooLarge):
        failure = LookupFailure.PAST_CACHE_SIZE
    else:
        failure = LookupFailure.BAD_REPLY if isinstance(error, BadReply) else LookupFailure.UNAVAILABLE
    return Reply(failure=failure, cause=str(error))


class LiveReads:
    def __init__(self, client: ReadOnlyClient, memory: ApiMemory) -> None:
        self.calls = 0
        self.recent_lists: TtlCache[Charge] = TtlCache(memory.cache)
        """They keep their objects in the store, since most of a long list is as it was the time before."""
        self._client = client
        self._memory = memory
        self._single_flight: SingleFlight[Reply] = SingleFlight()
        self._listing: dict[ApiCall, tuple[float, asyncio.Event]] = {}
        self._backoff = ListBackoff()
        self._oversized_at: dict[ApiCall, float] = {}
        self._turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def read(self, call: ApiCall, not_before: float, payer: str) -> Reply:
        """The reply to a call that was sent at `not_before` or later. It uses the memory of the namespace `payer`."""
        call, payer = call._replace(max_age=None), call.tenant or payer
        try:
            # Requests that came too late for the list under way wait for its end, and then share one.
            # Otherwise a burst of 100 Pods would start 100 lists of all Pods.
            if (listing := self._listing.get(call)) and listing[0] < not_before:
                with suppress(TimeoutError):
                    await asyncio.wait_for(listing[1].wait(), listing[0] + _LONGEST_QUEUE - monotonic())
            reply, _ = await self._single_flight.share(call, lambda: self._call(call, payer), not_before)
            if lacked_anothers_room(reply, payer):
                reply, _ = await self._single_flight.share((call, payer), lambda: self._call(call, payer), not_before)
        except asyncio.CancelledError:
            if self._oversized_at.get(call, 0) >= not_before:
                call_deadline.get(CallDeadline()).spent_on_oversized_objects = True
            raise
        return reply

    def tidy(self) -> None:
        self.recent_lists.drop_expired()
        self._oversized_at = {call: at for call, at in self._oversized_at.items() if at > monotonic() - _REUSE_FOR}

    async def close(self) -> None:
        await self._single_flight.close()
        self.recent_lists.clear()

    async def _call(self, call: ApiCall, payer: str) -> Reply:
        if not is_list(call.path) or call.method != "GET":
            return await self._fetch(call, payer, paged=False)
        if failure := self._backoff.failure(call) or self._backoff.failure((call, payer)):
            return failure
        listing = self._listing[call] = monotonic(), asyncio.Event()
        try:
            return await self._fetch(call, payer, paged=not any(key in _OWN_PAGING for key, _ in call.path.query))
        finally:
            listing[1].set()
            if self._listing.get(call) is listing:
                del self._listing[call]

    async def _fetch(self, call: ApiCall, payer: str, paged: bool) -> Reply:
        tenant = call.tenant
        turn = self._turns.setdefault(tenant, asyncio.Semaphore(_TENANT_CALLS if tenant else _CLUSTER_CALLS))
        lease = Lease(self._memory.live_account(call), self._memory.buffers, payer)
        try:
            async with turn:
                value = await (self._list if paged else self._single)(call, self._memory.largest_reply(tenant), lease)
        except BaseException as error:
            pages_were_read = bool(lease.parts)
            lease.end()
            if not isinstance(error, KubeError):
                raise
            reply = failure_of(error)
            if isinstance(error, NoRoom):
                reply = reply._replace(lease=lease)
                if pages_were_read:
                    self._backoff.failed((call, payer), reply)
            elif isinstance(error, ApiReplyTooLarge) and is_list(call.path):
                self._backoff.failed(call, reply)
            return reply
        self._backoff.succeeded(call)
        self._backoff.succeeded((call, payer))
        lease.buffer(0)
        return Reply(value, lease=lease)

    async def _single(self, call: ApiCall, limit: int, lease: Lease) -> Json:
        self.calls += 1
        data = await self._client.read(call, limit=min(limit, MAX_REPLY), meter=lease.buffer)
        if (weight := weigh_json(data)) > limit:
            raise ApiReplyTooLarge(f"the reply takes more than {limit} bytes")
        lease.buffer(len(data))
        lease.keep(weight)
        value = parse_reply(data)
        if type(value) is not dict:
            raise BadReply("the reply is not an object")
        return value

    async def _list(self, call: ApiCall, limit: int, lease: Lease) -> Json:
        path, tenant, cache = call.path, call.tenant, self._memory.cache
        account, cacheable = self._memory.live_account(call), not holds_secrets(path)
        collection = Collection(self._memory.objects, tenant, path, account, lease.namespace)
        objects: list[Compacted] = []
        lease.parts = objects
        weight = oversized = count = 0
        ahead = Lease(account, self._memory.buffers, lease.namespace)
        pages = self._client.list_pages(
            encode_path(path),
            query=path.query,
            limit=min(limit, MAX_REPLY),
            meter=lease.buffer,
            read_ahead=ahead.buffer,
        )
        try:
            async with aclosing(pages):
                async for page in pages:
                    self.calls += 1
                    if not objects and not text_at(page, "metadata", "continue"):
                        lease.buffer(0)
                        lease.keep(weigh_value(page))
                        return page
                    async for kept in collection.add_page(page["items"], lease):
                        objects.append(kept)
                        weight += kept.size
                        oversized += kept.size if kept.size > _OVERSIZED_OBJECT else 0
                        if weight > limit:
                            raise ApiReplyTooLarge(f"the list takes more than {limit} bytes")
                        if not kept.is_in(cache.account):
                            # Once one object has stayed out, the later ones would each count it among their parts.
                            if cacheable and cache.takes(tenant, kept.size_outside(cache.account)):
                                kept.move_to(cache.account, tenant)
                            else:
                                cacheable = False
                                lease.keep_part(kept.size)
                    if oversized > _OVERSIZED_LIST:
                        self._oversized_at[call] = monotonic()
                    if (count := count + 1) == _MANY_PAGES:
                        # If each attempt ended with its rule's deadline, none would leave its objects to the next,
                        # or find out that the list cannot fit.
                        self._single_flight.let_finish(call)
            lease.keep(16 * len(objects))
        except BaseException:
            lease.parts = objects[:1]
            objects.clear()  # At once, since a traceback may refer to them.
            raise
        finally:
            ahead.end()
            collection.compactor.trim(0)
        if cacheable:
            pin = Charge(cache.account, tenant, 8 * len(objects), objects)
            self.recent_lists.put(
                call, pin, pin, key_size=size_of_call(call), began=monotonic(), seconds=_REUSE_FOR, tenant=tenant
            )
        return {**page, "items": [kept.value for kept in objects]}
