"""The HTTP/1.1 heads that pass through the egress listener. Any that could be read in two ways is refused."""

import re
from typing import Final, NamedTuple

from proxy.egress.rules.headers import CONTROL, HOP_BY_HOP, TOKEN
from proxy.egress.rules.url import Url

Headers = list[tuple[str, str]]

_REQUEST_LINE: Final = re.compile(r"([A-Z]+) ([!-~]+) (HTTP/1\.[01])")
_STATUS_LINE: Final = re.compile(r"HTTP/1\.[01] ([0-9]{3})( [^\r\n]*)?")
_LENGTH: Final = re.compile(r"[0-9]{1,18}")
_CHUNK_SIZE: Final = re.compile(rb"([0-9A-Fa-f]{1,15})(;[^\r\n]*)?\r\n")
_FRAMING: Final = frozenset(("content-length", "transfer-encoding"))


class Malformed(Exception):
    """Its message quotes nothing of the message."""


class RequestHead(NamedTuple):
    method: str
    target: str
    version: str
    headers: Headers
    body_length: int | None
    """None for a chunked body."""

    def for_origin(self, url: Url) -> bytes:
        """`Host` comes from the URL that was checked, whatever the client wrote."""
        headers = [header for header in _end_to_end(self.headers) if header[0].lower() != "host"]
        return _closing_head(f"{self.method} {url.target} {self.version}", [("Host", url.origin.authority), *headers])


def read_request_head(head: bytes) -> RequestHead:
    first, headers = _read(head)
    line = _REQUEST_LINE.fullmatch(first)
    if line is None:
        raise Malformed("the request line is malformed")
    match [(name.lower(), value.lower()) for name, value in headers if name.lower() in _FRAMING]:
        case []:
            length: int | None = 0
        case [("content-length", digits)] if _LENGTH.fullmatch(digits):
            length = int(digits)
        case [("transfer-encoding", "chunked")]:
            length = None
        case _:
            raise Malformed("the body needs one plain Content-Length, or else Transfer-Encoding: chunked")
    return RequestHead(line[1], line[2], line[3], headers, length)


def response_head_for_client(head: bytes) -> tuple[bytes, bool]:
    """The head to pass on, and whether it is the final one."""
    first, headers = _read(head)
    line = _STATUS_LINE.fullmatch(first)
    if line is None or line[1] == "101":
        raise Malformed("the origin's status line is malformed")
    return (head, False) if line[1].startswith("1") else (_closing_head(first, _end_to_end(headers)), True)


def chunk_size(line: bytes) -> int:
    size = _CHUNK_SIZE.fullmatch(line)
    if size is None:
        raise Malformed("a chunk's size is malformed")
    return int(size[1], 16)


def own_response(status: str, text: str) -> bytes:
    body = f"admission-proxy: {text}\n".encode()
    headers = [("Content-Type", "text/plain; charset=utf-8"), ("Content-Length", str(len(body)))]
    return _closing_head(f"HTTP/1.1 {status}", headers) + body


def _read(head: bytes) -> tuple[str, Headers]:
    first, *lines = head.decode("latin-1").removesuffix("\r\n\r\n").split("\r\n")
    headers = []
    for line in lines:
        name, colon, value = line.partition(":")
        if not colon or not TOKEN.fullmatch(name) or CONTROL.search(value):
            raise Malformed("a header is malformed")
        headers.append((name, value.strip(" \t")))
    return first, headers


def _end_to_end(headers: Headers) -> Headers:
    options = ",".join(value for name, value in headers if name.lower() == "connection").lower().split(",")
    dropped = (HOP_BY_HOP | {option.strip() for option in options}) - _FRAMING
    return [(name, value) for name, value in headers if name.lower() not in dropped]


def _closing_head(first: str, headers: Headers) -> bytes:
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers)
    return f"{first}\r\n{lines}Connection: close\r\n\r\n".encode("latin-1")
