import asyncio
import gzip
import itertools
import threading
import tracemalloc

import pytest

from proxy.egress import limits
from proxy.egress.guard import EgressGuard
from proxy.egress.settings import EgressSettings
from proxy.lookups.services import client as services
from proxy.lookups.services.cache_control import lifetime
from proxy.lookups.services.client import ServiceClient
from proxy.model.lookup import LookupFailure, ServiceCall
from proxy.model.request import Request
from tests.support import forbidden, reviews
from tests.support.pki import Authority
from tests.support.services import PaperNetwork, Service
from tests.support.waiting import soon

URL = "http://api.example/data"
MARKER = "MARKER-7f3a"


@pytest.fixture
def service():
    with Service() as running:
        yield running


@pytest.fixture
def network(service):
    return PaperNetwork(service)


@pytest.fixture
async def client_of():
    clients = []

    def make(guard, **options):
        clients.append(ServiceClient(guard, **options))
        return clients[-1]

    yield make
    for client in clients:
        await client.close()


@pytest.fixture
def client(client_of, network):
    return client_of(network.guard())


def new_request():
    return Request(reviews.review(reviews.pod())["request"])


def load(client, url=URL, *, literal=True, live=False, **fields):
    return client.load(ServiceCall(url, literal, **fields), new_request(), live)


def counting(cache_control="max-age=600"):
    numbers = itertools.count(1)
    return lambda call: call.reply(next(numbers), headers={"Cache-Control": cache_control})


@pytest.mark.parametrize("literal", [True, False])
async def test_no_forbidden_host_is_dialled_or_resolved(client_of, network, literal):
    client = client_of(network.guard(*forbidden.PLAIN_ORIGINS))
    for host in forbidden.HOSTS + forbidden.LOOPBACK_HOSTS:
        assert (await load(client, f"http://{host}/", literal=literal)).failure is LookupFailure.REFUSED, host
    assert network.dialled == network.resolved == []


async def test_one_forbidden_answer_refuses_the_name(client, network):
    for address in [*forbidden.ADDRESSES, *forbidden.LOOPBACK_ADDRESSES, "fd12::1%eth0"]:
        for answers in ([address], ["10.0.0.1", address], [address, "10.0.0.1"]):
            network.names["api.example"] = answers
            assert (await load(client)).failure is LookupFailure.REFUSED, answers
    assert network.dialled == []


async def test_an_answer_that_changes_is_not_asked_for_twice(client, network, service):
    answers = iter(["10.0.0.1", "169.254.169.254"])
    network.names["api.example"] = lambda: [next(answers, "169.254.169.254")]
    service.answer = lambda call: call.reply(1, headers={"Connection": "close"})
    assert (await load(client)).value == 1
    assert (await load(client)).failure is LookupFailure.REFUSED
    assert network.dialled == [(["10.0.0.1"], 80)]


async def test_a_wildcard_does_not_open_loopback(client_of, network):
    network.names = {"a.example": ["127.0.0.1"], "b.example": ["127.0.0.1"]}
    client = client_of(network.guard("http://*.example", "http://b.example"))
    assert (await load(client, "http://a.example/", literal=False)).failure is LookupFailure.REFUSED
    assert (await load(client, "http://b.example/", literal=False)).failure is None


async def test_the_api_server_and_our_listeners_are_refused_under_any_name(client_of, network, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "10.96.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")
    network.names = {"control.example": ["10.1.1.1"], "alias.example": ["10.1.1.1"], "inner.example": ["10.96.0.1"]}
    ours = ["https://10.96.0.1", "https://inner.example", "https://[::ffff:10.96.0.1]", "http://control.example:6443"]
    ours += ["http://alias.example:6443", "http://10.1.1.1:6443", "http://127.0.0.1:8443", "http://127.0.0.9:9090"]
    guard = network.guard(*ours)
    guard.forbid("control.example", 6443)
    guard.forbid("127.0.0.1", 8443)
    guard.forbid("0.0.0.0", 9090)
    client = client_of(guard)
    for origin in ours:
        assert "API server or one of our own" in (await load(client, origin)).cause, origin
    assert network.dialled == []
    assert (await load(client, "http://alias.example:8080/")).failure is None
    assert (await load(client, "http://203.0.113.7:9090/")).failure is None


async def test_neither_a_connection_nor_a_kept_reply_crosses_trust(client, service):
    service.answer = counting()
    assert (await load(client)).value == 1
    assert (await load(client, literal=False)).failure is LookupFailure.REFUSED
    assert len(service.requests) == 1


async def test_connections_are_used_again(client, network):
    for _ in range(3):
        assert (await load(client)).value == {"ok": True}
    assert len(network.dialled) == 1


async def test_an_idle_connection_is_closed(client, network, monkeypatch):
    monkeypatch.setattr(limits, "KEEP_ALIVE", 0.01)
    await load(client)
    await asyncio.sleep(0.1)
    await load(client)
    assert len(network.dialled) == 2


@pytest.mark.parametrize(("method", "sent", "failure"), [("GET", 3, None), ("POST", 2, LookupFailure.UNAVAILABLE)])
async def test_only_a_get_is_sent_again_when_a_kept_connection_drops(client, service, method, sent, failure):
    service.answer = lambda call: call.connection.shutdown(2) if len(service.requests) == 2 else call.reply({})
    await load(client)
    assert (await load(client, method=method)).failure is failure
    assert len(service.requests) == sent


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n12",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n1\r\n1\r\n2\r\n0\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n12HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n34",
        b"HTTP/1.0 200 OK\r\n\r\n12",
    ],
)
async def test_each_call_gets_its_own_reply_however_it_is_framed(client, service, reply):
    def answer(call):
        call.wfile.write(reply)
        call.close_connection = reply.startswith(b"HTTP/1.0")

    service.answer = answer
    assert [(await load(client)).value for _ in range(2)] == [12, 12]


@pytest.mark.parametrize("status", [200, 500])
@pytest.mark.parametrize("encoding", ["identity", "gzip"])
async def test_a_large_reply_leaves_the_next_call_unharmed(client, service, status, encoding):
    body = b'"%b"' % (b"a" * 1_500_000)
    body = gzip.compress(body) if encoding == "gzip" else body
    service.answer = lambda call: call.reply(body, status, {"Content-Encoding": encoding})
    assert len((await load(client)).value or "") == (1_500_000 if status == 200 else 0)
    service.answer = counting()
    assert (await asyncio.wait_for(load(client), 10)).value == 1


async def test_a_dead_service_leaves_room_for_others(client_of, network, service, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CALLS", 3)
    monkeypatch.setattr(limits, "MAX_CALLS_PER_ORIGIN", 2)
    client = client_of(network.guard())
    service.answer = lambda call: call.hang() if call.headers["Host"] == "dead.example" else call.reply(1)
    stuck = [asyncio.create_task(load(client, f"http://dead.example/{number}")) for number in range(5)]
    await soon(lambda: len(service.requests) >= 2)
    assert (await asyncio.wait_for(load(client), 10)).value == 1
    assert len(service.requests) == 3
    for task in stuck:
        task.cancel()


async def test_tls_is_verified_against_the_name_and_the_calls_own_ca(client_of):
    authority = Authority()
    with Service(authority=authority, names=["api.example"]) as secure:
        client = client_of(PaperNetwork(secure).guard())
        ca = authority.pem.decode()
        assert (await load(client, "https://api.example/", ca_bundle=ca)).value == {"ok": True}
        # The verified connection is now in the pool, and must serve none of these.
        for url, bundle in [
            ("https://api.example/", ""),
            ("https://api.example/", Authority("other").pem.decode()),
            ("https://other.example/", ca),
        ]:
            reply = await load(client, url, ca_bundle=bundle)
            assert "certificate was not accepted" in reply.cause
            assert "example" not in reply.cause
        for bundle in ("junk", "é"):
            assert "no PEM certificate" in (await load(client, "https://api.example/", ca_bundle=bundle)).cause
        assert len(secure.requests) == 1


async def test_the_real_resolver_and_dialer_reach_an_allowed_origin(client_of, service):
    origin = f"http://localhost:{service.port}"
    client = client_of(EgressGuard(EgressSettings(allow_egress=(origin,))))
    assert (await load(client, origin)).value == {"ok": True}
    assert (await load(client, service.url)).failure is LookupFailure.REFUSED


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
async def test_a_redirect_is_not_followed(client, service, status):
    service.answer = lambda call: call.reply({}, status, {"Location": "http://other.example/"})
    assert (await load(client)).failure is LookupFailure.BAD_REPLY
    assert len(service.requests) == 1


async def test_the_environment_gives_no_proxy_and_no_credentials(client, network, service, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("machine api.example login user password word\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with Service() as proxy:
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url)
        assert (await load(client)).failure is None
    assert (proxy.connections, network.dialled) == (0, [(["203.0.113.7"], 80)])
    assert service.requests[0].target == "/data"
    assert set(service.requests[0].headers) == {"Host", "User-Agent", "Accept", "Accept-Encoding"}


async def test_cookies_are_not_sent_back(client, service):
    service.answer = lambda call: call.reply({}, headers={"Set-Cookie": "session=1"})
    await load(client)
    await load(client)
    assert [request.headers["Cookie"] for request in service.requests] == [None, None]


@pytest.mark.parametrize("header", [("hOsT", "a"), ("Transfer-Encoding", "chunked"), ("A", "b\r\nC: d"), ("A: b", "")])
async def test_a_header_cannot_steer_the_request(client, service, header):
    assert (await load(client, headers=(header,))).failure is LookupFailure.REFUSED
    assert service.connections == 0


async def test_a_post_is_sent_as_it_was_built(client, service):
    await load(client, f"{URL}/a%2Fb/../c?q=%26", method="POST", headers=(("X-Key", "1"), ("X-Key", "2")), body=b"{}")
    method, target, headers, body = service.requests[0]
    assert (method, target, body) == ("POST", "/data/a%2Fb/../c?q=%26", b"{}")
    assert (headers["Host"], headers["Content-Type"]) == ("api.example", "application/json")
    assert headers.get_all("X-Key") == ["1", "2"]


async def test_a_compressed_bomb_is_stopped_while_it_streams(client, service):
    bomb = gzip.compress(b" " * (64 << 20) + b"1", 1)
    service.answer = lambda call: call.reply(bomb, headers={"Content-Encoding": "gzip"})
    tracemalloc.start()
    try:
        reply = await load(client)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert reply.failure is LookupFailure.TOO_LARGE
    assert peak < 16 << 20


async def test_the_size_limit_is_exact(client_of, network, service):
    client = client_of(network.guard(max_reply_size=5))
    service.answer = lambda call: call.reply(int(call.path[1:]))
    assert (await load(client, "http://api.example/12345")).value == 12345
    assert (await load(client, "http://api.example/123456")).failure is LookupFailure.TOO_LARGE


def dripping(gone):
    def answer(call):
        call.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n")
        try:
            while not call.server.service.closed.wait(0.01):
                call.wfile.write(b" ")
        finally:
            gone.set()

    return answer


async def test_a_dripping_reply_ends_with_its_last_waiter(client, service):
    service.answer = dripping(gone := threading.Event())
    waiting = asyncio.create_task(load(client))
    await soon(lambda: service.requests)
    waiting.cancel()
    await soon(gone.is_set, timeout=10)


async def test_a_dripping_reply_has_a_deadline_of_its_own(client, service, monkeypatch):
    monkeypatch.setattr(services, "LONGEST_CALL", 0.2)
    service.answer = dripping(threading.Event())
    assert "no whole reply" in (await asyncio.wait_for(load(client), 10)).cause


@pytest.mark.parametrize(
    ("answer", "failure"),
    [
        (lambda call: call.reply(MARKER.encode()), LookupFailure.BAD_REPLY),
        (lambda call: call.reply(b""), LookupFailure.BAD_REPLY),
        (lambda call: call.reply(MARKER, 404), LookupFailure.NOT_FOUND),
        (lambda call: call.reply(MARKER, 403), LookupFailure.FORBIDDEN),
        (lambda call: call.reply(MARKER, 500), LookupFailure.UNAVAILABLE),
        (lambda call: call.reply(MARKER, headers={"Content-Encoding": "gzip"}), LookupFailure.UNAVAILABLE),
        (lambda call: call.wfile.write(f"{MARKER}\r\n\r\n".encode()), LookupFailure.UNAVAILABLE),
        (lambda call: call.connection.shutdown(2), LookupFailure.UNAVAILABLE),
    ],
)
async def test_a_failure_quotes_nothing_and_is_not_kept(client, service, answer, failure):
    service.answer = answer
    reply = await load(client, f"{URL}/{MARKER}", max_age=600)
    assert reply.failure is failure
    assert MARKER not in repr(reply)
    service.answer = counting()
    assert (await load(client, f"{URL}/{MARKER}", max_age=600)).value == 1


async def test_a_name_that_does_not_resolve_is_unavailable(client, network):
    network.names["api.example"] = None
    reply = await load(client)
    assert (reply.failure, reply.cause) == (LookupFailure.UNAVAILABLE, "the host's name did not resolve")


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({}, 0),
        ({"cache-control": "public, MAX-AGE=60"}, 60),
        ({"cache-control": 'max-age="60", s-maxage=10'}, 10),
        ({"cache-control": "max-age=60", "age": "45"}, 15),
        ({"cache-control": "max-age=60, no-store"}, 0),
        ({"cache-control": "no-cache, max-age=60"}, 0),
        ({"cache-control": "max-age=60", "vary": "*"}, 0),
        ({"cache-control": "max-age=-1"}, 0),
        ({"cache-control": "max-age=" + "9" * 5000}, 86400),
    ],
)
def test_cache_control_decides_the_lifetime(headers, seconds):
    assert lifetime(headers) == seconds


async def test_a_kept_reply_is_marked_and_a_live_read_replaces_it(client, service):
    service.answer = counting()
    assert (await load(client))[:2] == (1, False)
    assert (await load(client))[:2] == (1, True)
    assert client.peek(ServiceCall(URL, True), new_request(), True) is None
    assert (await load(client, live=True))[:2] == (2, False)
    assert client.peek(ServiceCall(URL, True), new_request(), False).value == 2
    service.answer = lambda call: call.reply({}, 404)
    await load(client, live=True)
    assert client.peek(ServiceCall(URL, True), new_request(), False) is None


@pytest.mark.parametrize(
    ("cache_control", "fields", "second"),
    [
        ("", {}, 2),
        ("max-age=600", {"method": "POST", "body": b"{}"}, 2),
        ("max-age=600", {"max_age": 0}, 2),
        ("no-store", {"max_age": 600}, 1),
        ("", {"method": "POST", "body": b"{}", "max_age": 600}, 1),
    ],
)
async def test_what_is_kept(client, service, cache_control, fields, second):
    service.answer = counting(cache_control)
    await load(client, **fields)
    assert (await load(client, **fields)).value == second


async def test_a_kept_reply_expires(client, service):
    service.answer = counting()
    await load(client, max_age=0.05)
    await asyncio.sleep(0.06)
    assert (await load(client, max_age=0.05)).value == 2


async def test_the_key_holds_the_whole_call(client, service):
    service.answer = counting()
    variants = [
        {},
        {"headers": (("A", "1"),)},
        {"ca_bundle": "x"},
        {"method": "POST"},
        {"method": "POST", "body": b"1"},
    ]
    assert [(await load(client, max_age=600, **fields)).value for fields in variants] == [1, 2, 3, 4, 5]


async def test_the_cache_is_bounded_and_keeps_what_is_used(client_of, network, service):
    client = client_of(network.guard(), cache_size=10_000)
    service.answer = counting()
    await load(client)
    for number in range(30):
        await load(client, f"{URL}/{number}")
        assert (await load(client)).value == 1
    assert client.peek(ServiceCall(f"{URL}/0", True), None, False) is None
    assert 0 < {sample.name: sample.value for sample in client.samples()}["service_cache_bytes"] <= 10_000


async def test_reads_in_flight_are_shared_but_not_with_a_later_live_read(client, service, monkeypatch):
    monkeypatch.setattr(services, "JOIN_WINDOW", 600)
    release = threading.Event()

    def answer(call):
        number = len(service.requests)
        release.wait(30)
        call.reply(number)

    service.answer = answer
    first = asyncio.create_task(load(client))
    await soon(lambda: service.requests)
    later = [asyncio.create_task(load(client)) for _ in range(5)]
    live = asyncio.create_task(load(client, live=True))
    await soon(lambda: len(service.requests) == 2, timeout=10)
    release.set()
    assert [reply.cached for reply in await asyncio.gather(first, *later, live)] == [False, *[True] * 5, False]
    assert (await live).value == 2
    assert len(service.requests) == 2


async def test_each_request_sends_its_own_post(client, service):
    await asyncio.gather(*[load(client, method="POST", body=b"{}") for _ in range(3)])
    assert len(service.requests) == 3


async def test_the_replies_that_one_namespaces_requests_hold_are_bounded(client_of, network, service):
    client = client_of(network.guard(), cache_size=50_000)
    service.answer = lambda call: call.reply("x" * 40_000)

    def load_for(namespace):
        request = Request(reviews.review(reviews.pod(namespace=namespace))["request"])
        return client.load(ServiceCall(URL, True), request, False)

    held = [await load_for("greedy") for _ in range(3)]
    assert [reply.failure for reply in held] == [None, None, LookupFailure.PAST_CACHE_SIZE]
    assert (await load_for("other")).failure is None
    held.clear()
    assert (await load_for("greedy")).failure is None
