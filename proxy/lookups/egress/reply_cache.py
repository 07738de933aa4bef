"""Service replies that may be used again: aiocache's timed entries, with a bound on their size."""

from collections import OrderedDict
from collections.abc import Mapping
from time import monotonic
from typing import Final, NamedTuple

from aiocache import SimpleMemoryCache

from proxy.model.lookup import Reply, ServiceCall

LONGEST_LIFETIME: Final = 86400.0


def lifetime(headers: Mapping[str, str]) -> float:
    """The seconds for which a reply's own headers let it be kept. Of two ages the lower counts."""
    directives = [item.strip().partition("=") for item in headers.get("cache-control", "").lower().split(",")]
    if "*" in headers.get("vary", "") or any(name in ("no-store", "no-cache") for name, _, _ in directives):
        return 0
    ages = [_seconds(value.strip('"'), 0) for name, _, value in directives if name in ("max-age", "s-maxage")]
    return min(min(ages, default=0) - _seconds(headers.get("age", "0"), float("inf")), LONGEST_LIFETIME)


def _seconds(text: str, otherwise: float) -> float:
    return float(text[:18]) if text.isascii() and text.isdigit() else otherwise


def footprint(call: ServiceCall, body: bytes) -> int:
    """A generous guess at an entry's memory. Parsed JSON costs by the value far more than by the byte."""
    key = len(call.url) + len(call.body or b"") + len(call.ca_bundle) + sum(len(a + b) for a, b in call.headers)
    values = 200 * body.count(b"{") + 80 * body.count(b"[") + 60 * (body.count(b",") + body.count(b":"))
    return 1024 + key + len(body) + values


class _Entry(NamedTuple):
    reply: Reply
    began: float
    expires: float


class _Store(SimpleMemoryCache):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(timeout=None, key_builder=lambda key, namespace: key)

    def peek(self, call: ServiceCall) -> _Entry | None:
        """`get` for a running rule, which cannot await."""
        entry: _Entry | None = self._cache.get(call)
        return entry


class ReplyCache:
    """When it is full, the entries that were used longest ago go first."""

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        self._store = _Store()
        self._sizes: OrderedDict[ServiceCall, int] = OrderedDict()
        self.size = 0

    def get(self, call: ServiceCall) -> Reply | None:
        entry = self._store.peek(call)
        if entry is None or entry.expires <= monotonic():  # On a busy loop, aiocache's timer fires late.
            return None
        self._sizes.move_to_end(call)
        return entry.reply

    async def put(self, call: ServiceCall, reply: Reply, size: int, began: float, seconds: float) -> None:
        """Replaces what an earlier call gave, even when this reply may not be kept. Its age counts from `began`."""
        present = self._store.peek(call)
        if present is not None and present.began > began:
            return
        await self._drop(call)
        remaining = began + seconds - monotonic()
        if remaining <= 0 or size > self._max_size:
            return
        oldest = self._oldest()
        while oldest is not None and (self.size + size > self._max_size or not self._store.peek(oldest)):
            await self._drop(oldest)
            oldest = self._oldest()
        self._sizes[call] = size
        self.size += size
        await self._store.set(call, _Entry(reply._replace(cached=True), began, began + seconds), ttl=remaining)

    async def close(self) -> None:
        for call in list(self._sizes):  # aiocache's clear() would leave its timers running.
            await self._drop(call)

    def _oldest(self) -> ServiceCall | None:
        return next(iter(self._sizes), None)

    async def _drop(self, call: ServiceCall) -> None:
        if call in self._sizes:
            self.size -= self._sizes.pop(call)
            await self._store.delete(call)
