"""The aiohttp connector whose every socket comes from the guard.

aiohttp has no hook that dials, so two of its hooks share the work. The resolver has the guard connect, and the socket
factory hands that connection over and makes no other. aiohttp asks no resolver about an IP literal, so it is never told
the real host: `stand_in_url` gives it a name for each one.
"""

import asyncio
import socket
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Final, cast

from aiohttp import AddrInfoType, ServerDisconnectedError, StreamReader, TCPConnector
from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.connector import Connection
from yarl import URL

from proxy.egress import limits
from proxy.egress.guard import EgressGuard, EgressRefused
from proxy.egress.rules.origins import Trust
from proxy.egress.rules.url import Origin, Url


@dataclass(slots=True)
class OutgoingCall:
    """What the client and the connector know of one call. aiohttp passes its hooks nothing of the caller's."""

    origin: Origin
    repeatable: bool
    deadline: asyncio.Timeout | None
    dialled: bool = False
    """Whether a new connection was asked for, and not a kept one."""
    unclaimed: socket.socket | None = None
    """The guard's connection, until aiohttp takes it."""
    watcher: "_ConnectionWatcher | None" = None
    body: StreamReader | None = None
    unreadable: bool = False
    """Whether aiohttp hung up on what it received, which it also does at the end of a reply that says `close`."""

    @property
    def may_repeat(self) -> bool:
        return self.repeatable and not self.dialled

    @property
    def answered(self) -> bool:
        return self.body is not None and self.body.is_eof()

    @property
    def malformed(self) -> bool:
        return self.unreadable and self.body is not None and not self.body.is_eof()


current_call: Final[ContextVar[OutgoingCall]] = ContextVar("current_call")


@lru_cache(maxsize=16)
def stand_in_url(url: Url) -> URL:
    """Each host has a name of its own, by which aiohttp pools connections, and which no DNS server answers."""
    origin = url.origin
    authority = f"{origin.host.encode().hex()}.invalid:{origin.port}"
    # With the query inside an encoded path, the target is sent byte for byte, a bare "?" included.
    return URL.build(scheme=origin.scheme, authority=authority, path=url.target, encoded=True)


class GuardedConnector(TCPConnector):
    """It serves the call in `current_call`, which must end with `finish`."""

    def __init__(self, guard: EgressGuard, trust: Trust) -> None:
        super().__init__(
            resolver=_GuardResolver(guard, trust),
            use_dns_cache=False,
            socket_factory=_hand_over,
            happy_eyeballs_delay=None,
            limit=0,
            keepalive_timeout=limits.KEEP_ALIVE,
        )
        self._watchers: set[_ConnectionWatcher] = set()

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        call = current_call.get()
        is_repeat = call.watcher is not None
        if is_repeat and not call.may_repeat:
            raise ServerDisconnectedError  # aiohttp would send a GET again even when a new connection drops it.
        connection = await super().connect(*args, **kwargs)
        while is_repeat and not call.dialled:  # The other kept connections may be as dead as the first.
            connection.close()
            connection = await super().connect(*args, **kwargs)
        transport = connection.transport
        if transport is None or transport.is_closing():
            connection.close()
            raise ServerDisconnectedError
        watcher = transport.get_protocol()
        if not isinstance(watcher, _ConnectionWatcher):
            watcher = _ConnectionWatcher(transport, self._watchers)
        watcher.call, call.watcher, call.unreadable = call, watcher, False
        return connection

    def finish(self, call: OutgoingCall, *, keep: bool) -> None:
        """Drops the call's connection unless it is fit for another. aiohttp sets no bound on those that it keeps."""
        if call.unclaimed is not None:
            call.unclaimed.close()
        watcher = call.watcher
        if watcher is not None and watcher.call is call:
            watcher.call = None
            if not (keep and call.answered and watcher.is_clean() and len(self._watchers) <= limits.MAX_CALLS):
                watcher.transport.abort()
        # A transport keeps the context that it was made in, and through the deadline's task that would keep the reply.
        call.deadline = call.body = call.watcher = None


class _GuardResolver(AbstractResolver):
    def __init__(self, guard: EgressGuard, trust: Trust) -> None:
        self._guard = guard
        self._trust = trust

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        call = current_call.get()
        call.dialled = True
        call.unclaimed = connected = await self._guard.connect(call.origin, self._trust)
        address, port, *_ = connected.getpeername()
        return [ResolveResult(hostname=host, host=address, port=port, family=connected.family, proto=0, flags=0)]

    async def close(self) -> None:
        pass


class _ConnectedSocket(socket.socket):
    def connect(self, address: object) -> None:
        """The guard has connected it already."""


def _hand_over(_: AddrInfoType) -> socket.socket:
    call = current_call.get()
    connected, call.unclaimed = call.unclaimed, None
    if connected is None:
        raise EgressRefused("the guard did not open this connection")
    return _ConnectedSocket(fileno=connected.detach())


class _ConnectionWatcher(asyncio.Protocol):
    """Stands between a transport and aiohttp's protocol, for two cases that aiohttp lets pass."""

    def __init__(self, transport: asyncio.Transport, watchers: set["_ConnectionWatcher"]) -> None:
        self.transport = transport
        self.peer: str = (transport.get_extra_info("peername") or ("",))[0]
        self.call: OutgoingCall | None = None
        self._protocol = cast(asyncio.Protocol, transport.get_protocol())
        self._watchers = watchers
        watchers.add(self)
        transport.set_protocol(self)

    def is_clean(self) -> bool:
        """Open, with nothing left of the last exchange in either direction."""
        transport = self.transport
        return not transport.is_closing() and transport.is_reading() and not transport.get_write_buffer_size()

    def data_received(self, data: bytes) -> None:
        call = self.call
        if call is None or call.answered:
            # aiohttp would queue a reply that nobody asked for, and give it to the next call.
            self.transport.abort()
            return
        self._protocol.data_received(data)
        if self.transport.is_closing():
            call.unreadable = True
            # aiohttp does not tell a body's reader of a malformed chunk, and it would wait until its deadline.
            if call.malformed and call.deadline and not call.deadline.expired():
                call.deadline.reschedule(0)

    def eof_received(self) -> bool | None:
        return self._protocol.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._watchers.discard(self)
        self._protocol.connection_lost(exc)

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()
