"""From a client's bytes to its HTTP/1.1 requests, within the limits on heads and bodies."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from httptools import HttpParserCallbackError, HttpParserError, HttpParserUpgrade, HttpRequestParser

from proxy.review.allowance import LimitExceeded
from proxy.review.decode import ENVELOPE
from proxy.review.review_memory import UNCOUNTED, ReviewClaim, ReviewMemory
from proxy.server.routes import Route
from proxy.settings.types import format_size

LONGEST_HEAD: Final = 8 << 10
"""Also of trailers. The API server sends a few hundred bytes, and a bearer token adds one or two thousand."""
_FEED: Final = 16 << 10
_FRAMING_HEADERS: Final = frozenset((b"content-length", b"transfer-encoding", b"expect", b"upgrade"))
_HEAD_TOO_LONG: Final = f"the request's head is longer than {LONGEST_HEAD >> 10} KiB"


@dataclass(slots=True)
class ReviewCall:
    """A review, as the handler gets it."""

    route: Route
    claim: ReviewClaim
    """It holds the body."""
    last: bool
    arrived: float = 0.0
    """When its connection took it up."""


@dataclass(slots=True)
class PageRequest:
    method: str
    target: str
    last: bool


class BadRequest(Exception):
    """Nothing more can be read from this client."""


class RequestReader:
    """Puts requests into `ready`. A page is ready with its head, and a refused review once its uid has come."""

    def __init__(self, find_route: Callable[[str], Route | None], memory: ReviewMemory, max_body: int) -> None:
        self.ready: deque[ReviewCall | PageRequest | BadRequest] = deque()
        self.mid_request = False
        self.expects_continue = False
        self._find_route = find_route
        self._memory = memory
        self._max_body = max_body
        self._uncounted = min(UNCOUNTED, max_body)
        self._parser: HttpRequestParser | None = HttpRequestParser(self)
        self._target = b""
        self._headers: dict[bytes, bytes] = {}
        self._head_size = 0
        self._unparsed = 0
        """Bytes since the parser last gave us a whole head or a piece of a body."""
        self._review: ReviewCall | None = None
        """The review whose body is arriving. Any other body is passed over."""
        self._body = bytearray()

    def feed(self, data: bytes) -> None:
        if len(data) > _FEED:
            for start in range(0, len(data), _FEED):
                self.feed(data[start : start + _FEED])
            return
        if self._parser is None:
            return
        self._unparsed += len(data)
        try:
            self._parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            self._ignore_upgrade(data[upgrade.args[0] :])
        except HttpParserCallbackError as error:
            if not isinstance(error.__context__, BadRequest):
                raise
            self._fail(str(error.__context__))
        except HttpParserError:
            self._fail("the request is not valid HTTP/1.1")
        else:
            if self._unparsed > LONGEST_HEAD:
                self._fail(_HEAD_TOO_LONG)
            elif self._review is not None:
                self._refuse_early(self._review)

    def close(self) -> None:
        self._stop()
        while self.ready:
            if isinstance(request := self.ready.pop(), ReviewCall):
                request.claim.release()

    def on_message_begin(self) -> None:
        self.mid_request = True

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        self._head_size += len(name) + len(value)
        if (name := name.lower()) in _FRAMING_HEADERS:
            self._headers[name] = value

    def on_headers_complete(self) -> None:
        parser, headers = self._parser, self._headers
        assert parser is not None
        if self._head_size + len(self._target) > LONGEST_HEAD:
            raise BadRequest(_HEAD_TOO_LONG)
        self._unparsed = 0
        if parser.should_upgrade():
            return
        method, target = parser.get_method(), self._target.decode(errors="replace")
        last = not parser.should_keep_alive() or parser.get_http_version() != "1.1"
        route = self._find_route(target) if method == b"POST" else None
        if route is None:
            self.ready.append(PageRequest(method.decode(), target, last))
            return
        self._review = ReviewCall(route, ReviewClaim(self._memory), last)
        self.expects_continue = b"expect" in headers and headers[b"expect"].lower() == b"100-continue"

    def on_body(self, piece: bytes) -> None:
        self._unparsed = 0
        review = self._review
        if review is None:
            return
        claim = review.claim
        if not claim.body and len(piece) <= self._uncounted:
            claim.body = piece
        else:
            self._gather(claim, piece)
            if claim.refusal is not None:
                self._refuse_early(review)

    def on_message_complete(self) -> None:
        assert self._parser is not None
        if self._review is not None:
            if self._body:
                self._review.claim.body = bytes(self._body)
                self._body.clear()
            self.ready.append(self._review)
            self._review = None
        elif self._parser.should_upgrade():
            return
        self.mid_request = self.expects_continue = False
        self._target, self._head_size, self._unparsed = b"", 0, 0
        self._headers.clear()

    def _refuse_early(self, review: ReviewCall) -> None:
        """A review that is still arriving is passed on once it is known to be refused and its uid has come."""
        claim = review.claim
        if len(claim.body) < ENVELOPE:
            return
        if claim.refusal is None and self._announced() > self._max_body:
            self._refuse(claim, self._too_large())
        if claim.refusal is not None:
            self.ready.append(review)
            self._review = None

    def _gather(self, claim: ReviewClaim, piece: bytes) -> None:
        """One buffer holds the pieces, since a list of them would weigh 40 times a body that drips in."""
        body = self._body
        if not body:
            body += claim.body
        body += piece
        if len(claim.body) < ENVELOPE:
            claim.body = bytes(body[:ENVELOPE])
        try:
            if len(body) > self._max_body:
                raise self._too_large()
            if len(body) > UNCOUNTED:
                claim.buffer(len(body))
        except LimitExceeded as refusal:
            self._refuse(claim, refusal)

    def _refuse(self, claim: ReviewClaim, refusal: LimitExceeded) -> None:
        claim.refuse(refusal)
        self._body.clear()

    def _announced(self) -> int:
        # The parser allows any number of leading zeros, and `int` does not.
        return int(self._headers.get(b"content-length", b"").strip().lstrip(b"0") or 0)

    def _too_large(self) -> LimitExceeded:
        return LimitExceeded("max-review-size", f"the review is larger than {format_size(self._max_body)}B")

    def _ignore_upgrade(self, rest: bytes) -> None:
        """A client that offers HTTP/2 expects an answer all the same, but the parser has passed over its body."""
        assert self._parser is not None
        if self._headers.pop(b"upgrade", b"").strip().lower() != b"h2c":
            self._fail("this server speaks only HTTP/1.1")
            return
        lines = [b"%b %b HTTP/1.1" % (self._parser.get_method(), self._target), b"Connection: close"]
        lines += [b"%b: %b" % header for header in self._headers.items()]
        self._parser, self._target, self._head_size = HttpRequestParser(self), b"", 0
        self.feed(b"\r\n".join([*lines, b"", rest]))

    def _fail(self, cause: str) -> None:
        self._stop()
        self.ready.append(BadRequest(cause))

    def _stop(self) -> None:
        # The parser refers back to us, and the cycle would last until the next collection.
        self._parser = None
        self.mid_request = False
        self._body.clear()
        if self._review is not None:
            self._review.claim.release()
            self._review = None
