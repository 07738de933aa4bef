"""A forward proxy that gives a neighbour the egress guard through HTTP_PROXY and HTTPS_PROXY."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Final

import structlog

from proxy.documents.files import InputError
from proxy.egress.guard import EgressGuard, EgressRefused
from proxy.egress.rules.origins import Trust
from proxy.egress.rules.url import Origin, Url, UrlRefused, parse_origin, split_url
from proxy.model.memory_budget import Holding, MemoryBudget, Tenure
from proxy.model.sample import Sample
from proxy.settings.types import Address
from proxy.sidecar.forward_proxy.messages import Malformed, RequestHead, own_response, read_request_head
from proxy.sidecar.forward_proxy.relay import BUFFER, NEIGHBOUR, NoMemory, Relay, RelayEnd, room_to_back_up
from proxy.sidecar.settings import EgressListenerSettings

log = structlog.get_logger()

_BROKEN: Final = (OSError, EOFError, asyncio.LimitOverrunError, Malformed)
_LINGER: Final = 1.0
_CONNECTION_WEIGHT: Final = BUFFER + (16 << 10)
"""The longest head, two sockets and their tasks."""
_BAD_GATEWAY: Final = "502 Bad Gateway"
_TIMED_OUT: Final = "504 Gateway Timeout"


class _Declined(Exception):
    """The request gets an answer of ours."""

    def __init__(self, status: str, reason: str, origin: Origin | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.origin = origin


class EgressListener:
    def __init__(self, settings: EgressListenerSettings, guard: EgressGuard, budget: MemoryBudget) -> None:
        self._memory = budget.account("egress listener", Tenure.LIVE, bound=budget.total // 2)
        self._settings = settings
        self._guard = guard
        self._server: asyncio.Server | None = None
        self._handlers: set[asyncio.Task[None]] = set()
        self._open = 0
        self._results: Counter[str] = Counter()

    async def start(self) -> Address:
        """Listens, and returns where. Raises InputError if the address is taken."""
        wanted = self._settings.egress_listen
        assert wanted is not None
        try:
            self._server = await asyncio.start_server(self._accept, wanted.host, wanted.port, limit=BUFFER)
        except OSError as error:
            raise InputError(f"egress-listen: cannot listen on {wanted}: {error.strerror}") from None
        address = Address(*self._server.sockets[0].getsockname()[:2])
        self._guard.forbid(*address)
        return address

    async def close(self) -> None:
        if self._server is not None:
            self._server.close()
        for handler in self._handlers:
            handler.cancel()
        await asyncio.gather(*self._handlers, return_exceptions=True)

    def samples(self) -> Iterable[Sample]:
        yield Sample("egress_listener_connections", "gauge", "Open connections to the egress listener.", self._open)
        for result, count in self._results.items():
            yield Sample(
                "egress_listener_requests", "counter", "Requests to the egress listener.", count, {"result": result}
            )

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._handlers) >= 2 * self._settings.egress_max_connections:
            writer.close()  # Even those that wait only to read their refusal have a bound.
            return
        handler = asyncio.create_task(self._handle(RelayEnd(reader, writer)))
        self._handlers.add(handler)
        handler.add_done_callback(self._handlers.discard)

    async def _handle(self, client: RelayEnd) -> None:
        try:
            try:
                await self._serve_within_limits(client)
            except _Declined as declined:
                await self._decline(client, declined)
        except _BROKEN:
            pass  # A peer left or fell silent, and nobody is left to tell.
        except Exception:
            log.exception("the egress listener dropped a connection")
        finally:
            client.writer.transport.abort()

    async def _serve_within_limits(self, client: RelayEnd) -> None:
        settings = self._settings
        if self._open >= settings.egress_max_connections:
            raise _Declined("503 Service Unavailable", "too many connections are open (egress-max-connections)")
        weight = Holding(self._memory, NEIGHBOUR)
        if not weight.grow(_CONNECTION_WEIGHT):
            raise _no_memory()
        self._open += 1
        try:
            async with asyncio.timeout(settings.egress_idle_timeout):
                head = await _read_head(client)
            url = self._destination(head)
            origin = await self._connect(url.origin)
            try:
                await self._relay(client, origin, head, url)
            finally:
                origin.writer.transport.abort()
        finally:
            self._open -= 1
            weight.release()

    async def _relay(self, client: RelayEnd, origin: RelayEnd, head: RequestHead, url: Url) -> None:
        self._results["passed"] += 1
        log.debug("egress passed", origin=str(url.origin))
        loop, patience = asyncio.get_running_loop(), self._settings.egress_idle_timeout
        idle = asyncio.timeout(patience)

        def stay_open() -> None:
            if not idle.expired():
                idle.reschedule(loop.time() + patience)

        relay = Relay(client, origin, stay_open, self._memory)
        try:
            async with idle:
                await (relay.tunnel() if head.method == "CONNECT" else relay.exchange(head, url))
                for peer in (client, origin) if head.method == "CONNECT" else (client,):
                    peer.writer.close()
                    await peer.writer.wait_closed()  # What is still buffered goes out first.
        except _BROKEN as error:
            if relay.answered:
                raise
            if isinstance(error, NoMemory):
                raise _no_memory() from None
            if idle.expired():
                raise _Declined(_TIMED_OUT, "no response came within egress-idle-timeout", url.origin) from None
            reason = str(error) if isinstance(error, Malformed) else "the origin gave no response"
            raise _Declined(_BAD_GATEWAY, reason, url.origin) from None

    def _destination(self, head: RequestHead) -> Url:
        try:
            if head.method == "CONNECT":
                return Url(self._tunnel_origin(head.target), "")
            origin, rest = split_url(head.target)
        except UrlRefused as error:
            raise _Declined("403 Forbidden", str(error)) from None
        if origin.scheme != "http":
            raise _Declined("403 Forbidden", "an https origin is reached through CONNECT", origin)
        # As the client wrote it: a signature may cover these bytes.
        return Url(origin, "/" + rest.partition("#")[0].removeprefix("/"))

    def _tunnel_origin(self, authority: str) -> Origin:
        """CONNECT names no scheme, so a host and port that are listed under either one pass."""
        secure = parse_origin(f"https://{authority}")
        plain = secure._replace(scheme="http")
        return plain if self._guard.permits(plain, Trust.ANYONE) else secure

    async def _connect(self, origin: Origin) -> RelayEnd:
        try:
            async with asyncio.timeout(self._settings.egress_idle_timeout):
                with room_to_back_up(self._memory):
                    connection = await self._guard.connect(origin, Trust.ANYONE)
        except NoMemory:
            raise _no_memory() from None
        except EgressRefused as error:
            raise _Declined("403 Forbidden", str(error), origin) from None
        except TimeoutError:
            raise _Declined(_TIMED_OUT, "the origin did not take the connection in time", origin) from None
        except OSError as error:
            reason = f"the origin could not be reached ({type(error).__name__})"
            raise _Declined(_BAD_GATEWAY, reason, origin) from None
        return RelayEnd(*await asyncio.open_connection(sock=connection, limit=BUFFER))

    async def _decline(self, client: RelayEnd, declined: _Declined) -> None:
        failed = declined.status in (_BAD_GATEWAY, _TIMED_OUT)
        self._results["failed" if failed else "refused"] += 1
        # The origin alone: a path or a query may hold the neighbour's credentials.
        where = {"origin": str(declined.origin)} if declined.origin else {}
        log.warning("egress failed" if failed else "egress refused", reason=str(declined), **where)
        if client.writer.is_closing():
            return
        client.writer.write(own_response(declined.status, str(declined)))
        client.writer.write_eof()
        # Closing on unread bytes resets the connection, and the client would lose the answer.
        with suppress(TimeoutError):
            async with asyncio.timeout(_LINGER):
                while await client.reader.read(BUFFER):
                    pass


def _no_memory() -> _Declined:
    return _Declined("503 Service Unavailable", "the proxy has no memory for more traffic (max-memory)")


async def _read_head(client: RelayEnd) -> RequestHead:
    try:
        return read_request_head(await client.reader.readuntil(b"\r\n\r\n"))
    except asyncio.LimitOverrunError:
        raise _Declined("431 Request Header Fields Too Large", f"the head is longer than {BUFFER} bytes") from None
    except Malformed as error:
        raise _Declined("400 Bad Request", str(error)) from None
