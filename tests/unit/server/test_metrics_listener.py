import asyncio
from contextlib import asynccontextmanager

import pytest

from proxy.model.memory_budget import MemoryBudget
from proxy.server.http import metrics_listener
from proxy.server.http.connection import Page
from proxy.server.http.listener import bind
from proxy.server.http.metrics_listener import MetricsListener
from proxy.server.settings import ServerLimits
from proxy.settings.types import Address
from tests.support.waiting import PATIENCE, skip_ahead, soon

GET = b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"


@asynccontextmanager
async def listening(body=b"ok\n", **limits):
    budget, writers = MemoryBudget(), []

    async def send(data):
        reader, writer = await asyncio.open_connection(*socket.getsockname())
        writers.append(writer)
        writer.write(data)
        return reader, writer

    with bind(Address("127.0.0.1", 0)) as socket:
        listener = MetricsListener(socket, lambda *_: Page(200, body), ServerLimits(**limits), budget)
        running = asyncio.create_task(listener.run())
        try:
            yield listener, send
        finally:
            running.cancel()
            await asyncio.wait([running])
            for writer in writers:
                writer.close()
    await soon(lambda: budget.used == 0)


async def test_a_connection_serves_many_requests_and_is_closed_when_idle(monkeypatch):
    async with listening(idle_timeout=600) as (listener, send):
        reader, writer = await send(b"")
        for _ in range(300):
            writer.write(GET)
            assert (await reader.readuntil(b"ok\n")).startswith(b"HTTP/1.1 200")
        skip_ahead(monkeypatch, 601)
        assert await asyncio.wait_for(reader.read(), 20) == b""
        assert not any(listener.cut.values())


@pytest.mark.parametrize("head", [GET[:-2] + b"A: %b\r\n" % (b"b" * 1000) * 9, b"junk\r\n\r\n"], ids=["long", "junk"])
async def test_a_bad_head_gets_400_and_no_log_line(head, caplog, capsys):
    async with listening() as (_, send):
        reader, _ = await send(head)
        assert b" 400 " in await asyncio.wait_for(reader.readline(), PATIENCE)
    assert (caplog.text, capsys.readouterr().err) == ("", "")


async def test_dripping_does_not_extend_the_time_for_a_request():
    async with listening(read_timeout=0.1) as (listener, send):
        _, writer = await send(GET[:-2] + b"A: ")
        await soon(lambda: writer.write(b"b") or listener.cut["timeout"])


async def test_a_client_that_does_not_take_its_answer_is_charged_and_cut_off(monkeypatch):
    async with listening(bytes(32 << 20), read_timeout=60) as (listener, send):
        await send(GET)
        await soon(lambda: listener.account.used > 32 << 20)
        skip_ahead(monkeypatch, 61)
        await soon(lambda: listener.cut["timeout"] and not listener.connections)


async def test_a_probe_takes_the_place_of_the_oldest_connection(monkeypatch):
    monkeypatch.setattr(metrics_listener, "GRACE", 0.05)
    async with listening(max_connections=2) as (listener, send):
        oldest, _ = await send(b"")
        await send(b"GET")
        probe, _ = await send(GET)
        assert b" 200 " in await probe.readline()
        assert (len(listener.connections), listener.cut["displaced"]) == (2, 1)
        assert await oldest.read() == b""
