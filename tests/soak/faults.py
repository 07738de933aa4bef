"""What goes wrong, and what changes, while the reviews go on."""

import json
import random
import socket
import time
from collections import deque
from contextlib import ExitStack, closing

from tests.soak import policies
from tests.soak.traffic import Direct, make_pod, revisions_in
from tests.support.balancer import Balancer
from tests.support.installed import SECRET
from tests.support.proxy import write_documents
from tests.support.services import Service
from tests.support.waiting import eventually


class ApiLink(Balancer):
    """The proxy's way to the API server, which can be cut while the clients' stays."""

    def __init__(self, cluster):
        super().__init__()
        self._api_port = cluster.port
        self.is_up = True

    def dial(self):
        return socket.create_connection(("127.0.0.1", self._api_port)) if self.is_up else None

    def reroute(self, kubeconfig):
        config = json.loads(kubeconfig.read_text())
        config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{self.port}"
        kubeconfig.write_text(json.dumps(config))


class FlappingService(Service):
    """Works for five seconds and fails for two. `said` holds its one answer about each Pod."""

    def __init__(self, seed):
        super().__init__(self._answer)
        self.requests = deque(maxlen=0)
        self.said = {}
        self._random = random.Random(seed)

    def _answer(self, call):
        is_up = time.monotonic() % 7 < 5
        ways = ("yes", "no") if is_up else ("error", "garbage", "cut") * 10 + ("silence",)
        # A replica that is cut off runs the rule on both webhooks, and so asks twice.
        way = self.said.setdefault(call.path.removeprefix("/"), self._random.choice(ways))
        if way == "silence":
            time.sleep(3)
        if way in ("cut", "silence"):
            call.close_connection = True
        else:
            call.reply(b"{<" if way == "garbage" else {"allowed": way != "no"}, 503 if way == "error" else 200)


class Faults:
    """Each change returns once it is in force, and raises AssertionError if it never is."""

    def __init__(self, product, proxy, link, traffic):
        self._cluster, self._balancer = product.cluster, product.balancer
        self._proxy, self._link, self._traffic = proxy, link, traffic
        self._passing = 0
        self.all = {
            "policy edits": self.edit,
            "policies added and removed": self.replace_policy,
            "watch breaks": self.break_watches,
            "API outages": self.lose_api_server,
            "certificate changes": self.rotate_certificate,
            "webhook reconnections": self.reconnect,
        }

    def edit(self):
        self._write()
        self._settle()

    def replace_policy(self):
        self._cluster.delete(policies.passing(self._passing))
        self._passing += 1
        self._cluster.apply(policies.passing(self._passing))

    def break_watches(self):
        self._link.drop_connections()
        self.edit()

    def lose_api_server(self):
        """The edits come while no watch is open."""
        self._link.is_up = False
        self._link.drop_connections()
        self._write()
        time.sleep(2)
        self._link.is_up = True
        self._settle()
        eventually(lambda: not self._proxy.metric("lookup_watches", state="unsynced"))

    def rotate_certificate(self):
        old = self._certificate()
        reply = self._cluster.request("PATCH", SECRET, {"metadata": {"annotations": {"admission-proxy/rotate": "now"}}})
        assert reply.ok, reply.message
        eventually(lambda: self._certificate() != old, timeout=60)
        self.reconnect()

    def reconnect(self):
        """Only a new connection shows whether the certificate is trusted. The API server never retries a cut call."""
        with ExitStack() as held:
            for turn in self._traffic.turns:
                held.enter_context(turn)
            self._balancer.drop_connections()
            time.sleep(0.2)

    def _certificate(self):
        with closing(self._proxy.connect()) as connection:
            connection.connect()
            return connection.sock.getpeercert(binary_form=True)

    def _write(self):
        self._traffic.written += 1
        write_documents(self._proxy.policy_file, [policies.classic("file", self._traffic.written)])
        store_revision(self._cluster, self._traffic.written)

    def _settle(self):
        await_revision(self._proxy, self._traffic.written)
        self._traffic.settled = self._traffic.written


def store_revision(cluster, revision):
    for document in (policies.settings(revision), policies.classic("stored", revision), policies.in_cel(revision)):
        cluster.apply(document)


def await_revision(proxy, revision):
    def in_force():
        for probe in ("file", "stored", "cel", "none"):
            with closing(Direct(proxy)) as client:
                verdict = client.send(make_pod(random.Random(0), 0, probe))
            assert revisions_in(verdict) == [revision], f"revision {revision} is not in force for {probe}: {verdict}"
        return True

    eventually(in_force)
