"""The data of GlobalContextEntries. It is fetched when a rule first reads it, and kept by the usual caches."""

import asyncio
from collections.abc import Iterable
from math import inf
from typing import Final, NamedTuple

from proxy.lookups.charges import Charge
from proxy.lookups.protocol import LookupResolver
from proxy.lookups.single_flight import SingleFlight
from proxy.model.lookup import ApiCall, GlobalRead, LookupFailure, Reply, ServiceCall
from proxy.model.memory_budget import Account
from proxy.model.request import Request
from proxy.policy.lookups.global_entry import GlobalEntry
from proxy.policy.lookups.projection import Projection
from proxy.values.json import Json, text_at

_RETRY_DELAY: Final = 0.05
_ITEM_BYTES: Final = 300
"""What a view takes for each object of a list. It copies the top of the object and shares the rest."""


class _Views(NamedTuple):
    """The data that an entry last had, and the replies made from it."""

    data: Json
    replies: dict[str, Reply]
    """The key is a projection's name, or empty for the whole data."""


class GlobalContext:
    def __init__(self, source: LookupResolver[ApiCall | ServiceCall], account: Account) -> None:
        self._account = account
        self._source = source
        self._entries: dict[str, GlobalEntry] = {}
        self._calls: dict[GlobalRead, ApiCall | ServiceCall] = {}
        self._views: dict[str, _Views] = {}
        self._refreshes: SingleFlight[Reply] = SingleFlight(outlives_waiters=True)

    def replace(self, entries: Iterable[GlobalEntry]) -> None:
        self._entries = {entry.name: entry for entry in entries}
        self.tidy()

    def tidy(self) -> None:
        self._calls.clear()
        self._views.clear()

    async def close(self) -> None:
        await self._refreshes.close()

    def peek(self, read: GlobalRead, request: Request, live: bool) -> Reply | None:
        call = self._call_for(read)
        if isinstance(call, Reply):
            return call
        reply = self._source.peek(call, request, live)
        return reply and self._view(self._entries[read.name], read.projection, reply)

    async def load(self, read: GlobalRead, request: Request, live: bool) -> Reply:
        call = self._call_for(read)
        if isinstance(call, Reply):
            return call
        entry = self._entries[read.name]
        if isinstance(call, ServiceCall) and call.max_age and not live:
            reply = await self._refresh(entry, call, request)
        else:
            reply = await self._fetch(entry, call, request, live)
        return self._view(entry, read.projection, reply)

    def _call_for(self, read: GlobalRead) -> ApiCall | ServiceCall | Reply:
        if call := self._calls.get(read):
            return call
        entry = self._entries.get(read.name)
        if entry is None and read.may_be_absent:
            return Reply(None)
        if entry is None:
            return Reply(failure=LookupFailure.NOT_FOUND, cause="there is no such GlobalContextEntry")
        if entry.source is None:
            return Reply(failure=LookupFailure.UNAVAILABLE, cause="the GlobalContextEntry is invalid")
        if read.projection and read.projection not in entry.projections:
            return Reply(failure=LookupFailure.NOT_FOUND, cause="the GlobalContextEntry has no such projection")
        max_age = (entry.refresh or None) if read.max_age is None else read.max_age
        call = self._calls[read] = entry.source._replace(max_age=max_age)
        return call

    async def _refresh(self, entry: GlobalEntry, call: ServiceCall, request: Request) -> Reply:
        """The call outlives its waiters, so a service that is slower than the rule's deadline still gets cached."""
        joins = call in self._refreshes
        reply, _ = await self._refreshes.share(call, lambda: self._fetch(entry, call, request, False), -inf)
        return reply._replace(cached=True) if joins else reply

    async def _fetch(self, entry: GlobalEntry, call: ApiCall | ServiceCall, request: Request, live: bool) -> Reply:
        reply = await self._source.load(call, request, live)
        for attempt in range(1, 1 if live else entry.attempts):
            if reply.failure is not LookupFailure.UNAVAILABLE:
                break
            await asyncio.sleep(_RETRY_DELAY * attempt)
            reply = await self._source.load(call, request, live)
        return reply

    def _view(self, entry: GlobalEntry, projection: str, reply: Reply) -> Reply:
        if reply.failure:
            return reply
        known = self._views.get(entry.name)
        if known and known.data is reply.value and reply.cached:
            return known.replies[projection]
        data = _items(reply.value) if entry.is_resource else reply.value
        values = {name: Projection(query, data) for name, query in entry.projections.items()} | {"": data}
        lease = (
            reply.lease,
            Charge(self._account, "", _ITEM_BYTES * len(data) * len(values) if entry.is_resource else 0),
        )
        views = {name: Reply(value, reply.cached, entry.taint, lease=lease) for name, value in values.items()}
        if reply.cached and self._entries.get(entry.name) is entry:
            self._views[entry.name] = _Views(reply.value, views)
        return views[projection]


def _items(listing: Json) -> list[Json]:
    """Each with its kind, which the list of a built-in resource leaves out."""
    identity = {"apiVersion": text_at(listing, "apiVersion"), "kind": text_at(listing, "kind").removesuffix("List")}
    return [item if "kind" in item else identity | item for item in listing["items"]]
