"""A client's bytes, fed to the two listeners in process. No socket is opened, and no name is resolved."""

import asyncio
import sys
from functools import cache

import orjson
import structlog

from proxy.documents.files import find_files, read_documents
from proxy.egress.rules.origins import Trust
from proxy.model.memory_budget import MemoryBudget
from proxy.review.driver import Driver
from proxy.review.routing import Jurisdiction
from proxy.server.decision_log import DecisionLog
from proxy.server.endpoints import Health, WebhookSite
from proxy.server.http.connection import Connection, ListenerState, State
from proxy.server.review_metrics import ReviewCounts
from proxy.server.review_queue import ReviewQueue
from proxy.server.routes import Router
from proxy.server.settings import ServerLimits
from proxy.server.webhook import Webhook
from proxy.sidecar.forward_proxy.listener import EgressListener
from proxy.sidecar.forward_proxy.relay import BUFFER, RelayEnd
from proxy.sidecar.settings import EgressListenerSettings
from proxy.sources.files import bundled_policies
from tests.support import reviews
from tests.support.engine import Engine
from tests.support.services import PaperNetwork

PAUSE = b"<pause>"
"""In an input, it parts two reads."""
ORIGIN = b"<origin>"
"""What follows is the origin's response."""

_LIMITS = ServerLimits(max_review_size=4096)
_failures = []


class _Wire:
    """A transport, and a stream's writer."""

    def __init__(self):
        self.transport = self
        self.written = b""
        self.closed = self.paused = False

    def write(self, data):
        self.written += data

    def close(self):
        self.closed = True

    def is_closing(self):
        return self.closed

    def pause_reading(self):
        self.paused = True

    def resume_reading(self):
        self.paused = False

    def set_write_buffer_limits(self, high):
        pass

    def get_write_buffer_size(self):
        return 0

    def write_eof(self):
        pass

    async def drain(self):
        pass

    abort, wait_closed = close, drain


def _note_failure(_logger, _level, event):
    if event.get("exc_info"):
        _failures.append(sys.exception())
    raise structlog.DropEvent


@cache
def _loop():
    structlog.configure(processors=[_note_failure])
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda _, context: _failures.append(context.get("exception") or OSError(context)))
    return loop


def _run(coroutine):
    _failures.clear()
    _loop().run_until_complete(coroutine)
    if _failures:
        raise _failures[0]


@cache
def _site():
    documents = [each.value for file in find_files([bundled_policies()]) for each in read_documents(file)]
    labelling = reviews.policy("label", mutate={"patchStrategicMerge": {"metadata": {"labels": {"+(a)": "b"}}}})
    serving = Webhook(
        reviewer=Engine(*documents, labelling).reviewer(Driver(None, 1), jurisdiction=Jurisdiction()),
        decision_log=DecisionLog(ReviewCounts(), logs_all=False, shadow=False),
        review_policy=None,
        is_loaded=lambda: True,
        upstream=None,
        max_depth=_LIMITS.max_depth,
        shadow=False,
    )
    return WebhookSite(Router(5, has_upstream=False, reviews_policies=False), ReviewQueue(serving.serve), Health({}))


async def _call_webhook(data):
    budget = MemoryBudget()
    pool, wire = ListenerState(_site(), _LIMITS, budget), _Wire()
    connection = Connection(pool)
    connection.connection_made(wire)
    for piece in data.split(PAUSE):
        connection.data_received(piece)
        while connection.state is State.DECIDING and not _failures:
            await asyncio.sleep(0)
    connection.connection_lost(None)
    await asyncio.sleep(0)
    assert not (pool.connections or budget.used), "the connection left something behind"
    assert _failures or b"internal error" not in wire.written or b"internal error" in data, "internal error"


def webhook(data):
    _run(_call_webhook(data))


def _posted(body, path=b"/validate"):
    return b"POST %b HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%b" % (path, len(body), body)


def review(data):
    """The body alone, since a change to it would otherwise break the framing."""
    body = data.removeprefix(b"[").removesuffix(b"]")
    webhook(_posted(body) + _posted(body, b"/mutate"))


def review_seeds():
    pod = reviews.restricted_pod()
    objects = (pod, reviews.pod(), reviews.deployment(pod))
    return [
        orjson.dumps([reviews.review(each, operation, old=each if operation == "UPDATE" else None)])
        for each in objects
        for operation in ("CREATE", "UPDATE", "DELETE")
    ]


def webhook_seeds():
    body = orjson.dumps(reviews.review(reviews.config_map()))
    chunked = b"POST /mutate/fail HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\nExpect: 100-continue\r\n\r\n"
    probe = b"GET /readyz?a=b HTTP/1.1\r\nHost: a\r\nConnection: keep-alive\r\n\r\n"
    return [
        _posted(body, b"/validate?timeout=10s") + probe,
        _posted(body + PAUSE + b" " * 5000) + b"1234567" + probe,
        chunked + PAUSE + b"%x;a=b\r\n%b\r\n" % (len(body), body) + PAUSE + b"0\r\nA: b\r\n\r\n",
        chunked + b"2\r\n{}\r\n" + PAUSE + b"0\r\n\r\n" + probe,
        b"HEAD /healthz HTTP/1.0\r\nContent-Encoding: gzip\r\nContent-Length: 1\r\n\r\n" + PAUSE + b"a",
        b"GET http://a.example:1/ HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
        b"CONNECT a.example:1 HTTP/1.1\r\nHost: a\r\n\r\n",
    ]


def _peer(data):
    reader = asyncio.StreamReader(BUFFER)
    reader.feed_data(data)
    return RelayEnd(reader, _Wire())


class _PaperListener(EgressListener):
    """Its origin is the bytes in `response`."""

    response = b""

    async def _connect(self, origin):
        if not self._guard.permits(origin, Trust.ANYONE):
            return await super()._connect(origin)
        peer = _peer(self.response)
        peer.reader.feed_eof()
        return peer


async def _call_egress(data):
    request, _, response = data.partition(ORIGIN)
    guard = PaperNetwork().guard("http://a.example", "https://*.b.example")
    listener = _PaperListener(EgressListenerSettings(), guard, MemoryBudget())
    listener.response, client = response, _peer(request)
    handler = asyncio.create_task(listener._handle(client))
    for _ in range(4):
        await asyncio.sleep(0)
    client.reader.feed_eof()
    await handler


def egress(data):
    _run(_call_egress(data))


def egress_seeds():
    response = ORIGIN + b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nConnection: a\r\nContent-Length: 1\r\n\r\na"
    requests = (
        b"GET http://a.example/a?b=c HTTP/1.1\r\nHost: a.example\r\nConnection: b, c\r\n\r\n",
        b"PUT http://a.example:80/ HTTP/1.0\r\nContent-Length: 2\r\n\r\nab",
        b"POST http://a.example HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;a\r\nab\r\n0\r\nA: b\r\n\r\n",
        b"CONNECT c.b.example:443 HTTP/1.1\r\n\r\nhello",
        b"CONNECT [2001:db8::1]:443 HTTP/1.1\r\n\r\n",
    )
    return [request + response for request in requests]
