"""A listening socket, and the bounds on the connections that it accepts."""

import asyncio
import heapq
import resource
import socket
import ssl
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from math import inf
from time import monotonic
from typing import Final

import structlog

from proxy.documents.files import InputError
from proxy.model.memory_budget import FAIR_SHARES, MemoryBudget
from proxy.model.sample import Sample
from proxy.review.allowance import LimitExceeded
from proxy.server.http.connection import Connection, ListenerState, Site, State
from proxy.server.settings import ServerLimits
from proxy.settings.types import Address

log = structlog.get_logger()

BACKLOG: Final = 4096
ACCEPT_BATCH: Final = 8
"""Handshakes begun in one turn of the loop. Each costs about as much as ten reviews."""
GRACE: Final = 1.0
"""How long a connection must have been without a review before a new one may take its place."""
BURST: Final = 5.0
"""For this long after the listener fills up, connections that are starting keep their places.

An API server that restarts opens hundreds at once, and is slow to go on with them. A lasting flood has only GRACE.
"""
SPARE_FILES: Final = 512


def fit_open_files(connections: int) -> int:
    """Raise the process's limit on open files, and return how many of the connections it leaves room for."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # A review can hold a second connection, to an upstream or for a lookup.
    wanted = 2 * connections + SPARE_FILES
    if soft != resource.RLIM_INFINITY and soft < wanted:
        soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        return min(connections, max(soft - SPARE_FILES, soft // 2))
    return connections


def bind(address: Address) -> socket.socket:
    try:
        if address.host:
            family, *_, target = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
        else:
            family, target = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET, address
        both = not address.host and family == socket.AF_INET6
        listening = socket.create_server(target, family=family, backlog=BACKLOG, dualstack_ipv6=both)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {address}: {getattr(error, 'strerror', error)}") from None
    listening.setblocking(False)
    return listening


def listener_samples(name: str, connections: int, buffered: int, cut: Mapping[str, int]) -> Iterable[Sample]:
    labels = {"listener": name}
    yield Sample("connections", "gauge", "Open connections.", connections, labels)
    yield Sample("buffered_bytes", "gauge", "Bytes of large reviews held.", buffered, labels)
    for reason, count in cut.items():
        yield Sample("connections_cut", "counter", "Connections cut off.", count, {**labels, "reason": reason})


class Listener:
    """Accepts by itself, so that connections count and can be closed before their TLS handshake is done."""

    def __init__(
        self,
        name: str,
        listening: socket.socket,
        tls: ssl.SSLContext | None,
        site: Site,
        limits: ServerLimits,
        budget: MemoryBudget,
    ) -> None:
        self._name = name
        self._socket = listening
        self._pool = ListenerState(site, limits, budget, tls)
        self._loop = asyncio.get_running_loop()
        self._full_since = self._last_full = -inf

    async def run(self) -> None:
        self._resume()
        limits = self._pool.limits
        while True:
            await asyncio.sleep(min(1.0, limits.read_timeout / 4, limits.idle_timeout / 4))
            now = monotonic()
            for connection in [connection for connection in self._pool.connections if connection.expires < now]:
                if connection.state is State.IDLE:
                    connection.close()
                else:
                    self._pool.cut["timeout"] += 1
                    connection.abort()

    def end_keep_alive(self) -> None:
        """Close each connection after its next answer, so that clients move to other replicas."""
        self._pool.draining = True

    async def drain(self, timeout: float) -> None:
        """Stop accepting, and give the clients that have connected this long for their reviews."""
        self.end_keep_alive()
        # Closing the socket resets all that the kernel has queued for it.
        queued = deque(self._accepted(BACKLOG + 1))
        self._loop.remove_reader(self._socket)
        self._socket.close()
        connections, deadline = self._pool.connections, monotonic() + timeout
        while (queued or connections) and monotonic() < deadline:
            if (count := min(len(queued), self._pool.room, ACCEPT_BATCH)) > 0:
                for _ in range(count):
                    self._open(queued.popleft())
                await asyncio.sleep(0)
                continue
            # A close can cross a request on its way, so idle connections stay unless their place is needed.
            if queued or all(map(self._is_at_rest, connections)):
                for connection in filter(self._is_at_rest, list(connections)):
                    connection.close()
            await asyncio.sleep(0.01)
        for accepted in queued:
            accepted.close()
        for connection in list(connections):
            connection.abort()

    def samples(self) -> Iterable[Sample]:
        pool = self._pool
        return listener_samples(self._name, len(pool.connections), pool.reviews.buffered.used, pool.cut)

    def _is_at_rest(self, connection: Connection) -> bool:
        # A client that has just connected is about to send a request.
        is_expected = connection.is_new and monotonic() - connection.since < self._pool.limits.read_timeout
        return connection.state is State.IDLE and not is_expected and not connection.waits_for_us()

    def _resume(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.add_reader(self._socket, self._accept)

    def _accept(self) -> None:
        if self._pool.room <= 0 and not self._make_room():
            self._back_off()
        for accepted in self._accepted(min(ACCEPT_BATCH, self._pool.room)):
            self._open(accepted)

    def _accepted(self, most: int) -> Iterator[socket.socket]:
        for _ in range(most):
            try:
                yield self._socket.accept()[0]
            except BlockingIOError:
                return
            except ConnectionAbortedError:
                continue
            except OSError as error:
                log.warning("cannot accept a connection", cause=error.strerror)
                self._back_off(0.5)
                return

    def _back_off(self, pause: float = 0.02) -> None:
        """Leave new clients in the kernel's queue for a moment."""
        self._loop.remove_reader(self._socket)
        self._loop.call_later(pause, self._resume)

    def _make_room(self) -> bool:
        now, connections = monotonic(), self._pool.connections
        before = now - GRACE
        if self._last_full < before:
            self._full_since = now
        self._last_full, in_burst = now, now - self._full_since < BURST
        spared = {each for each in connections if each.unused_since >= before or (in_burst and each.is_starting)}
        idle = (each for each in connections - spared if each.state is not State.DECIDING)
        count = 1 + len(connections) // 64
        in_order = sorted(idle, key=lambda each: (each.proven and each.state is State.IDLE, each.unused_since))
        # One that has asked only for pages gets no such allowance, or asking without a pause would keep its place.
        unused = (each for each in in_order if not ((each.proven or each.is_new) and each.waits_for_us()))
        displaced = list(islice(unused, count))
        if not displaced:
            self._deny_waiting(count, before)
        elif not all(each.proven for each in spared):
            # Soon that one sends a review or can be displaced, so those in use are spared until then.
            displaced = [each for each in displaced if not (each.proven and each.state is State.IDLE)]
        for connection in displaced:
            connection.abort()
        self._pool.cut["displaced"] += len(displaced)
        return bool(displaced)

    def _deny_waiting(self, count: int, before: float) -> None:
        """Free some connections of the namespace that has most reviews waiting, if that is over its share."""
        pool = self._pool
        by_namespace = pool.reviews.waiting
        namespace = max(by_namespace, key=lambda each: len(by_namespace[each]), default="")
        waiting = by_namespace.get(namespace, {})
        count = min(count, len(waiting) - max(1, len(pool.connections) // FAIR_SHARES))
        late = (each for each in pool.connections if each.call and each.call.claim in waiting and each.since < before)
        for connection in heapq.nlargest(count, late, key=lambda each: each.since):
            assert connection.call is not None
            connection.close_after_answer()
            refusal = LimitExceeded("max-connections", "too many of this namespace's reviews wait; try again", 429)
            pool.reviews.end(namespace, connection.call.claim, refusal)

    def _open(self, accepted: socket.socket) -> None:
        connection = Connection(self._pool)
        connection.task = self._loop.create_task(self._attach(connection, accepted))

    async def _attach(self, connection: Connection, accepted: socket.socket) -> None:
        try:
            await self._loop.connect_accepted_socket(lambda: connection, accepted)
        except OSError:
            connection.task = None
            connection.abort()
