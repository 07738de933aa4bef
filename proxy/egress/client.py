"""HTTP/1.1 over the guard's connections, with a bound on what is read.

It uses aiohttp's parser without its session. So there are no redirects, proxies, cookies or rewritten URLs to turn
off, and a call takes about half the processor time.
"""

import asyncio
import socket
import ssl
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Final, NamedTuple

from aiohttp import ClientConnectionError, ClientError, ClientPayloadError, StreamReader
from aiohttp.http import HttpProcessingError, RawResponseMessage
from aiohttp.streams import EofStream

from proxy.egress.connection import ServiceConnection
from proxy.egress.guard import EgressGuard
from proxy.egress.pool import CallLimiter, ConnectionPool, Peer
from proxy.egress.rules.origins import Trust
from proxy.egress.rules.url import Url

_DEFAULT_HEADERS: Final = {
    "user-agent": "User-Agent: admission-proxy\r\n",
    "accept": "Accept: application/json\r\n",
    "accept-encoding": "Accept-Encoding: gzip\r\n",
}
_DEFAULT_POST_HEADERS: Final = {**_DEFAULT_HEADERS, "content-type": "Content-Type: application/json\r\n"}
_MOST_FOR_A_KEPT_CONNECTION: Final = 64 << 10
"""The buffers of a TLS connection stay as large as the most that it has carried."""


class CallFailed(Exception):
    """Its message is ours alone: the libraries' own quote the URL and what the peer sent."""


class ReplyTooLarge(CallFailed):
    pass


class ReplyMalformed(CallFailed):
    pass


class CallTimedOut(CallFailed):
    pass


class Response(NamedTuple):
    head: RawResponseMessage
    body: bytes
    """Read only for a status of 2xx."""

    @property
    def status(self) -> int:
        return self.head.code

    @property
    def headers(self) -> dict[str, str]:
        """By lower-case name, with repeated ones joined."""
        return {name.lower(): ", ".join(self.head.headers.getall(name)) for name in self.head.headers}


@lru_cache(maxsize=64)
def tls_context(ca_bundle: str) -> ssl.SSLContext:
    """Trusts the bundle alone, or the system's roots when it is empty. Raises CallFailed."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if ca_bundle:
            context.load_verify_locations(cadata=ca_bundle.encode("ascii", "ignore").decode())
        else:
            context.load_default_certs()
    except (ssl.SSLError, ValueError):
        raise CallFailed("the CA bundle holds no PEM certificate") from None
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    # As in Go, which these bundles were made for: any certificate of the bundle is an anchor, not only a root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


class GuardedClient:
    """Each level of trust has a client, so no connection serves a call that could not have opened it."""

    def __init__(self, guard: EgressGuard, trust: Trust) -> None:
        self._pool = ConnectionPool(guard, trust)
        self._places = CallLimiter()

    async def request(
        self,
        method: str,
        url: Url,
        *,
        headers: Sequence[tuple[str, str]] = (),
        body: bytes | None,
        ca_bundle: str,
        server_name: str = "",
        max_size: int,
        timeout: float,
        repeatable: bool,
        meter: Callable[[int], None] = lambda _: None,
    ) -> Response:
        """`headers` have passed `check_header`. Raises EgressRefused or CallFailed.

        A `repeatable` request is sent again if a kept connection turns out to be closed. `meter` is told how many bytes
        the reply's buffers are about to take, and what it raises ends the call.
        """
        peer = Peer(url.origin, tls_context(ca_bundle) if url.origin.scheme == "https" else None, server_name)
        message = _message(method, url, headers, body or b"")
        place_at_origin, place = self._places.enter(url.origin)
        try:
            async with asyncio.timeout(timeout), place_at_origin, place:
                if (kept := self._pool.take(peer)) is not None:
                    try:
                        return await self._exchange(peer, kept, message, max_size, meter)
                    except (ClientConnectionError, EofStream):
                        if not repeatable:
                            raise
                return await self._exchange(peer, await self._pool.open(peer), message, max_size, meter)
        except TimeoutError:
            raise CallTimedOut(f"no whole reply came within {timeout:.3g}s") from None
        except (ClientPayloadError, HttpProcessingError):
            raise ReplyMalformed("the reply is cut short, or its HTTP or compression is malformed") from None
        except (ClientError, EofStream, OSError) as error:
            raise CallFailed(_describe(error)) from None
        finally:
            self._places.leave(url.origin)

    async def close(self) -> None:
        self._pool.close()

    async def _exchange(
        self, peer: Peer, connection: ServiceConnection, message: bytes, max_size: int, meter: Callable[[int], None]
    ) -> Response:
        try:
            connection.send(message)
            head, content = await connection.read()
            while head.code < 200 and head.code != 101:
                head, content = await connection.read()
            body = await _read(content, max_size, meter) if head.code // 100 == 2 else b""
        except BaseException:
            connection.abort()
            raise
        if peer.tls is not None and len(message) + len(body) > _MOST_FOR_A_KEPT_CONNECTION:
            connection.abort()
        else:
            self._pool.give_back(peer, connection)
        return Response(head, body)


def _message(method: str, url: Url, headers: Sequence[tuple[str, str]], body: bytes) -> bytes:
    defaults = dict(_DEFAULT_HEADERS if method == "GET" else _DEFAULT_POST_HEADERS)
    lines = [f"{method} {url.target} HTTP/1.1\r\nHost: {url.origin.authority}\r\n"]
    for name, value in headers:
        defaults.pop(name.lower(), None)
        lines.append(f"{name}: {value}\r\n")
    if body or method != "GET":
        lines.append(f"Content-Length: {len(body)}\r\n")
    return "".join([*lines, *defaults.values(), "\r\n"]).encode() + body


async def _read(content: StreamReader, max_size: int, meter: Callable[[int], None]) -> bytes:
    """Counts after decompression and while streaming: a few kilobytes of gzip can hold gigabytes."""
    chunks = []
    size = 0
    while chunk := await content.readany():
        size += len(chunk)
        if size > max_size:
            raise ReplyTooLarge(f"the reply is larger than {max_size} bytes")
        meter(2 * size)  # Joining the chunks copies them.
        chunks.append(chunk)
    return b"".join(chunks)


def _describe(error: Exception) -> str:
    cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
    if isinstance(cause, ssl.SSLCertVerificationError):
        # A mismatch's text goes on to quote the name.
        return f"the certificate was not accepted: {cause.verify_message.partition(',')[0]}"
    if isinstance(cause, socket.gaierror):
        return "the host's name did not resolve"
    return f"the call failed with {type(cause).__name__}"
