"""Open connections, all from the guard. One is used again only for the same origin and TLS context."""

import asyncio
import ssl
from collections import Counter
from time import monotonic
from typing import Final, NamedTuple

from proxy.egress.connection import ServiceConnection
from proxy.egress.guard import EgressGuard
from proxy.egress.rules.origins import Trust
from proxy.egress.rules.url import Origin

MAX_CALLS: Final = 512
MAX_CALLS_PER_ORIGIN: Final = 128
"""Below the total, so that one dead service leaves room for the others."""
KEEP_ALIVE: Final = 15.0


class Peer(NamedTuple):
    origin: Origin
    tls: ssl.SSLContext | None
    server_name: str = ""
    """What the certificate must be for, if not the origin's host."""


class CallLimiter:
    """Bounds the calls that are under way. The rest wait their turn."""

    def __init__(self) -> None:
        self._all = asyncio.Semaphore(MAX_CALLS)
        self._by_origin: dict[Origin, asyncio.Semaphore] = {}
        self._callers: Counter[Origin] = Counter()

    def enter(self, origin: Origin) -> tuple[asyncio.Semaphore, asyncio.Semaphore]:
        """What a call must hold, in this order. It calls `leave` however it ends."""
        if origin not in self._by_origin:
            self._by_origin[origin] = asyncio.Semaphore(MAX_CALLS_PER_ORIGIN)
        self._callers[origin] += 1
        return self._by_origin[origin], self._all

    def leave(self, origin: Origin) -> None:
        self._callers[origin] -= 1
        if not self._callers[origin]:
            del self._by_origin[origin]
            self._callers.pop(origin)


class ConnectionPool:
    def __init__(self, guard: EgressGuard, trust: Trust) -> None:
        self._guard = guard
        self._trust = trust
        self._idle: dict[Peer, list[tuple[float, ServiceConnection]]] = {}
        self._idle_count = 0
        self._sweeper: asyncio.TimerHandle | None = None

    def take(self, peer: Peer) -> ServiceConnection | None:
        """The connection that was used last, of those that are still good."""
        idle = self._idle.get(peer)
        while idle:
            _, connection = idle.pop()
            self._idle_count -= 1
            if connection.is_clean():
                return connection
            connection.abort()
        return None

    async def open(self, peer: Peer) -> ServiceConnection:
        """Raises EgressRefused or OSError."""
        socket = await self._guard.connect(peer.origin, self._trust)
        loop = asyncio.get_running_loop()
        name = (peer.server_name or peer.origin.host).removesuffix(".") if peer.tls else None
        try:
            _, connection = await loop.create_connection(
                lambda: ServiceConnection(loop), sock=socket, ssl=peer.tls, server_hostname=name
            )
        except BaseException:
            socket.close()
            raise
        return connection

    def give_back(self, peer: Peer, connection: ServiceConnection) -> None:
        if self._idle_count >= MAX_CALLS or not connection.is_clean():
            connection.abort()
            return
        connection.rest()
        self._idle.setdefault(peer, []).append((monotonic(), connection))
        self._idle_count += 1
        if self._sweeper is None:
            self._sweeper = asyncio.get_running_loop().call_later(KEEP_ALIVE, self._sweep, KEEP_ALIVE)

    def close(self) -> None:
        if self._sweeper is not None:
            self._sweeper.cancel()
        self._sweep(-1)

    def _sweep(self, longest_rest: float) -> None:
        limit = monotonic() - longest_rest
        for peer, idle in list(self._idle.items()):
            while idle and idle[0][0] < limit:
                idle.pop(0)[1].abort()
                self._idle_count -= 1
            if not idle:
                del self._idle[peer]
        loop = asyncio.get_running_loop()
        self._sweeper = loop.call_later(KEEP_ALIVE / 3, self._sweep, KEEP_ALIVE) if self._idle else None
