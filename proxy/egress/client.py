"""Calls through an aiohttp session that dials through the guard, with a bound on what is read."""

import asyncio
import socket
import ssl
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Final, NamedTuple

from aiohttp import (
    ClientConnectionError,
    ClientError,
    ClientPayloadError,
    ClientResponseError,
    ClientSession,
    ClientTimeout,
    DummyCookieJar,
    StreamReader,
)
from aiohttp.http import HttpProcessingError

from proxy.egress.connector import GuardedConnector, OutgoingCall, current_call, stand_in_url
from proxy.egress.guard import EgressGuard
from proxy.egress.limits import MOST_FOR_A_KEPT_CONNECTION, CallLimiter
from proxy.egress.rules.origins import Trust
from proxy.egress.rules.url import Origin, Url

_DEFAULT_HEADERS: Final = {"User-Agent": "admission-proxy", "Accept": "application/json", "Accept-Encoding": "gzip"}
_DEFAULT_POST_HEADERS: Final = {**_DEFAULT_HEADERS, "Content-Type": "application/json"}
_MALFORMED: Final = "the reply is cut short, or its HTTP or compression is malformed"


class CallFailed(Exception):
    """Its message is ours alone: the libraries' own quote the URL and what the peer sent."""


class ReplyTooLarge(CallFailed):
    pass


class ReplyMalformed(CallFailed):
    pass


class CallTimedOut(CallFailed):
    pass


class Response(NamedTuple):
    status: int
    raw_headers: Sequence[tuple[bytes, bytes]]
    body: bytes
    """Read only for a status of 2xx, unless the call asked for those of errors."""
    peer: str = ""
    """The address that answered."""

    @property
    def headers(self) -> dict[str, str]:
        """By lower-case name, with repeated ones joined."""
        values: dict[str, list[str]] = {}
        for name, value in self.raw_headers:
            values.setdefault(name.decode("latin-1").lower(), []).append(value.decode(errors="replace"))
        return {name: ", ".join(each) for name, each in values.items()}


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


@lru_cache(maxsize=1)
def _unverified_context() -> ssl.SSLContext:
    """For a registry that the operator lists and a policy calls insecure. Its connections are pooled apart."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    return context


class GuardedClient:
    """Each level of trust has a client, so no connection serves a call that could not have opened it."""

    def __init__(self, guard: EgressGuard, trust: Trust) -> None:
        self._guard = guard
        self._trust = trust
        self._limiter = CallLimiter()
        self._session: ClientSession | None = None

    async def request(
        self,
        method: str,
        url: Url,
        *,
        headers: Sequence[tuple[str, str]] = (),
        body: bytes | None,
        ca_bundle: str,
        server_name: str = "",
        verifies_tls: bool = True,
        max_size: int,
        timeout: float,
        repeatable: bool,
        meter: Callable[[int], None] = lambda _: None,
        reads_errors: bool = False,
    ) -> Response:
        """`headers` have passed `check_header`. Raises EgressRefused or CallFailed.

        A `repeatable` request is sent again if a kept connection turns out to be closed. `meter` is told how many bytes
        the reply's buffers are about to take, and what it raises ends the call.
        """
        origin = url.origin
        tls = None
        if origin.scheme == "https":
            tls = tls_context(ca_bundle) if verifies_tls else _unverified_context()
        session = self._session or self._open_session()
        deadline = asyncio.timeout(timeout)
        call = OutgoingCall(origin, repeatable, deadline)
        send = partial(
            session.request,
            method,
            stand_in_url(url),
            headers=_with_defaults(method, origin, headers) if headers else _only_defaults(method, origin),
            skip_auto_headers=("Content-Type",) if method == "GET" and body else None,
            data=body or None,
            ssl=tls or True,
            server_hostname=(server_name or origin.host).removesuffix(".") if tls else None,
            allow_redirects=False,
        )
        keep = False
        place_at_origin, token = self._limiter.enter(origin), current_call.set(call)
        try:
            async with deadline, place_at_origin, self._limiter.overall:
                try:
                    response = await send()
                except ClientConnectionError:
                    if not call.may_repeat:
                        raise
                    response = await send()  # aiohttp itself repeats no POST.
                try:
                    call.body = response.content
                    is_read = response.status // 100 == 2 or (reads_errors and response.status >= 400)
                    if is_read and call.malformed:
                        raise ReplyMalformed(_MALFORMED)
                    content = await _read(response.content, max_size, meter) if is_read else b""
                finally:
                    response.release()
                sent = len(url.target) + len(body or b"") + sum([len(value) for _, value in headers])
                keep = tls is None or sent + len(content) <= MOST_FOR_A_KEPT_CONNECTION
                return Response(
                    response.status, response.raw_headers, content, call.watcher.peer if call.watcher else ""
                )
        except TimeoutError:
            if call.malformed:
                raise ReplyMalformed(_MALFORMED) from None
            raise CallTimedOut(f"no whole reply came within {timeout:.3g}s") from None
        except (ClientPayloadError, ClientResponseError, HttpProcessingError):
            raise ReplyMalformed(_MALFORMED) from None
        except (ClientError, OSError) as error:
            raise CallFailed(_describe(error)) from None
        finally:
            current_call.reset(token)
            self._limiter.leave(origin)
            self._connector.finish(call, keep=keep)

    async def close(self) -> None:
        if self._session is not None:
            session, self._session = self._session, None
            await session.close()

    def _open_session(self) -> ClientSession:
        """A session needs a running loop, so the first call makes it."""
        self._connector = GuardedConnector(self._guard, self._trust)
        self._session = ClientSession(
            connector=self._connector, cookie_jar=DummyCookieJar(), trust_env=False, timeout=ClientTimeout(total=None)
        )
        return self._session


def _with_defaults(method: str, origin: Origin, headers: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    defaults = _DEFAULT_HEADERS if method == "GET" else _DEFAULT_POST_HEADERS
    # aiohttp keeps a repeated header only if its name is spelt the same each time.
    spellings: dict[str, str] = {}
    given = [(spellings.setdefault(name.lower(), name), value) for name, value in headers]
    return [
        ("Host", origin.authority),
        *given,
        *[(name, value) for name, value in defaults.items() if name.lower() not in spellings],
    ]


@lru_cache(maxsize=64)
def _only_defaults(method: str, origin: Origin) -> tuple[tuple[str, str], ...]:
    """Given headers may hold credentials, so those are not remembered."""
    return tuple(_with_defaults(method, origin, ()))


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
