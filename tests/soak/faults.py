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
    """The processes' way to the API server, which can be cut while the clients' stays."""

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

    def __init__(self, site, traffic, stored):
        self._site, self._traffic, self._stored = site, traffic, stored
        self._cluster, self._proxy, self._link = site.cluster, site.proxy, site.link
        self._passing = self._releases = self.compared = 0
        self.all = {
            "policy edits": self.edit,
            "policies added and removed": self.replace_policy,
            "watch breaks": self.break_watches,
            "API outages": self.lose_api_server,
            "registry outages": self.lose_registry,
            "images signed late": self.sign_image,
            "reports and generated objects spoilt": self.tamper,
            "certificate changes": self.rotate_certificate,
            "webhook reconnections": self.reconnect,
        }

    def compare(self, *, is_revised=False):
        self.compared += self._stored.settle(is_revised=is_revised)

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

    def lose_registry(self):
        with self._site.images.outage():
            time.sleep(2)
        self._stored.allow_image_errors()
        self.compare()

    def sign_image(self):
        """No cache may keep an image out once it is signed."""
        images = self._site.images
        self._releases += 1
        name = f"{('classic', 'cel')[self._releases % 2]}/release-{self._releases}"
        digest = images.push(name)
        self._traffic.ask_about(name, "unsigned")
        images.sign(name, digest, images.key)
        self._traffic.ask_about(name, "signed")

    def tamper(self):
        with self._stored.turn:
            self.compare()
            self._stored.tamper()
            self.compare()

    def rotate_certificate(self):
        old = self._certificate()
        reply = self._cluster.request("PATCH", SECRET, {"metadata": {"annotations": {"admission-proxy/rotate": "now"}}})
        assert reply.ok, reply.message
        eventually(lambda: self._certificate() != old, timeout=60)
        self.reconnect()

    def reconnect(self):
        """Only a new connection shows whether the certificate is trusted. The API server never retries a cut call."""
        with ExitStack() as held:
            for turn in (self._stored.turn, *self._traffic.turns):
                held.enter_context(turn)
            self._site.product.balancer.drop_connections()
            time.sleep(0.2)

    def _certificate(self):
        with closing(self._proxy.connect()) as connection:
            connection.connect()
            return connection.sock.getpeercert(binary_form=True)

    def _write(self):
        self._traffic.written += 1
        write_documents(self._proxy.policy_file, [policies.classic("file", self._traffic.written)])
        store_revision(self._cluster, self._traffic.written)
        self._stored.revise(self._traffic.written)

    def _settle(self):
        await_revision(self._site, self._traffic.written)
        self._traffic.settled = self._traffic.written
        self.compare(is_revised=True)


def store_revision(cluster, revision):
    for document in policies.revised(revision):
        cluster.apply(document)


def await_revision(site, revision):
    def is_in_force():
        for probe in ("file", "stored", "cel", "none"):
            with closing(Direct(site.proxy)) as client:
                verdict = client.send(make_pod(random.Random(0), 0, probe))
            assert revisions_in(verdict) == [revision], f"revision {revision} is not in force for {probe}: {verdict}"

    site.stalls.until(is_in_force)
