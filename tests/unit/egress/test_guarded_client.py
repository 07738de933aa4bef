"""What aiohttp's session would do differently if it were left to itself."""

import asyncio
import threading

import pytest
import uvloop
from yarl import URL

from proxy.egress import client as client_module
from proxy.egress import limits
from proxy.egress.client import CallFailed, GuardedClient, ReplyMalformed
from proxy.egress.guard import EgressRefused
from proxy.egress.rules.origins import Trust
from proxy.egress.rules.url import parse_url
from tests.support.pki import Authority
from tests.support.services import PaperNetwork, Service
from tests.support.waiting import soon

AUTHORITY = Authority()


@pytest.fixture(params=["http", "https"])
def service(request):
    authority = AUTHORITY if request.param == "https" else None
    with Service(authority=authority, names=["api.example", "10.0.0.1", "a.example", "b.example"]) as running:
        yield running


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request, service):
    """Runs a scenario, which gets a function that calls the service and the network that it is on."""

    async def with_client(scenario):
        network = PaperNetwork(service)
        client = GuardedClient(network.guard(), Trust.AUTHOR)

        def call(rest="api.example/", method="GET", body=None, repeatable=True, **options):
            url = parse_url(f"{service.url.partition(':')[0]}://{rest}")
            options |= {"ca_bundle": AUTHORITY.pem.decode(), "max_size": 1 << 20, "timeout": 20}
            return client.request(method, url, body=body, repeatable=repeatable, **options)

        try:
            await scenario(call, network)
        finally:
            await client.close()

    return lambda scenario: request.param(with_client(scenario))


def test_an_address_is_dialled_by_the_guard_and_named_in_the_request(run, service):
    @run
    async def _(call, network):
        await call("10.0.0.1:81/")
        assert (network.dialled, service.requests[0].headers["Host"]) == ([(["10.0.0.1"], 81)], "10.0.0.1:81")


def test_aiohttp_gets_no_socket_for_an_address_that_it_would_dial_by_itself(run, service, monkeypatch):
    monkeypatch.setattr(client_module, "stand_in_url", lambda _: URL(service.url))

    @run
    async def _(call, network):
        with pytest.raises(EgressRefused):
            await call()
        assert service.connections == 0


def test_the_target_and_repeated_headers_are_sent_as_they_are(run, service):
    targets = ["/a?", "/a/%2e%2e/../b", "//a", "/%41%7e?x=%2F%26&&y=[1]+?"]

    @run
    async def _(call, network):
        for target in targets:
            await call(f"api.example{target}", headers=[("X-Key", "1"), ("x-key", "2"), ("accept", "a/b")])
        assert [request.target for request in service.requests] == targets
        headers = service.requests[0].headers
        assert (headers.get_all("X-Key"), headers.get_all("Accept")) == (["1", "2"], ["a/b"])


def test_a_reply_that_nobody_asked_for_is_not_given_to_the_next_call(run, service):
    answered, sent = threading.Event(), threading.Event()

    def twice(call):
        call.reply(1)
        answered.wait(20)
        call.reply(2)
        sent.set()

    @run
    async def _(call, network):
        service.answer = twice
        await call()
        answered.set()
        await soon(sent.is_set)
        await asyncio.sleep(0.05)
        service.answer = lambda call: call.reply(3)
        assert (await call()).body == b"3"


def test_a_malformed_chunk_ends_the_call_at_once(run, service):
    begun = threading.Event()

    def answer(call):
        call.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n1\r\n")
        begun.wait(20)
        call.wfile.write(b"junk\r\n")
        call.hang()

    @run
    async def _(call, network):
        service.answer = answer
        with pytest.raises(ReplyMalformed):
            await asyncio.wait_for(call(meter=lambda _: begun.set()), 10)


def test_a_get_that_a_new_connection_drops_is_not_sent_again(run, service):
    @run
    async def _(call, network):
        service.answer = lambda call: call.connection.shutdown(2)
        with pytest.raises(CallFailed):
            await call()
        assert len(service.requests) == 1


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_repeated_call_gets_a_new_connection(run, service, method):
    def once_a_connection(call):
        if hasattr(call, "used"):
            call.connection.shutdown(2)
        else:
            call.used = True
            call.reply(1)

    @run
    async def _(call, network):
        together = threading.Barrier(3)
        service.answer = lambda call: (together.wait(20), once_a_connection(call))
        await asyncio.gather(call(), call(), call())
        service.answer = once_a_connection
        assert (await call(method=method)).body == b"1"
        assert (len(service.requests), len(network.dialled)) == (5, 4)


def test_kept_connections_are_bounded(run, service, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CALLS", 1)

    @run
    async def _(call, network):
        for host in ("a", "b", "b", "a"):
            await call(f"{host}.example/")
        assert network.resolved == ["a.example", "b.example", "b.example"]


def test_a_tls_connection_that_carried_much_is_not_kept(run, service):
    @run
    async def _(call, network):
        for _ in range(2):
            await call(method="POST", body=b" " * 100_000)
        assert len(network.dialled) == (2 if service.url.startswith("https") else 1)
