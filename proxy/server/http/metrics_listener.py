"""Probes and metrics on the plain port: aiohttp's server, within the bounds that it does not set."""

import asyncio
import logging
import socket
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from time import monotonic
from typing import Final, cast

import structlog
from aiohttp import web

from proxy.model.memory_budget import Holding, MemoryBudget, Tenure
from proxy.model.sample import Sample
from proxy.server.http.connection import CUT_REASONS, OPEN_WEIGHT, Page
from proxy.server.http.listener import GRACE, listener_samples
from proxy.server.http.request_reader import LONGEST_HEAD
from proxy.server.settings import ServerLimits

log = structlog.get_logger()

_TOO_LONG: Final = b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class MetricsListener:
    def __init__(
        self, listening: socket.socket, page: Callable[[str, str], Page], limits: ServerLimits, budget: MemoryBudget
    ) -> None:
        """`page` answers a method and a target."""
        self.limits = limits
        self.account = budget.account("connections", Tenure.STANDING, bound=budget.total // 4)
        self.connections: dict[_BoundedConnection, None] = {}
        """The oldest first."""
        self.cut = Counter(dict.fromkeys(CUT_REASONS, 0))
        self._socket = listening
        self._page = page

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        # aiohttp would log a traceback for each malformed request, which anyone may send.
        silent = logging.Logger(__name__, logging.CRITICAL)
        server = web.Server(
            self._answer, logger=silent, access_log=None, auto_decompress=False, handler_cancellation=True
        )
        try:
            while True:
                try:
                    accepted, _ = await loop.sock_accept(self._socket)
                except OSError as error:
                    log.warning("cannot accept a connection", cause=error.strerror)
                    await asyncio.sleep(0.5)
                    continue
                await self._make_room()
                with suppress(OSError):
                    await loop.connect_accepted_socket(lambda: _BoundedConnection(self, server()), accepted)
        finally:
            for connection in list(self.connections):
                connection.abort()

    def samples(self) -> Iterable[Sample]:
        return listener_samples("metrics", len(self.connections), 0, self.cut)

    async def _make_room(self) -> None:
        """Further clients wait in the kernel's queue meanwhile."""
        while len(self.connections) >= min(self.limits.max_connections, self.account.bound // OPEN_WEIGHT):
            oldest = next(iter(self.connections))
            if monotonic() - oldest.opened > GRACE:
                oldest.abort("displaced")
            else:
                await asyncio.sleep(0.02)

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            page = self._page(request.method, request.raw_path)
        except Exception:
            log.exception("a page failed")
            page = Page(500, b"internal error\n")
        headers = {"Content-Type": page.content_type, "X-Content-Type-Options": "nosniff", "Server": "admission-proxy"}
        for line in page.headers.splitlines():
            name, _, value = line.partition(": ")
            headers[name] = value
        response = web.Response(status=page.status, body=page.body, headers=headers)
        if request.transport is not None:
            connection = cast(_BoundedConnection, request.transport.get_protocol())
            connection.begin_answer(len(page.body))
            with suppress(ConnectionError):
                await response.prepare(request)
                await response.write_eof()
                connection.rest()
        return response


class _BoundedConnection(asyncio.Protocol):
    """Stands between a transport and aiohttp's protocol, and bounds the size of a request and the time of each step."""

    def __init__(self, listener: MetricsListener, protocol: asyncio.Protocol) -> None:
        self.opened = monotonic()
        self._listener = listener
        self._protocol = protocol
        self._weight = Holding(listener.account, "")
        self._received = 0
        """Bytes since the last answer."""
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(0)  # An answer then lasts until the socket has taken it all.
        self._listener.connections[self] = None
        self.rest()
        self._protocol.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        if not self._received:
            self._allow(self._listener.limits.read_timeout, "timeout")
        self._received += len(data)
        if self._received > LONGEST_HEAD:
            self._transport.write(_TOO_LONG)
            self._transport.close()
        else:
            self._protocol.data_received(data)

    def begin_answer(self, size: int) -> None:
        self._weight.resize(OPEN_WEIGHT + size)
        self._allow(self._listener.limits.read_timeout, "timeout")

    def rest(self) -> None:
        if self in self._listener.connections and not self._transport.get_write_buffer_size():
            self._received = 0
            self._weight.resize(OPEN_WEIGHT)
            self._allow(self._listener.limits.idle_timeout, None)

    def abort(self, reason: str | None = None) -> None:
        if reason:
            self._listener.cut[reason] += 1
        self._listener.connections.pop(self, None)
        self._transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._listener.connections.pop(self, None)
        self._weight.release()
        if self._timer is not None:
            self._timer.cancel()
        self._protocol.connection_lost(exc)

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()
        self.rest()

    def _allow(self, seconds: float, reason: str | None) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self.abort, reason)
