"""Lookups as a scan needs them: without the object under judgement, and made once in a pass."""

from collections import OrderedDict
from time import monotonic
from typing import Final, NamedTuple

from proxy.lookups.single_flight import SingleFlight
from proxy.model.lookup import ApiCall, Lookup, LookupFailure, Reply
from proxy.model.request import Request
from proxy.policy.lookups.confinement import holds_secrets
from proxy.review.driver import Resolver
from proxy.review.stored import without_subject

_MOST_REPLIES: Final = 1024
"""Lists come in the order of namespaces, so what is asked again was mostly asked a moment ago."""
_FAILURE_SECONDS: Final = 5.0


class WithoutSubject:
    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver

    def peek(self, lookup: Lookup, request: Request, live: bool) -> Reply | None:
        reply = self._resolver.peek(lookup, request, live)
        return reply and without_subject(lookup, reply, request)

    async def load(self, lookup: Lookup, request: Request, live: bool) -> Reply:
        return without_subject(lookup, await self._resolver.load(lookup, request, live), request)


class _KeptReply(NamedTuple):
    reply: Reply
    expires: float


class PassLookups:
    """Keeps replies until `clear`, even those that admission would read live for each request. Never a Secret."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._kept: OrderedDict[Lookup, _KeptReply] = OrderedDict()
        self._flights: SingleFlight[Reply] = SingleFlight()

    def clear(self) -> None:
        self._kept.clear()

    def peek(self, lookup: Lookup, request: Request, live: bool) -> Reply | None:
        kept = self._kept.get(lookup)
        if kept is None or kept.expires < monotonic():
            return self._resolver.peek(lookup, request, live)
        self._kept.move_to_end(lookup)
        return kept.reply

    async def load(self, lookup: Lookup, request: Request, live: bool) -> Reply:
        if reply := self.peek(lookup, request, live):
            return reply
        reply, _ = await self._flights.share(lookup, lambda: self._load(lookup, request, live), 0)
        return reply

    async def _load(self, lookup: Lookup, request: Request, live: bool) -> Reply:
        reply = await self._resolver.load(lookup, request, live)
        if reply.failure is LookupFailure.PAST_CACHE_SIZE and self._kept:
            self.clear()  # The replies that we hold count in the memory budget.
            reply = await self._resolver.load(lookup, request, live)
        if not (type(lookup) is ApiCall and holds_secrets(lookup.path)):
            lasts = float("inf") if reply.failure in (None, LookupFailure.NOT_FOUND) else _FAILURE_SECONDS
            self._kept[lookup] = _KeptReply(reply, monotonic() + lasts)
            if len(self._kept) > _MOST_REPLIES:
                self._kept.popitem(last=False)
        return reply
