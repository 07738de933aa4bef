"""Policies' calls to services: guarded, shared while in flight, and kept for as long as the reply allows."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from time import monotonic
from typing import Final

from proxy.egress.client import CallFailed, GuardedClient, ReplyTooLarge, Response
from proxy.egress.guard import EgressGuard, EgressRefused
from proxy.egress.rules.headers import HeaderRefused, check_header
from proxy.egress.rules.origins import Trust
from proxy.egress.rules.url import UrlRefused, parse_url
from proxy.kube.retry import Retries, parse_retry_after
from proxy.lookups.charges import CacheSpace, Lease, NoRoom, lacked_anothers_room, payer_of
from proxy.lookups.services.cache_control import lifetime
from proxy.lookups.services.statuses import failure_for, value_for
from proxy.lookups.single_flight import SingleFlight
from proxy.lookups.ttl_cache import TtlCache
from proxy.model.lookup import LookupFailure, Reply, ServiceCall
from proxy.model.memory_budget import MemoryBudget, Tenure
from proxy.model.request import Request
from proxy.model.sample import Sample
from proxy.values.json_text import load_json
from proxy.values.json_weight import weigh_json

DEFAULT_CACHE_SIZE: Final = 32 * 2**20
LONGEST_CALL: Final = 30.0
"""No review waits longer. A call ends sooner when the last rule that waits for it runs out of time."""
JOIN_WINDOW: Final = 1.0
"""A call older than this takes no more waiters, so one stuck connection cannot hold every later request."""


class ServiceClient:
    def __init__(
        self, guard: EgressGuard, cache_size: int = DEFAULT_CACHE_SIZE, budget: MemoryBudget | None = None
    ) -> None:
        budget = budget or MemoryBudget()
        self._guard = guard
        self._clients = {True: GuardedClient(guard, Trust.AUTHOR), False: GuardedClient(guard, Trust.ANYONE)}
        self._cached = budget.account(
            "service_cache", Tenure.CACHE, bound=cache_size, evict=lambda size: self._cache.evict(size)
        )
        self._cache: TtlCache[Reply] = TtlCache(CacheSpace(self._cached))
        self._buffers = budget.account("reply_buffers", Tenure.LIVE)
        self._held = budget.account("live_replies", Tenure.LIVE, namespace_bound=2 * cache_size)
        """For the replies that running rules hold, by the namespace of the request that chose them."""
        self._single_flight: SingleFlight[Reply] = SingleFlight()
        self._calls: Counter[LookupFailure | None] = Counter()
        self._hits = 0

    def peek(self, call: ServiceCall, request: Request | None, live: bool) -> Reply | None:
        """A kept reply. The key is the whole call, trust included, so only a call that passed the guard finds one."""
        reply = None if live else self._cache.get(call)
        if reply is not None:
            self._hits += 1
        return reply

    async def load(self, call: ServiceCall, request: Request | None, live: bool) -> Reply:
        """Never raises. A refresh of global context has no request."""
        reply = self.peek(call, request, live)
        if reply is not None:
            return reply
        arrival = monotonic() if request is None else request.received
        if live:
            tolerance = 0.0
        elif call.max_age is None:
            tolerance = JOIN_WINDOW if call.method == "GET" else 0.0
        else:
            tolerance = min(call.max_age, JOIN_WINDOW)
        # A POST may do more than read, so each request sends its own unless the policy gave the entry an age.
        key = call if call.method == "GET" or call.max_age else (call, request)
        payer = payer_of(request)
        reply, began = await self._single_flight.share(key, lambda: self._call(call, payer), arrival - tolerance)
        if lacked_anothers_room(reply, payer):
            reply, began = await self._single_flight.share(
                (key, payer), lambda: self._call(call, payer), arrival - tolerance
            )
        return reply._replace(cached=True) if began < arrival else reply

    def samples(self) -> Iterable[Sample]:
        for failure, count in self._calls.items():
            result = {"result": failure.name.lower() if failure else "ok"}
            yield Sample("service_calls", "counter", "Calls that policies made to services.", count, result)
        yield Sample("service_cache_hits", "counter", "Service lookups answered from memory.", self._hits)
        yield Sample(
            "service_calls_shared", "counter", "Service lookups that joined a call.", self._single_flight.joined
        )
        yield Sample("service_cache_bytes", "gauge", "Size of the kept service replies.", self._cached.used)
        yield from self._guard.samples()

    def tidy(self) -> None:
        self._cache.drop_expired()

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()
        self._cache.clear()

    async def _call(self, call: ServiceCall, payer: str) -> Reply:
        began, lease = monotonic(), Lease(self._held, self._buffers, payer)
        try:
            response = await self._send(call, lease)
            reply = _decode(call, response, lease)
        except NoRoom as error:
            reply = Reply(failure=LookupFailure.PAST_CACHE_SIZE, cause=str(error), lease=lease)
        except asyncio.CancelledError:
            lease.end()
            raise
        except (EgressRefused, UrlRefused, HeaderRefused) as error:
            reply = Reply(failure=LookupFailure.REFUSED, cause=str(error))
        except ReplyTooLarge as error:
            reply = Reply(failure=LookupFailure.TOO_LARGE, cause=str(error))
        except CallFailed as error:
            reply = Reply(failure=LookupFailure.UNAVAILABLE, cause=str(error))
        else:
            lease.buffer(0)
            if reply.failure is not LookupFailure.UNAVAILABLE:
                seconds = 0 if reply.failure or response.status >= 400 else _seconds_to_keep(call, response)
                kept = reply._replace(cached=True)
                self._cache.put(call, kept, lease, key_size=_size_of(call), began=began, seconds=seconds)
        if reply.failure:
            lease.end()
        self._calls[reply.failure] += 1
        return reply

    async def _send(self, call: ServiceCall, lease: Lease) -> Response:
        retries = Retries(LONGEST_CALL)
        while True:
            response = await self._send_once(call, lease, retries.time_left)
            if response.status not in (429, 503):
                return response
            if not await retries.wait(parse_retry_after(response.headers.get("retry-after", ""))):
                return response

    async def _send_once(self, call: ServiceCall, lease: Lease, timeout: float) -> Response:
        return await self._clients[call.literal_origin].request(
            call.method,
            parse_url(call.url),
            headers=[check_header(name, value) for name, value in call.headers],
            body=call.body,
            ca_bundle=call.ca_bundle,
            max_size=self._guard.settings.max_reply_size,
            timeout=timeout,
            meter=lease.buffer,
            repeatable=call.method == "GET",
            reads_errors=call.any_status,
        )


def _decode(call: ServiceCall, response: Response, lease: Lease) -> Reply:
    if failure := failure_for(response.status, any_status=call.any_status):
        return failure
    lease.buffer(len(response.body))
    lease.keep(weigh_json(response.body))
    try:
        body = load_json(response.body)
    except ValueError:
        if not call.any_status:
            return Reply(failure=LookupFailure.BAD_REPLY, cause="the reply is not JSON")
        body = None
    return Reply(value_for(call, response.status, body), lease=lease)


def _size_of(call: ServiceCall) -> int:
    return len(call.url) + len(call.body or b"") + len(call.ca_bundle) + sum(len(a + b) for a, b in call.headers)


def _seconds_to_keep(call: ServiceCall, response: Response) -> float:
    if call.max_age is not None:
        return call.max_age
    return lifetime(response.headers) if call.method == "GET" else 0
