import asyncio
import threading
from contextlib import asynccontextmanager

import pytest
from structlog.testing import capture_logs

from proxy.model.memory_budget import MemoryBudget
from proxy.settings.types import Address
from proxy.sidecar.forward_proxy.listener import EgressListener
from proxy.sidecar.settings import EgressListenerSettings
from tests.support import forbidden
from tests.support.ports import free_port
from tests.support.services import PaperNetwork, Service
from tests.support.waiting import soon

ORIGIN = "http://api.example"
TUNNEL = "CONNECT api.example:80 HTTP/1.1\r\n\r\n"


@pytest.fixture
def service():
    with Service() as running:
        yield running


@pytest.fixture
def network(service):
    return PaperNetwork(service)


class Client:
    def __init__(self, listener, address):
        self.listener, self.address, self.writers = listener, address, []

    async def send(self, text):
        reader, writer = await asyncio.open_connection(*self.address)
        self.writers.append(writer)
        writer.write(text.encode())
        return reader, writer

    async def ask(self, text):
        """All that comes back before the listener closes."""
        reader, writer = await self.send(text)
        reply = await asyncio.wait_for(reader.read(), 20)
        writer.close()
        return reply.decode()

    async def status(self, text):
        reader, writer = await self.send(text)
        line = await reader.readline()
        writer.close()
        return int(line.split()[1])

    def open_connections(self):
        return next(iter(self.listener.samples())).value


@asynccontextmanager
async def listening(guard, budget=None, **settings):
    chosen = EgressListenerSettings(Address("127.0.0.1", 0), **settings)
    listener = EgressListener(chosen, guard, budget or MemoryBudget())
    client = Client(listener, await listener.start())
    try:
        yield client
    finally:
        for writer in client.writers:
            writer.close()
        await listener.close()


async def test_no_forbidden_host_is_dialled(network):
    with capture_logs():
        async with listening(network.guard(*forbidden.PLAIN_ORIGINS)) as client:
            for host in forbidden.HOSTS + forbidden.LOOPBACK_HOSTS:
                wanted = 403 if host.isascii() and host.isprintable() else 400
                assert await client.status(f"GET http://{host}/ HTTP/1.1\r\n\r\n") == wanted, host
                assert await client.status(f"CONNECT {host}:443 HTTP/1.1\r\n\r\n") == wanted, host
    assert network.dialled == []


async def test_an_allowed_name_that_resolves_to_a_forbidden_address_is_not_dialled(network):
    async with listening(network.guard("http://*.example")) as client:
        for address in forbidden.ADDRESSES + forbidden.LOOPBACK_ADDRESSES:
            network.names["api.example"] = ["10.0.0.1", address]
            assert await client.status(f"GET {ORIGIN}/ HTTP/1.1\r\n\r\n") == await client.status(TUNNEL) == 403
    assert network.dialled == []


async def test_only_listed_origins_pass_and_a_refusal_is_logged_without_its_path(network):
    async with listening(network.guard(ORIGIN, "https://secure.example")) as client:
        with capture_logs() as logs:
            reply = await client.ask("GET http://other.example/?token=1 HTTP/1.1\r\n\r\n")
        assert reply.startswith("HTTP/1.1 403")
        assert logs == [
            {
                "event": "egress refused",
                "log_level": "warning",
                "origin": "http://other.example",
                "reason": "--allow-egress does not list the origin",
            }
        ]
        for line in (
            "CONNECT api.example:443",
            "GET http://secure.example:443/",
            "GET https://secure.example/",
            "GET /",
        ):
            assert await client.status(f"{line} HTTP/1.1\r\nHost: api.example\r\n\r\n") == 403
        assert network.dialled == []
        assert await client.status("CONNECT secure.example:443 HTTP/1.1\r\n\r\n") == 200


async def test_it_does_not_call_itself(network):
    address = Address("127.0.0.1", free_port())
    listener = EgressListener(EgressListenerSettings(address), network.guard(f"http://{address}"), MemoryBudget())
    client = Client(listener, await listener.start())
    assert await client.status(f"GET http://{address}/ HTTP/1.1\r\n\r\n") == 403
    await listener.close()


async def test_the_origin_gets_one_request_with_the_checked_host(network, service):
    head = "Host: inner.example\r\nProxy-Authorization: a\r\nConnection: X-Hop, Content-Length\r\nX-Hop: 1\r\nX-Kept: 2"
    second = "GET http://other.example/ HTTP/1.1\r\n\r\n"

    def keep_alive(call):
        call.reply({}, headers={"Connection": "keep-alive"})
        call.connection.settimeout(0.3)

    service.answer = keep_alive
    async with listening(network.guard(ORIGIN)) as client:
        reply = await client.ask(f"POST {ORIGIN}/a?b HTTP/1.1\r\n{head}\r\nContent-Length: 2\r\n\r\nhi{second}")
    assert reply.endswith("Connection: close\r\n\r\n{}")
    assert "keep-alive" not in reply
    [(method, target, headers, body)] = service.requests
    assert (method, target, body) == ("POST", "/a?b", b"hi")
    assert headers.items() == [
        ("Host", "api.example"),
        ("X-Kept", "2"),
        ("Content-Length", "2"),
        ("Connection", "close"),
    ]


async def test_a_chunked_body_and_an_interim_response_pass(network, service):
    async with listening(network.guard(ORIGIN)) as client:
        reader, writer = await client.send(
            f"PUT {ORIGIN}/ HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n"
        )
        assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 100")
        writer.write(b"2;note\r\nab\r\n1\r\nc\r\n0\r\nTrailer: 1\r\n\r\n")
        assert (await reader.read()).startswith(b"HTTP/1.1 200")
    assert service.requests[0].body == b"abc"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ("Content-Length: 1\r\nContent-Length: 2", 400),
        ("Content-Length: 1\r\nTransfer-Encoding: chunked", 400),
        ("Content-Length: +1", 400),
        ("Content-Length : 1", 400),
        ("A: b\nHost: other.example", 400),
        ("A: b\r\n folded", 400),
        pytest.param("A: " + "b" * 70000, 431, id="long"),
    ],
)
async def test_an_unclear_head_is_refused(network, headers, status):
    async with listening(network.guard(ORIGIN)) as client:
        assert await client.status(f"POST {ORIGIN}/ HTTP/1.1\r\n{headers}\r\n\r\n") == status
    assert network.dialled == []


async def test_an_origin_that_fails_gives_502(network, service):
    async with listening(network.guard(ORIGIN)) as client:
        for answer in (lambda call: call.wfile.write(b"junk\r\n\r\n"), lambda call: call.connection.shutdown(2)):
            service.answer = answer
            assert await client.status(f"GET {ORIGIN}/ HTTP/1.1\r\n\r\n") == 502
        network.service = None
        assert await client.status(TUNNEL) == 502


@pytest.mark.parametrize("opening", [f"GET {ORIGIN}/ HTTP/1.1\r\n\r\n", f"{TUNNEL}GET / HTTP/1.0\r\n\r\n"])
async def test_a_slow_reader_holds_the_origin_back_and_loses_nothing(network, service, opening):
    size, stalled = 64 << 20, threading.Event()

    def flood(call):
        call.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        call.connection.settimeout(0.3)
        left = size
        while left:
            try:
                left -= call.connection.send(bytes(min(left, 1 << 16)))
            except TimeoutError:
                stalled.set()

    service.answer = flood
    async with listening(network.guard(ORIGIN)) as client:
        reader, _ = await client.send(opening)
        await soon(stalled.is_set, timeout=10)
        received = 0
        while chunk := await reader.read(1 << 20):
            received += chunk.count(0)
    assert received == size


async def test_a_tunnel_carries_a_reply_after_its_client_has_finished_sending(network):
    async with listening(network.guard(ORIGIN)) as client:
        reader, writer = await client.send(f"{TUNNEL}GET / HTTP/1.1\r\n\r\n")
        writer.write_eof()
        assert (await reader.read()).endswith(b'{"ok": true}')
        await soon(lambda: client.open_connections() == 0)


async def test_connections_are_bounded(network):
    async with listening(network.guard(ORIGIN), egress_max_connections=2) as client:
        held = [await client.send(TUNNEL) for _ in range(2)]
        await soon(lambda: client.open_connections() == 2)
        assert await client.status(TUNNEL) == 503
        held[0][1].close()
        await soon(lambda: client.open_connections() == 1)
        assert await client.status(TUNNEL) == 200


@pytest.mark.parametrize("opening", ["", "GET http://api", TUNNEL, f"GET {ORIGIN}/ HTTP/1.1\r\n\r\n"])
async def test_a_silent_connection_is_closed(network, service, opening):
    service.answer = lambda call: call.hang()
    async with listening(network.guard(ORIGIN), egress_idle_timeout=0.1) as client:
        await client.ask(opening)
        await soon(lambda: client.open_connections() == 0)


async def test_a_client_that_leaves_frees_its_place(network, service):
    service.answer = lambda call: call.hang()
    async with listening(network.guard(ORIGIN)) as client:
        _, writer = await client.send(f"GET {ORIGIN}/ HTTP/1.1\r\n\r\n")
        await soon(lambda: service.requests)
        writer.close()
        await soon(lambda: client.open_connections() == 0, timeout=10)


@pytest.mark.parametrize(("rest", "target"), [("/a|b?q={1}&r=100%", "/a|b?q={1}&r=100%"), ("?a#b", "/?a"), ("", "/")])
async def test_the_path_and_query_pass_as_they_were_written(network, service, rest, target):
    async with listening(network.guard(ORIGIN)) as client:
        assert await client.status(f"GET {ORIGIN}{rest} HTTP/1.1\r\n\r\n") == 200
    assert service.requests[0].target == target


async def test_an_origin_that_stays_silent_gives_504_and_a_log_line(network, service):
    async def drop_packets(addresses, port):
        await asyncio.Event().wait()

    service.answer = lambda call: call.hang()
    hanging = network.guard(ORIGIN)
    network.dial = drop_packets
    for guard, opening in ((hanging, f"GET {ORIGIN}/ HTTP/1.1\r\n\r\n"), (network.guard(ORIGIN), TUNNEL)):
        async with listening(guard, egress_idle_timeout=0.5) as client:
            with capture_logs() as logs:
                assert await client.status(opening) == 504
        assert (logs[-1]["event"], logs[-1]["origin"]) == ("egress failed", ORIGIN)


async def test_tunnels_that_back_up_are_held_within_the_budget(network, service):
    service.answer = lambda call: call.reply(b"x" * (16 << 20))
    budget = MemoryBudget(4 << 20)
    async with listening(network.guard(ORIGIN), budget) as client:
        for _ in range(8):
            reader, writer = await client.send(TUNNEL)
            if b" 200 " in await reader.readline():
                writer.write(b"GET / HTTP/1.1\r\n\r\n")
        await soon(lambda: budget.used > 1 << 20 and client.open_connections() <= 3)
        assert budget.used <= 2 << 20
    assert budget.used == 0
