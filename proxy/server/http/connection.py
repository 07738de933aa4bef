"""One client's HTTP/1.1 connection.

A web framework makes a task, a request, a writer and a response for every call, which costs more than the rules of a
usual review. It also sets no deadline for a request that arrives slowly.
"""

import asyncio
import select
import ssl
from collections import Counter
from collections.abc import Callable
from enum import Enum, auto
from http import HTTPStatus
from time import monotonic
from typing import Final, NamedTuple, Protocol, cast

import structlog

from proxy.model.memory_budget import Holding, MemoryBudget, Tenure
from proxy.review.review_memory import UNCOUNTED, ReviewMemory
from proxy.server.http.request_reader import BadRequest, PageRequest, RequestReader, ReviewCall
from proxy.server.http.tls_session import TlsSession
from proxy.server.routes import Route
from proxy.server.settings import ServerLimits

log = structlog.get_logger()

OPENING_WEIGHT: Final = 96 << 10
"""The memory of a connection whose handshake is under way."""
OPEN_WEIGHT: Final = 48 << 10
"""The memory of a connection after it: the TLS state, its buffers, and a head or a small body."""
CUT_REASONS: Final = ("handshake", "timeout", "displaced", "memory")

_PIPELINED_WEIGHT: Final = 512
_ANSWER: Final = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"
_NEVER: Final = float("inf")


class Page(NamedTuple):
    status: int
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    headers: str = ""


class Site(Protocol):
    """What a listener serves."""

    find_route: Callable[[str], Route | None]
    submit: Callable[["Connection"], None]
    """Takes a review that has arrived, and answers it later with `connection.answer`."""

    def page(self, method: str, target: str) -> Page:
        """The answer to a request that is no review."""


class State(Enum):
    OPENING = auto()
    IDLE = auto()
    RECEIVING = auto()
    DECIDING = auto()
    """The site owes an answer to `call`."""
    SENDING = auto()
    """The client has not taken all of the last answer."""
    CLOSING = auto()


# Python 3.11 finds a global several times faster than a member of an enum.
_OPENING, _IDLE, _RECEIVING, _DECIDING, _SENDING, _CLOSING = State


class ListenerState:
    """What the connections of one listener share."""

    def __init__(
        self, site: Site, limits: ServerLimits, budget: MemoryBudget, tls: ssl.SSLContext | None = None
    ) -> None:
        self.site = site
        self.limits = limits
        self.tls = tls
        self.connections: set[Connection] = set()
        self.account = budget.account("connections", Tenure.STANDING, bound=budget.total // 4)
        self.pipelined = budget.account("pipelined requests", Tenure.LIVE, bound=budget.total // 32)
        self.reviews = ReviewMemory(budget, max_buffered=limits.max_buffered, max_values=limits.max_values)
        self.cut = Counter(dict.fromkeys(CUT_REASONS, 0))
        self.draining = False

    @property
    def room(self) -> int:
        """How many more connections may open."""
        by_memory = (self.account.bound - self.account.used) // OPENING_WEIGHT
        return min(self.limits.max_connections - len(self.connections), by_memory)


class Connection(asyncio.Protocol):
    """Answers one request at a time."""

    def __init__(self, pool: ListenerState) -> None:
        self._pool = pool
        self._limits = pool.limits
        self._reader = RequestReader(pool.site.find_route, pool.reviews, pool.limits.max_review_size)
        self._transport: asyncio.Transport | None = None
        self._tls: TlsSession | None = None
        self._weight = Holding(pool.account, "")
        self._weight.resize(OPENING_WEIGHT)
        self._pipelined: Holding | None = None
        """Requests that came before their turn. Nothing more is read until they are answered."""
        self._last_request = False
        self.state = _OPENING
        self.call: ReviewCall | None = None
        """The review that is being decided or whose answer is being sent."""
        self.proven = False
        """Whether it has ever sent a review. Anyone may ask for a page, so that proves nothing."""
        self._first_page = _NEVER
        self.task: asyncio.Task[None] | None = None
        """The task that opens it or decides its review, which ends when the client leaves."""
        self.since = monotonic()
        """When it was opened, its request began to arrive or had arrived, or it was last answered."""
        self.expires = self.since + self._limits.read_timeout
        pool.connections.add(self)

    @property
    def unused_since(self) -> float:
        """Like `since`, but a caller who gets no review cannot renew it by asking again."""
        return self.since if self.proven else min(self.since, self._first_page)

    @property
    def is_new(self) -> bool:
        """Whether it has yet to ask for anything."""
        return not self.proven and self._first_page == _NEVER

    @property
    def is_starting(self) -> bool:
        """Whether it is between its TLS hello and the end of its first request."""
        return self.is_new and self._tls is not None and self._tls.greeted

    def waits_for_us(self) -> bool:
        """Whether the client has sent what we have not read. On a starved core that can last for seconds."""
        transport = self._transport
        if transport is None:
            return True
        if not transport.is_reading() or transport.is_closing():
            return False
        arrivals = select.poll()
        arrivals.register(transport.get_extra_info("socket"), select.POLLIN)
        return bool(arrivals.poll(0))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.task = None
        if self.state is _CLOSING:
            self._transport.abort()
            return
        # We then hear of every answer that the socket does not take whole.
        self._transport.set_write_buffer_limits(0)
        if self._pool.tls is None:
            self._opened()
        else:
            self._tls = TlsSession(self._pool.tls, self._transport.write)

    def connection_lost(self, exc: Exception | None) -> None:
        if self.state is _OPENING and self._tls is not None:
            self._pool.cut["handshake"] += 1
        self.state = _CLOSING
        self._pool.connections.discard(self)
        self._reader.close()
        self._weight.release()
        self._transport = self._tls = self._pipelined = None
        if self.task is not None:
            self.task.cancel()
        if self.call is not None:
            self.call.claim.release()
            self.call = None

    def close(self) -> None:
        """Close once all that was written has left."""
        if self._transport is None:
            self.abort()
        elif self.state is not _CLOSING:
            if self._tls is not None and self._tls.established:
                self._tls.end()
            self.state = _CLOSING
            self.expires = monotonic() + self._limits.read_timeout
            self._transport.close()

    def close_after_answer(self) -> None:
        self._last_request = True

    def abort(self) -> None:
        self.state = _CLOSING
        if self._transport is not None:
            self._transport.abort()
        self.connection_lost(None)

    def data_received(self, data: bytes) -> None:
        if self.state is _CLOSING:
            return
        reader, tls = self._reader, self._tls
        if tls is None:
            reader.feed(data)
        else:
            try:
                tls.receive(data, reader.feed)
            except ssl.SSLError as error:
                self._tls_failed(error)
                return
            if self.state is _OPENING and tls.established:
                self._opened()
        if self.state is _IDLE or self.state is _RECEIVING:
            self._advance()
        if tls is not None and tls.ended:
            self.close()
        elif reader.ready and self.state is not _CLOSING:
            self._hold_pipelined()

    def answer(self, answer: bytes | Page) -> None:
        """An AdmissionReview, or an HTTP error."""
        if self.state is not _DECIDING:
            return
        self.state = _IDLE
        if not isinstance(answer, bytes):
            self._write_page(answer)
        elif self._last_request or self._pool.draining:
            self._write_page(Page(200, answer, "application/json"))
        else:
            self._write(_ANSWER % (len(answer), answer))
        self._answered()
        if self._pipelined is not None or self._reader.mid_request:
            self._advance()

    def pause_writing(self) -> None:
        # TLS answers some messages by itself, so reading on would let unsent bytes pile up.
        if self._transport is not None and self.state is not _CLOSING:
            self._transport.pause_reading()

    def resume_writing(self) -> None:
        if self._transport is not None and self.state is not _CLOSING and self._pipelined is None:
            self._transport.resume_reading()
        if self.state is _SENDING:
            self.state = _IDLE
            self._weight.resize(OPEN_WEIGHT)
            self._answered()
            # The transport is in the middle of its write, and must not be given the next one yet.
            asyncio.get_running_loop().call_soon(self._advance)

    def _opened(self) -> None:
        self.state = _IDLE
        self.expires = monotonic() + self._limits.idle_timeout
        self._weight.resize(OPEN_WEIGHT)

    def _tls_failed(self, error: ssl.SSLError) -> None:
        if self.state is _OPENING:
            self._pool.cut["handshake"] += 1
            log.debug("handshake failed", cause=getattr(error, "reason", None) or type(error).__name__)
        # The alert that names the cause is written already.
        self._tls = None
        self.close()

    def _advance(self) -> None:
        """Take up the requests that are ready, until one needs the site or the client."""
        reader = self._reader
        while self.state is _IDLE or self.state is _RECEIVING:
            if self._last_request:
                # Closing with a body unread would reset the connection, and the answer with it.
                if reader.ready or not reader.mid_request:
                    self.close()
                    return
                break
            if not reader.ready:
                break
            request = reader.ready.popleft()
            if type(request) is ReviewCall:
                self.state, self.proven, self._last_request = _DECIDING, True, request.last
                self.since = request.arrived = monotonic()
                self.call, self.expires = request, _NEVER
                self._pool.site.submit(self)
            else:
                self._serve_page(cast(PageRequest | BadRequest, request))
        if self._pipelined is not None and not reader.ready and self.state not in (_SENDING, _CLOSING):
            assert self._transport is not None
            self._pipelined = None
            self._transport.resume_reading()
        if reader.mid_request and self.state is _IDLE:
            self.state, self.since = _RECEIVING, monotonic()
            self.expires = self.since + self._limits.read_timeout
        elif self.state is _RECEIVING and not reader.mid_request:
            self._answered()
        if reader.expects_continue and self.state is _RECEIVING:
            reader.expects_continue = False
            self._write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def _serve_page(self, request: PageRequest | BadRequest) -> None:
        if isinstance(request, BadRequest):
            self._last_request = True
            self._write_page(Page(400, f"{request}\n".encode()))
        else:
            page = self._pool.site.page(request.method, request.target)
            self._last_request = request.last
            self._first_page = min(self._first_page, monotonic())
            self._write_page(page, request.method != "HEAD")
        self._answered()

    def _hold_pipelined(self) -> None:
        assert self._transport is not None
        self._transport.pause_reading()
        self._pipelined = Holding(self._pool.pipelined, "(pipelined)")
        if not self._pipelined.grow(sum(map(_pipelined_weight, self._reader.ready))):
            self._pool.cut["memory"] += 1
            self.abort()

    def _answered(self) -> None:
        """Wait for the client to take the answer, or else for its next request."""
        self.since = now = monotonic()
        if self.state is _SENDING:
            assert self._transport is not None
            self.expires = now + self._limits.read_timeout
            unsent = self._transport.get_write_buffer_size()
            if self.call is not None and self.call.claim.holding is not None:
                self.call.claim.body = b""
                self.call.claim.release(unsent)
            else:
                self._weight.resize(OPEN_WEIGHT + unsent)
            return
        if self.call is not None:
            if self.call.claim.holding is not None:
                self.call.claim.release()
            self.call = None
        if self.state is not _CLOSING:
            self.state, self.expires = _IDLE, now + self._limits.idle_timeout
            if self._last_request and not self._reader.mid_request:
                self.close()

    def _write_page(self, page: Page, with_body: bool = True) -> None:
        self._last_request |= self._pool.draining
        head = (
            f"HTTP/1.1 {page.status} {HTTPStatus(page.status).phrase}\r\nContent-Type: {page.content_type}\r\n"
            f"Content-Length: {len(page.body)}\r\nX-Content-Type-Options: nosniff\r\n{page.headers}"
        )
        ending = b"Connection: close\r\n\r\n" if self._last_request else b"\r\n"
        self._write(head.encode() + ending + (page.body if with_body else b""))

    def _write(self, data: bytes) -> None:
        assert self._transport is not None
        # uvloop raises on a write to a socket that has failed, before it tells us that the connection is lost.
        if self._transport.is_closing():
            self.state = _CLOSING
            return
        (self._tls or self._transport).write(data)
        if self._transport.get_write_buffer_size():
            self.state = _SENDING


def _pipelined_weight(request: ReviewCall | PageRequest | BadRequest) -> int:
    if isinstance(request, ReviewCall):
        return _PIPELINED_WEIGHT + min(len(request.claim.body), UNCOUNTED)
    return _PIPELINED_WEIGHT + (len(request.target) if isinstance(request, PageRequest) else 0)
