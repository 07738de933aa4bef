"""Policies, the driver and the resolver in the test's own process, and servers for them to read."""

import asyncio
import json
import threading
import time
from contextlib import asynccontextmanager, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from proxy.egress.guard import EgressGuard
from proxy.egress.settings import EgressSettings
from proxy.kube.client import KubeClient
from proxy.lookups.resolver import Lookups
from proxy.lookups.services.client import ServiceClient
from proxy.lookups.settings import LookupSettings
from proxy.model.rule import Phase
from proxy.review.driver import Driver
from proxy.review.routing import Delivery
from tests.support import reviews
from tests.support.engine import Engine


def deny_when(key, operator, value, message="denied"):
    return {"message": message, "deny": {"conditions": {"all": [{"key": key, "operator": operator, "value": value}]}}}


def reading(entry, *, before=(), **options):
    """A policy that reads the context entry `found`, and admits if that works."""
    context = [*before, {"name": "found", **entry}]
    return reviews.policy(context=context, validate=deny_when("{{ to_string(found) }}", "Equals", "no"), **options)


class Rig:
    def __init__(self, lookups, client, options):
        self.lookups = lookups
        self.client = client
        self._options = options
        self._driver = Driver(lookups)

    def use(self, *documents, sound=True):
        """Puts these in force, and returns what loading found."""
        self._engine = Engine(*documents, broken=not sound, **self._options)
        self.lookups.set_global_entries(self._engine.bundle.global_entries)
        return self._engine.bundle.findings

    async def decide(self, resource):
        reviewer, request = self._engine.reviewer(self._driver), self._engine.request(resource)
        return (await reviewer.review(request, Delivery(Phase.VALIDATE), time.monotonic() + 30)).decision()


@asynccontextmanager
async def rig_for(kubeconfig=None, *, allow_egress=(), sidecar_namespace="", budget=None, **settings):
    client = await KubeClient.connect(kubeconfig) if kubeconfig else None
    services = ServiceClient(EgressGuard(EgressSettings(allow_egress=allow_egress)), budget=budget)
    lookups = Lookups(LookupSettings(**settings), client, services, sidecar_namespace, budget)
    tidying = asyncio.create_task(lookups.run())
    try:
        yield Rig(lookups, client, {"allow_egress": allow_egress, "sidecar_namespace": sidecar_namespace})
    finally:
        tidying.cancel()
        await lookups.close()
        await services.close()
        if client:
            await client.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1
    disable_nagle_algorithm = True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.raw_requestline, str(self.headers), body))
        status, reply, *headers = self.server.answer(self.path)
        data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(*status) if isinstance(status, tuple) else self.send_response(status)
        for name, value in ({"Content-Length": str(len(data))} | dict(*headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256  # A connection that finds the queue full is tried again only after seconds.


@contextmanager
def recording_server(answer):
    """Plain HTTP. `answer(target)` gives a status, a body and perhaps headers. `.seen` has line, headers and body."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.answer, server.seen, server.url = answer, [], f"http://127.0.0.1:{server.server_port}"
        server.handle_error = lambda *_: None  # A client that gave up.
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def kubeconfig_of(server, folder):
    config = {
        "current-context": "mock",
        "clusters": [{"name": "mock", "cluster": {"server": server.url}}],
        "contexts": [{"name": "mock", "context": {"cluster": "mock"}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    return folder / "kubeconfig"
