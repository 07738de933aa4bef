"""The HTTP/1.1 messages that pass through the egress listener. httptools refuses any that could be read in two ways."""

from contextlib import suppress
from typing import Final, NamedTuple

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser, HttpResponseParser

from proxy.egress.rules.headers import HOP_BY_HOP
from proxy.egress.rules.url import Url

_VERSIONS: Final = ("HTTP/1.0", "HTTP/1.1")
_FRAMING: Final = frozenset(("content-length", "transfer-encoding"))
# httptools knows a fixed list of methods, and has rules of its own for hosts. A proxy passes any method on, and the
# guard's reader alone judges the URL. So the parser gets this in place of a request's first line.
_ANY_REQUEST: Final = b"POST / HTTP/1.1\r\n"


class Malformed(Exception):
    """Its message quotes nothing of the message."""


class Header(NamedTuple):
    name: str
    value: str


class RequestHead(NamedTuple):
    method: str
    target: str
    version: str
    headers: list[Header]
    body_length: int | None
    """None for a chunked body."""

    def for_origin(self, url: Url) -> bytes:
        """`Host` comes from the URL that was checked, whatever the client wrote."""
        headers = [header for header in _end_to_end(self.headers) if header.name.lower() != "host"]
        first = f"{self.method} {url.target} {self.version}"
        return _closing_head(first, [Header("Host", url.origin.authority), *headers])


class ResponseHead(NamedTuple):
    text: bytes
    is_final: bool


class ChunkedBody:
    """Takes a chunked body apart. Extensions and trailers are dropped, as a proxy may, and so is all that follows."""

    def __init__(self, longest_gap: int) -> None:
        """`longest_gap` bounds the bytes between two pieces of content, since the parser collects a trailer whole."""
        self.ended = False
        self._longest_gap = longest_gap
        self._gap = 0
        self._pieces: list[bytes] = []
        self._parser = HttpRequestParser(self)
        self._parser.feed_data(_ANY_REQUEST + b"Transfer-Encoding: chunked\r\n\r\n")

    def feed(self, data: bytes) -> bytes:
        """The content among these bytes."""
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            if not self.ended:
                raise Malformed("a chunk is malformed") from None
        content = b"".join(self._pieces)
        self._pieces.clear()
        self._gap = 0 if content or self.ended else self._gap + len(data)
        if self._gap > self._longest_gap:
            raise Malformed("a chunk's extensions or the trailers are too long")
        return content

    def on_body(self, piece: bytes) -> None:
        if not self.ended:
            self._pieces.append(piece)

    def on_message_complete(self) -> None:
        self.ended = True


def read_request_head(head: bytes) -> RequestHead:
    first, _, rest = head.partition(b"\r\n")
    line = first.decode("latin-1")
    match line.split(" "):
        case [method, target, version] if (
            line.isascii() and line.isprintable() and method.isalpha() and method.isupper() and target
        ) and version in _VERSIONS:
            headers = _read_headers(HttpRequestParser, _ANY_REQUEST + rest)
        case _:
            raise Malformed("the request line is malformed")
    match [(name.lower(), value.lower()) for name, value in headers if name.lower() in _FRAMING]:
        case []:
            length: int | None = 0
        case [("content-length", digits)] if len(digits) <= 18:
            length = int(digits)
        case [("transfer-encoding", "chunked")]:
            length = None
        case _:
            raise Malformed("the body needs one plain Content-Length, or else Transfer-Encoding: chunked")
    return RequestHead(method, target, version, headers, length)


def response_head_for_client(head: bytes) -> ResponseHead:
    first = head.partition(b"\r\n")[0].decode("latin-1")
    version, _, status = first.partition(" ")
    if version not in _VERSIONS or status.startswith("101"):
        raise Malformed("the origin's status line is malformed")
    headers = _read_headers(HttpResponseParser, head)
    if status.startswith("1"):
        return ResponseHead(head, is_final=False)
    return ResponseHead(_closing_head(first, _end_to_end(headers)), is_final=True)


def own_response(status: str, text: str) -> bytes:
    body = f"admission-proxy: {text}\n".encode()
    headers = [Header("Content-Type", "text/plain; charset=utf-8"), Header("Content-Length", str(len(body)))]
    return _closing_head(f"HTTP/1.1 {status}", headers) + body


class _HeaderCollector:
    def __init__(self) -> None:
        self.headers: list[Header] = []
        self.complete = False

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append(Header(name.decode("latin-1"), value.decode("latin-1").strip(" \t")))

    def on_headers_complete(self) -> None:
        self.complete = True


def _read_headers(parser: type[HttpRequestParser | HttpResponseParser], head: bytes) -> list[Header]:
    collector = _HeaderCollector()
    try:
        with suppress(HttpParserUpgrade):  # The Upgrade header is not passed on, so no upgrade follows.
            parser(collector).feed_data(head)
    except HttpParserError:
        collector.complete = False
    if not collector.complete:
        raise Malformed("a header is malformed, or the body's length is given twice")
    return collector.headers


def _end_to_end(headers: list[Header]) -> list[Header]:
    options = ",".join(value for name, value in headers if name.lower() == "connection").lower().split(",")
    dropped = (HOP_BY_HOP | {option.strip() for option in options}) - _FRAMING
    return [header for header in headers if header.name.lower() not in dropped]


def _closing_head(first: str, headers: list[Header]) -> bytes:
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers)
    return f"{first}\r\n{lines}Connection: close\r\n\r\n".encode("latin-1")
