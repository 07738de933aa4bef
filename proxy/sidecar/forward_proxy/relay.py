"""Moving bytes between the egress listener's client and an origin, no faster than the slower side takes them."""

import asyncio
from asyncio import StreamReader, StreamWriter
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, Final, NamedTuple

from proxy.egress.rules.url import Url
from proxy.model.memory_budget import Account
from proxy.sidecar.forward_proxy.messages import ChunkedBody, Malformed, RequestHead, response_head_for_client

BUFFER: Final = 65536
"""The most that is read at a time, and the longest head."""
BACKED_UP: Final = 512 << 10
"""What one direction can come to hold while nothing takes its bytes: full buffers, and one more read of the loop's."""
NEIGHBOUR: Final = "(egress listener)"
"""The name under which the budget gives the neighbour's traffic a share."""


class RelayEnd(NamedTuple):
    reader: StreamReader
    writer: StreamWriter


class Relay:
    def __init__(self, client: RelayEnd, origin: RelayEnd, on_progress: Callable[[], None], memory: Account) -> None:
        self._memory = memory
        self._client = client
        self._origin = origin
        self._on_progress = on_progress
        for peer in (client, origin):
            # A send then lasts until the socket has taken it all, so nothing is buffered between sends.
            peer.writer.transport.set_write_buffer_limits(0)
        self.answered = False
        """Whether the client has had its final head, so that it is too late for an error page."""

    async def tunnel(self) -> None:
        self.answered = True
        await self._send(self._client, b"HTTP/1.1 200 Connection established\r\n\r\n")
        await _both(self._pour(self._client, self._origin), self._pour(self._origin, self._client), half_close=True)

    async def exchange(self, head: RequestHead, url: Url) -> None:
        """One request and its response. Whatever else the client sends was not checked, and goes nowhere."""
        await _both(self._request(head, url), self._response(), half_close=False)

    async def _request(self, head: RequestHead, url: Url) -> None:
        try:
            await self._send(self._origin, head.for_origin(url))
            await (self._chunks() if head.body_length is None else self._copy(head.body_length))
        except ConnectionError:
            if not self._origin.writer.is_closing():
                raise
            return  # The origin may have answered without reading the whole body.
        while await self._client.reader.read(BUFFER):
            pass
        raise ConnectionAbortedError  # As for other HTTP servers, a client that closes its side has left.

    async def _response(self) -> None:
        while not self.answered:
            head = response_head_for_client(await self._origin.reader.readuntil(b"\r\n\r\n"))
            self.answered = head.is_final
            await self._send(self._client, head.text)
        await self._pour(self._origin, self._client)

    async def _chunks(self) -> None:
        body = ChunkedBody(longest_gap=BUFFER)
        while not body.ended:
            if content := body.feed(await self._read_body(BUFFER)):
                await self._send(self._origin, b"%x\r\n%b\r\n" % (len(content), content))
        await self._send(self._origin, b"0\r\n\r\n")

    async def _copy(self, length: int) -> None:
        while length:
            data = await self._read_body(min(length, BUFFER))
            length -= len(data)
            await self._send(self._origin, data)

    async def _read_body(self, most: int) -> bytes:
        if data := await self._client.reader.read(most):
            return data
        raise Malformed("the request's body ended early")

    async def _pour(self, source: RelayEnd, sink: RelayEnd) -> None:
        while data := await source.reader.read(BUFFER):
            await self._send(sink, data)
        if not sink.writer.is_closing():
            sink.writer.write_eof()

    async def _send(self, peer: RelayEnd, data: bytes) -> None:
        if peer.writer.is_closing():
            raise ConnectionResetError
        peer.writer.write(data)
        if peer.writer.transport.get_write_buffer_size():
            with room_to_back_up(self._memory):
                await peer.writer.drain()
        self._on_progress()


class NoMemory(ConnectionError):
    pass


@contextmanager
def room_to_back_up(memory: Account) -> Iterator[None]:
    """For a wait during which one side's bytes pile up. Raises NoMemory."""
    if not memory.claim(NEIGHBOUR, BACKED_UP):
        raise NoMemory
    try:
        yield
    finally:
        memory.release(NEIGHBOUR, BACKED_UP)


async def _both(outward: Coroutine[Any, Any, None], inward: Coroutine[Any, Any, None], *, half_close: bool) -> None:
    """Runs the two directions until one fails or the inward one ends. With `half_close` both must end."""
    try:
        async with asyncio.TaskGroup() as group:
            sending = group.create_task(outward)
            await group.create_task(inward)
            if not half_close:
                sending.cancel()
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
