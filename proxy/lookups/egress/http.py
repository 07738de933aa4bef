"""HTTP over the guard's connections: no redirects, proxies or cookies, and a bound on what is read."""

import asyncio
import socket
import ssl
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Final, NamedTuple

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError
from yarl import URL

from proxy.lookups.egress.guard import EgressGuard
from proxy.values.egress_rules import Trust
from proxy.values.origin import Origin, Url

MAX_CONNECTIONS: Final = 512
MAX_CONNECTIONS_PER_ORIGIN: Final = 128
"""Below the total, so that one dead service leaves room for the others."""


class CallFailed(Exception):
    """Its message is ours alone: the libraries' own quote the URL and what the peer sent."""


class ReplyTooLarge(CallFailed):
    pass


class CallTimedOut(CallFailed):
    pass


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    """By lower-case name, with repeated ones joined."""
    body: bytes
    """Read only for a status of 2xx."""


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


class _GuardedConnector(aiohttp.BaseConnector):
    """aiohttp's pool, keyed by host, port and TLS context, with no way of its own to resolve or dial."""

    def __init__(self, guard: EgressGuard, trust: Trust) -> None:
        super().__init__(limit=MAX_CONNECTIONS, limit_per_host=MAX_CONNECTIONS_PER_ORIGIN)
        self._guard = guard
        self._trust = trust

    async def _create_connection(self, req: aiohttp.ClientRequest, traces: object, timeout: object) -> ResponseHandler:
        url = req.url
        origin = Origin(url.scheme, url.raw_host or "", url.port or 0)
        connection = await self._guard.connect(origin, self._trust)
        loop = asyncio.get_running_loop()
        try:
            _, protocol = await loop.create_connection(
                lambda: ResponseHandler(loop),
                sock=connection,
                ssl=req.ssl if req.is_ssl() else None,  # type: ignore[arg-type]
                server_hostname=origin.host.removesuffix(".") if req.is_ssl() else None,
            )
        except BaseException:
            connection.close()
            raise
        return protocol


class GuardedClient:
    """Each level of trust has a client, so no connection serves a call that could not have opened it."""

    def __init__(self, guard: EgressGuard, trust: Trust) -> None:
        self._guard = guard
        self._trust = trust
        self._session: aiohttp.ClientSession | None = None

    async def request(
        self,
        method: str,
        url: Url,
        *,
        headers: Sequence[tuple[str, str]],
        body: bytes | None,
        ca_bundle: str,
        max_size: int,
        timeout: float,
    ) -> Response:
        """Raises EgressRefused or CallFailed."""
        session = self._session or self._open()
        try:
            async with (
                asyncio.timeout(timeout),
                session.request(
                    method,
                    URL(str(url), encoded=True),
                    headers=headers,
                    data=body,
                    allow_redirects=False,
                    ssl=tls_context(ca_bundle) if url.origin.scheme == "https" else True,
                ) as response,
            ):
                content = await _read(response, max_size) if response.status // 100 == 2 else b""
                received = {name.lower(): ", ".join(response.headers.getall(name)) for name in response.headers}
                return Response(response.status, received, content)
        except TimeoutError:
            raise CallTimedOut(f"no whole reply came within {timeout:.3g}s") from None
        except (aiohttp.ClientError, HttpProcessingError, OSError, ValueError) as error:
            raise CallFailed(_describe(error)) from None

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()

    def _open(self) -> aiohttp.ClientSession:
        self._session = aiohttp.ClientSession(
            connector=_GuardedConnector(self._guard, self._trust),
            cookie_jar=aiohttp.DummyCookieJar(),
            trust_env=False,
            timeout=aiohttp.ClientTimeout(total=None),
            headers={"User-Agent": "admission-proxy", "Accept": "application/json"},
        )
        return self._session


async def _read(response: aiohttp.ClientResponse, max_size: int) -> bytes:
    """Counts after decompression and while streaming: a few kilobytes of gzip can hold gigabytes."""
    chunks = []
    size = 0
    async for chunk in response.content.iter_any():
        size += len(chunk)
        if size > max_size:
            raise ReplyTooLarge(f"the reply is larger than {max_size} bytes")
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
