"""The listener, its connections and their turns on real sockets, in front of a scripted decision."""

import asyncio
import contextlib
import socket
import ssl
import time

import pytest

from proxy.model.memory_budget import MemoryBudget, Tenure
from proxy.server.endpoints import Health, WebhookSite
from proxy.server.http import connection, listener
from proxy.server.http.connection import OPEN_WEIGHT
from proxy.server.http.listener import BURST, GRACE, Listener, bind
from proxy.server.http.tls import ServerTls
from proxy.server.review_queue import ReviewQueue
from proxy.server.routes import Router
from proxy.server.settings import ServerLimits
from proxy.settings.types import Address
from tests.support.pki import Authority
from tests.support.waiting import skip_ahead, soon

PROBE = b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"


def post(body, headers=b"", length=None):
    return b"POST /validate HTTP/1.1\r\nHost: x\r\n%bContent-Length: %d\r\n\r\n%b" % (
        headers,
        length or len(body),
        body,
    )


class Client:
    def __init__(self, reader, writer):
        self.reader, self.writer, self.send = reader, writer, writer.write

    async def read(self):
        self.head = await self.reader.readuntil(b"\r\n\r\n")
        return await self.reader.readexactly(int(self.head.partition(b"Content-Length:")[2].split()[0]))

    async def call(self, request):
        self.send(request)
        return await self.read()

    async def is_cut_off(self):
        with contextlib.suppress(ConnectionError):
            return await asyncio.wait_for(self.reader.read(), 30) == b""
        return True


class Server:
    """Echoes each body, or names the limit that refused it. `wait` bodies wait for `release`; `slow` ones compute."""

    def __init__(self, limits, budget, tls):
        self.decided, self.clients, self.release = [], [], asyncio.Event()
        self.socket = bind(Address("127.0.0.1", 0))
        self.address = self.socket.getsockname()
        self.turns = ReviewQueue(self.decide)
        site = WebhookSite(Router(10, has_upstream=False, reviews_policies=False), self.turns, Health({}))
        self.listener = Listener("test", self.socket, tls, site, limits, budget)
        self.task = asyncio.create_task(self.listener.run())

    async def decide(self, body, call):
        self.decided.append(body)
        if body.startswith(b"wait"):
            await self.release.wait()
        if body.startswith(b"slow"):
            time.sleep(0.01)
        return call.claim.refusal.setting.encode() if call.claim.refusal else body

    async def connect(self, request=b""):
        client = Client(*await asyncio.open_connection(*self.address))
        client.send(request)
        self.clients.append(client)
        return client

    def dial(self, request=b""):
        """Connects and sends without giving the listener a turn."""
        plain = socket.create_connection(self.address)
        plain.sendall(request)
        return plain

    async def adopt(self, plain):
        self.clients.append(Client(*await asyncio.open_connection(sock=plain)))
        return self.clients[-1]

    def value(self, name, **labels):
        samples = (*self.listener.samples(), *self.turns.samples())
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())


@pytest.fixture
async def serve():
    servers = []

    def start(budget=None, tls=None, **limits):
        servers.append(Server(ServerLimits(**limits), budget or MemoryBudget(), tls))
        return servers[-1]

    yield start
    for server in servers:
        server.task.cancel()
        for client in server.clients:
            client.writer.transport.abort()
        if server.socket.fileno() >= 0:
            await server.listener.drain(0)


async def test_a_request_may_come_a_byte_at_a_time(serve):
    client = await serve().connect()
    for _ in range(2):
        for byte in post(b"abc"):
            client.send(bytes([byte]))
            await asyncio.sleep(0.001)
        assert await client.read() == b"abc"


async def test_pipelined_requests_are_answered_in_order(serve):
    server = serve()
    client = await server.connect(post(b"wait") + PROBE + post(b"2"))
    await soon(lambda: server.decided)
    client.send(b"".join(post(b"%d" % number) for number in range(3, 3000)))
    server.release.set()
    expected = [b"wait", b"ok\n", *(b"%d" % number for number in range(2, 3000))]
    assert [await client.read() for _ in expected] == expected


async def test_chunked_bodies_and_expect_continue(serve):
    client = await serve().connect()
    client.send(b"POST /validate HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n")
    assert await client.reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
    assert await client.call(b"2\r\nab\r\n1\r\nc\r\n0\r\n\r\n") == b"abc"


async def test_the_body_of_a_request_for_no_route_is_passed_over(serve):
    client = await serve().connect()
    assert await client.call(post(b"x" * 10, length=20).replace(b"/validate", b"/other")) == b"no such path\n"
    assert await client.call(b"x" * 10 + post(b"next")) == b"next"


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03",
        b"GET /" + b"a" * 10000 + b" HTTP/1.1\r\nHost: x\r\n\r\n",
        post(b"abc", b"Transfer-Encoding: chunked\r\n"),
        b"POST /validate HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
        b"GET /healthz HTTP/1.1\r\nHost: x\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
    ],
    ids=["tls", "long line", "two lengths", "bad chunk", "upgrade"],
)
async def test_what_is_not_http_gets_a_400_and_a_close(serve, request_bytes):
    client = await serve().connect(request_bytes)
    await client.read()
    assert client.head.startswith(b"HTTP/1.1 400")
    assert await client.is_cut_off()


@pytest.mark.parametrize("request_bytes", [post(b"a", b"Connection: close\r\n"), b"GET /healthz HTTP/1.0\r\n\r\n"])
async def test_a_last_request_is_answered_and_then_closed(serve, request_bytes):
    client = await serve().connect()
    assert await client.call(request_bytes) in (b"a", b"ok\n")
    assert await client.is_cut_off()


@pytest.mark.parametrize("limit", [100, 300_000])
async def test_the_size_limit_is_exact_and_the_connection_outlives_it(serve, limit):
    server = serve(max_review_size=limit)
    client = await server.connect()
    assert await client.call(post(b"x" * limit)) == b"x" * limit
    assert await client.call(post(b"x" * (limit + 1))) == b"max-review-size"
    assert await client.call(post(b"next")) == b"next"
    assert server.value("buffered_bytes") == 0


async def test_a_body_that_is_announced_too_large_is_refused_before_it_has_come(serve):
    server = serve()
    client = await server.connect()
    assert await client.call(post(b"x" * 5000, length=1 << 40)) == b"max-review-size"
    assert len(server.decided[0]) == 4096


async def test_a_length_may_have_many_leading_zeros(serve):
    client = await serve().connect()
    assert await client.call(post(b"x" * 70_000).replace(b"Length: ", b"Length: " + b"0" * 5000)) == b"x" * 70_000


async def test_a_chunked_body_is_counted_as_it_comes(serve):
    client = await serve(max_review_size=100_000).connect()
    client.send(b"POST /validate HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n")
    assert await client.call(b"ffff\r\n%b\r\n" % (b"x" * 0xFFFF) * 2) == b"max-review-size"


async def test_large_bodies_share_a_budget_that_spares_small_ones(serve):
    server = serve(max_buffered=250_000)
    hoarder = await server.connect(post(b"x" * 200_000, length=200_001))
    await soon(lambda: server.value("buffered_bytes") == 200_000)
    client = await server.connect()
    assert await client.call(post(b"x" * 50_000)) == b"x" * 50_000
    assert await client.call(post(b"x" * 100_000)) == b"max-buffered"
    hoarder.writer.close()
    await soon(lambda: server.value("buffered_bytes") == 0)
    assert await client.call(post(b"x" * 100_000)) == b"x" * 100_000


@pytest.mark.parametrize("start", [b"POST /validate HTTP/1.1\r\nX: ", post(b"a", length=10**6)], ids=["head", "body"])
async def test_dripping_does_not_put_off_the_read_timeout(serve, start):
    server = serve(read_timeout=0.2)
    client = await server.connect(start)
    await soon(lambda: client.send(b"a") or server.value("connections_cut", reason="timeout"))
    assert await client.is_cut_off()


async def test_resting_and_waiting_are_not_under_the_read_timeout(serve, monkeypatch):
    server = serve(read_timeout=60, idle_timeout=600)
    resting, waiting = await server.connect(), await server.connect(post(b"wait"))
    await resting.call(post(b"a"))
    sending = await server.connect(post(b"a", b"Expect: 100-continue\r\n", length=2))
    await sending.reader.readuntil(b"Continue\r\n\r\n")
    await soon(lambda: b"wait" in server.decided)
    skip_ahead(monkeypatch, 61, connection, listener)
    assert await sending.is_cut_off()
    server.release.set()
    assert (await resting.call(post(b"b")), await waiting.read()) == (b"b", b"wait")


async def test_an_idle_connection_is_closed(serve):
    assert await (await serve(idle_timeout=0.1).connect()).is_cut_off()


async def test_a_client_that_takes_no_answers_is_cut_off(serve):
    server = serve(read_timeout=0.5)
    with socket.create_connection(server.address) as deaf:
        deaf.setblocking(False)
        with pytest.raises(ConnectionError):
            await asyncio.get_running_loop().sock_sendall(deaf, post(b"x" * 50_000) * 1500)
    assert len(server.decided) < 1000


async def test_silent_connections_make_room_before_those_in_use(serve):
    server = serve(max_connections=4)
    used, waiting = await server.connect(), await server.connect(post(b"wait"))
    await used.call(post(b"a"))
    silent = [await server.connect(), await server.connect()]
    assert await (await server.connect()).call(post(b"new")) == b"new"
    assert await silent[0].is_cut_off()
    assert server.value("connections") <= 4
    server.release.set()
    assert (await used.call(post(b"b")), await waiting.read()) == (b"b", b"wait")


async def test_an_old_connection_is_not_displaced_just_as_its_request_arrives(serve):
    server = serve(max_connections=2)
    used = await server.connect()
    await used.call(post(b"a"))
    silent = await server.connect()
    await asyncio.sleep(GRACE)
    used.send(post(b"b", b"Expect: 100-continue\r\n")[:-1])
    await used.reader.readuntil(b"Continue\r\n\r\n")
    assert await (await server.connect()).call(post(b"new")) == b"new"
    assert await used.call(b"b") == b"b"
    assert await silent.is_cut_off()


async def test_reviews_that_wait_hold_up_no_other(serve):
    server = serve()
    waiting = [await server.connect(post(b"wait")) for _ in range(100)]
    assert await (await server.connect()).call(post(b"quick")) == b"quick"
    server.release.set()
    assert [await client.read() for client in waiting] == [b"wait"] * 100


async def test_a_waiting_review_ends_when_its_caller_leaves(serve):
    server = serve()
    client = await server.connect(post(b"wait"))
    await soon(lambda: server.decided)
    client.writer.close()
    await soon(lambda: server.value("reviews_abandoned") == 1)


async def backlog(server, count):
    clients = [await server.connect() for _ in range(count)]
    await soon(lambda: server.value("connections") >= count)
    for client in clients:
        client.send(post(b'slow "namespace":"busy"'))
    await clients[0].read()
    return clients


async def test_queued_reviews_whose_callers_have_left_are_not_decided(serve):
    server = serve()
    for client in await backlog(server, 100):
        client.writer.close()
    await soon(lambda: server.value("reviews_queued") == 0)
    assert len(server.decided) < 50
    assert server.value("reviews_abandoned") == 100 - len(server.decided)


async def test_probes_and_other_namespaces_pass_a_backlog(serve):
    server = serve()
    other = await server.connect()
    await backlog(server, 100)
    assert await other.call(PROBE) == b"ok\n"
    assert b"calm" in await other.call(post(b'"namespace":"calm"'))
    assert len(server.decided) < 50


async def test_draining_finishes_what_is_under_way(serve):
    server = serve()
    idle, waiting, sending = [await server.connect(start) for start in (PROBE, post(b"wait"), post(b"a", length=2))]
    await idle.read()
    await soon(lambda: server.decided)
    draining = asyncio.create_task(server.listener.drain(30))
    assert await sending.call(b"b") == b"ab"
    assert b"Connection: close" in sending.head
    assert not draining.done()
    server.release.set()
    assert await waiting.read() == b"wait"
    await draining
    assert await idle.is_cut_off()


async def test_draining_answers_more_waiting_clients_than_there_is_room_for(serve):
    server = serve(max_connections=2)
    for _ in range(2):
        await (await server.connect()).call(post(b"and then idle"))
    waiting = [server.dial(post(b"%d" % number)) for number in range(30)]
    await server.listener.drain(60)
    assert [await (await server.adopt(each)).read() for each in waiting] == [b"%d" % number for number in range(30)]


async def test_draining_answers_a_request_that_has_arrived_and_is_not_read_yet(serve):
    server = serve()
    client = await server.connect()
    await client.call(post(b"first"))
    client.send(post(b"second"))
    await server.listener.drain(60)
    assert await client.read() == b"second"


def tls_ends():
    authority, tls = Authority(), ServerTls(None, None, None)
    tls.install(*authority.issue())
    return tls.context, ssl.create_default_context(cadata=authority.pem.decode())


async def test_draining_waits_for_a_new_client_that_is_slow_to_shake_hands_and_to_ask(serve):
    ours, theirs = tls_ends()
    server = serve(tls=ours, read_timeout=60)
    client = await server.connect()
    draining = asyncio.create_task(server.listener.drain(60))
    await asyncio.sleep(0.2)
    await client.writer.start_tls(theirs, server_hostname="localhost")
    await asyncio.sleep(0.2)
    client.writer.write(post(b"late"))
    assert await client.read() == b"late"
    await draining


async def test_a_silent_client_holds_up_draining_no_longer_than_the_read_timeout(serve):
    server = serve(read_timeout=0.2)
    silent = await server.connect()
    await asyncio.wait_for(server.listener.drain(600), 60)
    assert await silent.is_cut_off()


async def test_a_connection_is_not_displaced_for_time_that_the_listener_has_lost(serve):
    server = serve(max_connections=1)
    first = await server.connect()
    await soon(lambda: server.value("connections") == 1)
    await asyncio.sleep(0.05)
    second = server.dial(post(b"second"))
    first.send(post(b"first"))
    time.sleep(GRACE * 1.1)
    assert await first.read() == b"first"
    assert await (await server.adopt(second)).read() == b"second"


async def test_a_slow_handshake_keeps_its_place_in_a_burst_but_not_in_a_lasting_flood(serve, monkeypatch):
    ours, theirs = tls_ends()
    server, now, looks = serve(tls=ours, max_connections=1, read_timeout=600), time.monotonic(), []
    monkeypatch.setattr("proxy.server.http.connection.monotonic", lambda: now)
    monkeypatch.setattr("proxy.server.http.listener.monotonic", lambda: looks.append(now) or now)
    client, hello = await server.connect(), ssl.MemoryBIO()
    with pytest.raises(ssl.SSLWantReadError):
        theirs.wrap_bio(ssl.MemoryBIO(), hello, server_hostname="localhost").do_handshake()
    client.send(hello.read())
    assert await client.reader.read(1)
    await server.connect()
    began = now
    while not server.value("connections_cut", reason="displaced"):
        assert now - began < BURST + 2 * GRACE
        now += GRACE / 2
        looks.clear()
        await soon(lambda: len(looks) > 2 or server.value("connections_cut"))
    assert now - began >= BURST


async def test_a_request_that_asks_for_an_upgrade_is_the_last_on_its_connection(serve):
    asking = post(b"first").replace(b"\r\n", b"\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n", 1)
    client = await serve().connect(asking + post(b"second"))
    async with asyncio.timeout(20):
        everything = await client.reader.read()
    assert everything.endswith(b"Connection: close\r\n\r\nfirst")


@pytest.mark.parametrize(
    "unfinished",
    [
        b"GET /" + b"a" * 30_000,
        b"GET / HTTP/1.1\r\n" + b"A: %b\r\n" % (b"a" * 1000) * 30,
        b"POST /validate HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nA: " + b"a" * 30_000,
    ],
    ids=["target", "headers", "trailer"],
)
async def test_a_long_head_is_refused_before_it_ends(serve, unfinished):
    client = await serve(read_timeout=60).connect(unfinished)
    assert await asyncio.wait_for(client.read(), 30) == b"the request's head is longer than 8 KiB\n"


async def test_a_namespace_that_fills_max_buffered_does_not_shut_out_another(serve):
    server = serve(max_buffered=2_000_000)
    await server.connect(post(b'"namespace":"greedy"'.ljust(2_000_000), length=2_000_001))
    await soon(lambda: server.value("buffered_bytes") == 2_000_000)
    client = await server.connect()
    assert await client.call(post(b'"namespace":"greedy"'.ljust(100_000))) == b"max-buffered"
    assert b"calm" in await client.call(post(b'"namespace":"calm"'.ljust(100_000)))


async def test_unfinished_small_bodies_are_held_within_the_budget(serve):
    server = serve(budget := MemoryBudget(8 << 20))
    budget.account("policies", Tenure.STANDING).charge("", 5 << 20)
    clients = [await server.connect(post(b"x" * 60_000, length=60_001)) for _ in range(20)]
    assert await clients[-1].read() == b"max-memory"
    assert budget.used <= budget.total


async def test_an_answer_that_is_not_taken_counts_until_it_has_left(serve):
    server = serve(budget := MemoryBudget())
    client = await server.connect(post(body := b"x" * (30 << 20)))
    await soon(lambda: server.decided and server.value("buffered_bytes") == 0)
    assert budget.used > 10 << 20
    assert await client.read() == body
    assert await client.call(post(b"next")) == b"next"
    assert budget.used == OPEN_WEIGHT


async def test_pipelined_requests_are_held_within_the_budget(serve):
    server = serve(MemoryBudget(8 << 20))
    assert await (await server.connect(post(b"wait") + PROBE * 1000)).is_cut_off()
    assert server.value("connections_cut", reason="memory") == 1


async def test_connections_make_room_when_their_part_of_the_budget_is_full(serve):
    server = serve(budget := MemoryBudget(2 << 20))
    for _ in range(10):
        assert await (await server.connect()).call(PROBE) == b"ok\n"
    assert server.value("connections_cut", reason="displaced")
    assert budget.used <= budget.total // 4


async def test_a_connection_in_use_outlasts_a_silent_one_that_is_younger(serve):
    server = serve(max_connections=2)
    used = await server.connect()
    await used.call(post(b"a"))
    await asyncio.sleep(GRACE / 2)
    await server.connect()
    assert await (await server.connect()).call(post(b"new")) == b"new"
    assert await used.call(post(b"b")) == b"b"
