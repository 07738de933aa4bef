"""Raw JSON calls to the API server."""

import asyncio
import math
import socket
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Final
from urllib.parse import quote, urlencode

import aiohttp
import orjson
from yarl import URL

from proxy.kube.credentials import Credentials, in_cluster
from proxy.kube.errors import ApiError, ApiReplyTooLarge, ApiUnreachable, BadReply, ConfigError, KubeError
from proxy.kube.retry import Retries, parse_retry_after
from proxy.kube.tls import handshake_failure
from proxy.values.json import Json, text_at
from proxy.values.json_weight import weigh_json
from proxy.values.nesting import cut_text

__all__ = ["ApiError", "ApiUnreachable", "ConfigError", "KubeClient", "KubeError", "Query", "in_cluster"]

Query = Mapping[str, str] | Sequence[tuple[str, str]] | None
Meter = Callable[[int], None]
"""Is told how many bytes a call's buffers are about to take, and may refuse them with ReplyTooLarge."""

MAX_REPLY: Final = 64 << 20
_JSON: Final = "application/json"
# A page is parsed in one go, so its size is how long other reviews may have to wait: about 3 ms.
_PAGE_BYTES: Final = 512 << 10
_LARGEST_PAGE: Final = 2 << 20
_FIRST_PAGE: Final = 100
_KEPT_OF_AN_ERROR: Final = 16 << 10
_KEEP_ALIVE: Final = {
    getattr(socket, "TCP_KEEPIDLE", None) or vars(socket)["TCP_KEEPALIVE"]: 15,  # The second is macOS's name.
    socket.TCP_KEEPINTVL: 5,
    socket.TCP_KEEPCNT: 3,
}


def unmetered(_: int) -> None:
    pass


class KubeClient:
    def __init__(self, credentials: Credentials) -> None:
        self.server = credentials.server
        self.context_namespace = credentials.namespace
        """Where kubectl would put an object that names no namespace. Empty if the context does not say."""
        self.calls = 0
        """How many requests were sent, watches included."""
        self._credentials = credentials
        # Watches hold connections, so callers set their own bounds.
        connector = aiohttp.TCPConnector(limit=0, socket_factory=_probed_socket)
        self._session = aiohttp.ClientSession(connector=connector, trust_env=False)

    @classmethod
    async def connect(cls, kubeconfig: Path | Sequence[Path] | None, context: str | None = None) -> "KubeClient":
        """From one kubeconfig, from several, or from the Pod's ServiceAccount. It makes no call. Raises ConfigError."""
        credentials = Credentials([kubeconfig] if isinstance(kubeconfig, Path) else kubeconfig or (), context)
        await credentials.read()
        return cls(credentials)

    async def close(self) -> None:
        await self._credentials.close()
        await self._session.close()

    async def request(
        self,
        method: str,
        path: str,
        *,
        query: Query = None,
        body: Json = None,
        content_type: str = _JSON,
        accept: str = _JSON,
        timeout: float = 10,
    ) -> Json:
        """`path` is sent as it is. `body` is JSON data or bytes. Raises a KubeError."""
        data = await self.read(method, path, query, body, content_type, accept, timeout)
        return parse_reply(data)

    async def read(
        self,
        method: str,
        path: str,
        query: Query = None,
        body: Json = None,
        content_type: str = _JSON,
        accept: str = _JSON,
        timeout: float = 10,
        limit: int = MAX_REPLY,
        meter: Meter = unmetered,
    ) -> bytes:
        headers = {"Accept": accept}
        if body is not None:
            headers["Content-Type"] = content_type
            body = body if isinstance(body, bytes) else orjson.dumps(body)
        async with self._open(method, path, query, headers, body, timeout) as response:
            return await _read_all(response, limit, meter)

    async def get_if_changed(self, path: str, accept: str, etag: str) -> tuple[Json, str] | None:
        """The reply and its ETag, or None if `etag` still names it."""
        headers = {"Accept": accept} | ({"If-None-Match": etag} if etag else {})
        try:
            async with self._open("GET", path, None, headers, None, 10) as response:
                return parse_reply(await _read_all(response, MAX_REPLY)), response.headers.get("ETag", "")
        except ApiError as error:
            if error.status != 304:
                raise
            return None

    async def list_pages(
        self,
        path: str,
        *,
        query: Query = None,
        accept: str = _JSON,
        timeout: float = 10,
        limit: int = MAX_REPLY,
        meter: Meter = unmetered,
        read_ahead: Meter | None = None,
        first_page: int = _FIRST_PAGE,
    ) -> AsyncGenerator[Json, None]:
        """The pages of one consistent list, each with `items`. `timeout` and `limit` are for a page.

        With `read_ahead`, the next page is fetched while the caller works on this one, and is counted there.
        """
        count, resume = first_page, ""
        early: asyncio.Task[bytes] | None = None

        async def fetch(counted_in: Meter) -> bytes:
            pairs = [*_pairs(query), ("limit", str(count)), *([("continue", resume)] if resume else [])]
            most = limit if count == 1 else min(limit, _LARGEST_PAGE)
            return await self.read("GET", path, pairs, accept=accept, timeout=timeout, limit=most, meter=counted_in)

        try:
            while True:
                try:
                    data = await (early or fetch(meter))
                    if len(data) > 2 * _PAGE_BYTES:  # A usual page is parsed and handed on with no pause between.
                        meter(len(data) + weigh_json(data))
                except ApiReplyTooLarge:
                    if count == 1:
                        raise
                    count = max(count // 10, 1)
                    continue
                finally:
                    early = None
                    if read_ahead:
                        read_ahead(0)
                page = _parse_page(data)
                if items := len(page["items"]):
                    count = min(max(_PAGE_BYTES * items // len(data), 1), 2000)
                resume = text_at(page, "metadata", "continue")
                del data
                if resume and read_ahead:
                    early = asyncio.create_task(fetch(read_ahead))
                yield page
                if not resume:
                    return
        finally:
            if early:
                early.cancel()
                await asyncio.gather(early, return_exceptions=True)

    @asynccontextmanager
    async def watch(
        self,
        path: str,
        version: str,
        *,
        query: Query = None,
        seconds: int,
        accept: str = _JSON,
        meter: Meter = unmetered,
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """Entered once the API server has accepted the watch. Gives one line an event, for about `seconds`."""
        options = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": version}
        pairs = [*_pairs(query), *options.items(), ("timeoutSeconds", str(seconds))]
        async with self._open("GET", path, pairs, {"Accept": accept}, None, seconds + 5) as response:
            yield _lines(response, meter)

    @asynccontextmanager
    async def _open(
        self, method: str, path: str, query: Query, headers: dict[str, str], body: bytes | None, timeout: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        # `encoded` keeps yarl from resolving dot segments and escapes, which would change what was authorized.
        target = f"{path}?{urlencode(pairs, quote_via=quote)}" if (pairs := _pairs(query)) else path
        headers["User-Agent"] = "admission-proxy"
        headers["Accept-Encoding"] = "identity"
        retries = Retries(timeout)
        try:
            while True:
                identity = await self._credentials.identity()
                self.calls += 1
                async with self._session.request(
                    method,
                    URL(self.server + target, encoded=True),
                    headers=[*headers.items(), *identity.headers],
                    data=body,
                    allow_redirects=False,
                    ssl=identity.tls,
                    proxy=self._credentials.proxy,
                    server_hostname=self._credentials.server_name,
                    read_bufsize=1 << 16,
                    timeout=aiohttp.ClientTimeout(total=retries.time_left, sock_connect=5, ceil_threshold=math.inf),
                ) as response:
                    if 200 <= response.status < 300:
                        yield response
                        return
                    if response.status == 401:
                        self._credentials.rejected(identity)
                    refusal = _api_error(response.status, await _read_all(response, MAX_REPLY))
                if not await retries.wait(_retry_delay(method, response)):
                    raise refusal
        except (aiohttp.ClientError, OSError) as error:
            raise ApiUnreachable(f"the API server cannot be reached ({_cause(error)})") from None


def _probed_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """The kernel ends it half a minute after its peer has gone in silence, which a quiet watch could not tell."""
    family, kind, protocol, _, _ = address
    made = socket.socket(family, kind, protocol)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEP_ALIVE.items():
        made.setsockopt(socket.IPPROTO_TCP, option, value)
    return made


def _cause(error: Exception) -> str:
    """It holds no text of the peer's."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    return handshake_failure(error) or type(error).__name__


def parse_reply(data: bytes) -> Json:
    """One object that a tenant has nested deeply must not spoil the list or the watch that brings it."""
    try:
        try:
            return orjson.loads(data)
        except orjson.JSONDecodeError as error:
            if not error.msg.startswith("depth limit"):
                raise
            return orjson.loads(cut_text(data))
    except orjson.JSONDecodeError:
        raise BadReply("the reply is not JSON") from None


def _parse_page(data: bytes) -> Json:
    page = parse_reply(data)
    if type(page) is not dict or "items" not in page:
        raise BadReply("the reply is not a list")
    items = page["items"] = page["items"] or []
    if type(items) is not list or not all(type(item) is dict for item in items):
        raise BadReply("the reply is not a list")
    return page


def _pairs(query: Query) -> list[tuple[str, str]]:
    return list(query.items() if isinstance(query, Mapping) else query or ())


def _retry_delay(method: str, response: aiohttp.ClientResponse) -> float | None:
    """None if the call must not be sent again. A write that ended in another 5xx than 503 may have been stored."""
    asked = parse_retry_after(response.headers.get("Retry-After", ""))
    if response.status == 429:
        return asked or 0
    return asked if response.status == 503 or (response.status >= 500 and method == "GET") else None


def _api_error(status: int, data: bytes) -> ApiError:
    try:
        details = parse_reply(data)
    except BadReply:
        details = None
    return ApiError(status, text_at(details, "reason"), text_at(details, "message"), data[:_KEPT_OF_AN_ERROR])


async def _read_all(response: aiohttp.ClientResponse, limit: int, meter: Meter = unmetered) -> bytes:
    chunks, size = [], 0
    async for chunk in response.content.iter_any():
        size += len(chunk)
        if size > limit:
            raise ApiReplyTooLarge(f"the reply is past {limit} bytes")
        meter(2 * size)  # Joining the chunks copies them.
        chunks.append(chunk)
    return b"".join(chunks)


async def _lines(response: aiohttp.ClientResponse, meter: Meter) -> AsyncIterator[bytes]:
    """aiohttp's own line reader stops at 512 KiB, which one ConfigMap can exceed."""
    begun = bytearray()
    async for chunk in response.content.iter_any():
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            if line := bytes(begun) + end:
                begun.clear()
                yield line
        begun += rest
        meter(3 * len(begun))  # Ending the line copies it twice.
        if len(begun) > MAX_REPLY:
            raise ApiReplyTooLarge(f"an event is past {MAX_REPLY} bytes")
