"""One client's HTTP/1.1 connection, on aiohttp's parser.

aiohttp's own request handler makes a task, a request, a writer and a response for every call, which costs more than
the rules of a usual review. It also sets no deadline for a request that arrives slowly.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from http import HTTPStatus
from time import monotonic
from typing import Any, Final, NamedTuple, Protocol, cast

from aiohttp import StreamReader
from aiohttp.http import HttpProcessingError, HttpRequestParser, HttpVersion11, RawRequestMessage

from proxy.server.review import ENVELOPE, LimitExceeded, count_values
from proxy.server.routes import Route
from proxy.server.settings import Limits
from proxy.values.amounts import format_size

SMALL_BODY: Final = 64 << 10
"""Bodies up to this size count against neither `max-buffered` nor `max-values`, so large ones cannot crowd them out."""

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


class Pool:
    """What the connections of one listener share."""

    def __init__(self, site: Site, limits: Limits) -> None:
        self.site = site
        self.limits = limits
        self.connections: set[Connection] = set()
        self.buffered = 0
        self.values = 0
        self.draining = False


class Connection(asyncio.Protocol):
    """Reads one request at a time. While it is `busy`, the site owes an answer to the review in `body`."""

    route: Route
    _transport: asyncio.Transport

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._limits = pool.limits
        self._small = min(SMALL_BODY, pool.limits.max_review_size)
        # The parser's body reader takes us for its flow control. We empty that reader as it fills.
        self._parser = HttpRequestParser(cast(Any, self), asyncio.get_running_loop(), 1 << 30, auto_decompress=False)
        self._requests: deque[tuple[RawRequestMessage, StreamReader]] = deque()
        self._chunks: list[bytes] | None = None
        self._size = 0
        self._counted = 0
        self._values = 0
        self._discarding = False
        self._receiving = False
        self._last_request = False
        self._paused = False
        self._blocked = False
        self.connected = False
        self.busy = False
        self.proven = False
        """Whether it has ever sent a whole request."""
        self.body = b""
        self.refusal: LimitExceeded | None = None
        self.task: asyncio.Task[None] | None = None
        """Its handshake or its review, which ends when the client leaves."""
        self.since = monotonic()
        """When it was opened, its request began to arrive or had arrived, or it was last answered."""
        self.expires = self.since + self._limits.read_timeout
        pool.connections.add(self)

    @property
    def at_rest(self) -> bool:
        return not (self.busy or self._receiving or self._blocked)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.connected = True
        self.task = None
        self.expires = monotonic() + self._limits.idle_timeout

    def connection_lost(self, exc: Exception | None) -> None:
        self.connected = False
        self._pool.connections.discard(self)
        self._release()
        self._requests.clear()
        self._chunks = None
        # It refers back to us, and the cycle would hold its buffers until the next collection.
        self._parser = cast(Any, None)
        if self.task is not None:
            self.task.cancel()

    def close(self) -> None:
        """Close once all that was written has left."""
        if self.connected:
            self.connected = False
            self.expires = monotonic() + self._limits.read_timeout
            self._transport.close()

    def abort(self) -> None:
        if hasattr(self, "_transport"):
            self._transport.abort()
        self.connection_lost(None)

    def data_received(self, data: bytes) -> None:
        if not self.connected:
            return
        try:
            requests, upgraded, _ = self._parser.feed_data(data)
        except (HttpProcessingError, ValueError):
            self._reject("the request is not valid HTTP/1.1")
            return
        if upgraded:
            self._reject("this server speaks only HTTP/1.1")
            return
        self._requests += requests
        if self.busy or self._blocked:
            if requests or not self._discarding:
                self._paused = True
                self._transport.pause_reading()
            if not self._discarding:
                return
        ends_discarded_body = self._discarding
        self._advance()
        if not (self.busy or self._receiving) and (self._requests or not (requests or ends_discarded_body)):
            self._receiving = True
            self.since = monotonic()
            self.expires = self.since + self._limits.read_timeout

    def claim_values(self) -> None:
        """Before a large body is parsed, which can take 50 times its size. The claim lasts until the answer."""
        pool, limit = self._pool, self._limits.max_values
        values = count_values(self.body, limit - pool.values)
        if values > limit:
            raise LimitExceeded("max-values", f"the review holds more than {limit:,} values")
        if pool.values + values > limit:
            raise LimitExceeded("max-values", "the webhook is deciding other large reviews; try again", 429)
        pool.values += values
        self._values = values

    def answer(self, answer: bytes | Page) -> None:
        """An AdmissionReview, or an HTTP error."""
        if not isinstance(answer, bytes):
            self._write(answer)
        elif self._last_request or self._pool.draining:
            self._write(Page(200, answer, "application/json"))
        elif self.connected:
            self._transport.write(_ANSWER % (len(answer), answer))
        self._finish()

    def pause_writing(self) -> None:
        self._blocked = True

    def resume_writing(self) -> None:
        self._blocked = False
        if not self.busy:
            self._finish()

    def pause_reading(self) -> None:
        """For the body reader."""

    def resume_reading(self, resume_parser: bool = True) -> None:
        """For the body reader."""

    def _advance(self) -> None:
        requests = self._requests
        while requests and self.connected:
            message, payload = requests[0]
            if self._discarding:
                payload.read_nowait()
                if not payload.is_eof():
                    return
                requests.popleft()
                self._discarding = self._receiving = False
                if not self.busy:
                    self._rest()
            elif self.busy or self._blocked or not self._take(message, payload):
                return

    def _take(self, message: RawRequestMessage, payload: StreamReader) -> bool:
        """Read what has come of the first request. False if more must come."""
        # The parser drops what follows a request for an upgrade in the same read, so nothing may follow one.
        self._last_request = message.should_close or message.upgrade or message.version != HttpVersion11
        route = self._pool.site.find_route(message.path) if message.method == "POST" else None
        if route is None:
            self._discarding = self.proven = True
            self._write(self._pool.site.page(message.method, message.path), message.method != "HEAD")
            return True
        body = payload.read_nowait()
        whole = payload.is_eof()
        if self._chunks is not None or not whole or len(body) > self._small:
            chunks = self._gather(message, body)
            if not (whole or (self.refusal and self._size >= ENVELOPE)):
                return False
            body, self._chunks = b"".join(chunks), None
        if whole:
            self._requests.popleft()
        else:
            self._discarding = True
        self._receiving = False
        self.busy = self.proven = True
        self.route, self.body, self.since, self.expires = route, body, monotonic(), _NEVER
        self._pool.site.submit(self)
        return True

    def _gather(self, message: RawRequestMessage, data: bytes) -> list[bytes]:
        """Keep one more piece of a body, within the limits."""
        pool, limits = self._pool, self._limits
        if self._chunks is None:
            self._chunks, self._size = [], 0
            if not data and message.headers.get("Expect", "").lower() == "100-continue":
                self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        self._chunks.append(data)
        self._size += len(data)
        # The parser allows any number of leading zeros, and `int` does not.
        announced = int(message.headers.get("Content-Length", "").lstrip("0") or 0)
        if max(self._size, announced) > limits.max_review_size:
            size = format_size(limits.max_review_size)
            self.refusal = LimitExceeded("max-review-size", f"the review is larger than {size}B")
        elif self._size > SMALL_BODY:
            pool.buffered += self._size - self._counted
            self._counted = self._size
            if pool.buffered > max(limits.max_buffered, self._size):
                size = format_size(limits.max_buffered)
                self.refusal = LimitExceeded("max-buffered", f"the webhook holds {size}B of reviews; try again", 429)
        if self.refusal:
            self._chunks = [b"".join(self._chunks)[:ENVELOPE]]
            self._release()
        return self._chunks

    def _write(self, page: Page, with_body: bool = True) -> None:
        if not self.connected:
            return
        self._last_request |= self._pool.draining
        head = (
            f"HTTP/1.1 {page.status} {HTTPStatus(page.status).phrase}\r\nContent-Type: {page.content_type}\r\n"
            f"Content-Length: {len(page.body)}\r\nX-Content-Type-Options: nosniff\r\n{page.headers}"
        )
        ending = b"Connection: close\r\n\r\n" if self._last_request else b"\r\n"
        self._transport.write(head.encode() + ending + (page.body if with_body else b""))

    def _reject(self, cause: str) -> None:
        if not self.busy:
            self._last_request = True
            self._write(Page(400, f"{cause}\n".encode()))
        self.close()

    def _finish(self) -> None:
        self.busy = False
        self.body, self.refusal = b"", None
        if self._counted:
            self._release()
        if not self.connected:
            return
        self._rest()
        if self._paused and not self._blocked:
            self._paused = False
            self._transport.resume_reading()
        if self._requests:
            self._advance()

    def _rest(self) -> None:
        self.since = now = monotonic()
        owed = self._blocked or self._requests
        self.expires = now + (self._limits.read_timeout if owed else self._limits.idle_timeout)
        # Closing with a body unread would reset the connection, and the answer with it.
        if self._last_request and not self._discarding:
            self.close()

    def _release(self) -> None:
        self._pool.buffered -= self._counted
        self._pool.values -= self._values
        self._counted = self._values = 0
