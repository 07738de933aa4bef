"""what the Pod Security rules add to a write on a real API server, beside ValidatingAdmissionPolicies

Each contender has a namespace, and they take turns request by request. Runs one after another differ by more than
the effect.
"""

import http.client
import json
import random
import ssl
import statistics
import time
from contextlib import closing

from tests.bench import reviews
from tests.bench.harness import memory
from tests.bench.load import BenchError
from tests.bench.native_policies import bind_native_policies, registered
from tests.bench.targets import Target
from tests.support.cluster import Cluster

PODS = 200
BASELINE, NATIVE, OURS = "no policies", "ValidatingAdmissionPolicies", "admission-proxy"
DENIALS = {BASELINE: None, NATIVE: b"ValidatingAdmissionPolicy '", OURS: b"blocked due to the following policies"}


class Creates:
    """Dry-run creates over one open connection, so that neither a handshake nor etcd's disk is timed."""

    def __init__(self, cluster):
        context = ssl.create_default_context(cafile=cluster.ca_file)
        self._connection = http.client.HTTPSConnection("127.0.0.1", cluster.port, context=context, timeout=60)
        self._headers = {"Authorization": f"Bearer {cluster.tokens['admin']}", "Content-Type": "application/json"}

    def close(self):
        self._connection.close()

    def send(self, namespace, body):
        """The seconds that it took, and the refusal or None."""
        began = time.perf_counter()
        self._connection.request("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", body, self._headers)
        response = self._connection.getresponse()
        answer = response.read()
        return time.perf_counter() - began, None if response.status == 201 else answer


def pod_bodies(seed):
    """The good Pods and the bad ones, as a client sends them."""
    good, bad = [], []
    for review in reviews.generate(PODS, seed):
        pod = review["request"]["object"]
        del pod["metadata"]["managedFields"], pod["metadata"]["namespace"]
        (bad if pod["metadata"]["name"].startswith("bad-") else good).append(json.dumps(pod).encode())
    return good, bad


def check_verdicts(creates, namespaces, good, bad):
    """Each contender must deny every bad Pod in its own words, and no good one. This also warms the servers."""
    for name, namespace in namespaces.items():
        for body in (*bad, *good):
            _, refusal = creates.send(namespace, body)
            words = DENIALS[name] if body in bad else None
            if not (words in (refusal or b"") if words else refusal is None):
                raise BenchError(f"{name} is wrong on {json.loads(body)['metadata']['name']}: {refusal or 'admitted'}")


def median_latencies(creates, namespaces, bodies, seconds):
    taken, order, rng = {name: [] for name in namespaces}, list(namespaces), random.Random(0)
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        body = rng.choice(bodies)
        rng.shuffle(order)  # A request pays for some of the garbage of the one before it.
        for name in order:
            latency, refusal = creates.send(namespaces[name], body)
            if refusal:
                raise BenchError(f"{name} refused a good Pod: {refusal}")
            taken[name].append(latency)
    return {name: statistics.median(each) for name, each in taken.items()}, len(taken[order[0]])


def run(bench):
    rules, (good, bad) = bench.target_rules, pod_bodies(bench.seed)
    with Cluster(bench.folder / "api-server") as cluster, closing(Creates(cluster)) as creates:
        namespaces = {name: cluster.new_namespace() for name in DENIALS}
        count = bind_native_policies(cluster, rules, namespaces[NATIVE])
        with registered(bench, cluster, rules, namespaces[OURS], (namespaces[BASELINE], namespaces[NATIVE])) as proxy:
            check_verdicts(creates, namespaces, good, bad)
            medians, turns = median_latencies(creates, namespaces, good, len(DENIALS) * bench.seconds * bench.rounds)
            peak = memory(proxy.process, peak=True)
    bench.row(f"dry-run create, {BASELINE}", f"{medians[BASELINE] * 1e3:.2f} ms, the median of {turns:,}")
    ours, native = ((medians[name] - medians[BASELINE]) * 1e3 for name in (OURS, NATIVE))
    measured = f"{native / ours:.2f} times less: {ours:.2f} ms; they add {native:.2f} ms"
    bench.target_row(Target.ADDED_LATENCY, native / ours, measured, f"{rules.name}: {count}")
    bench.target_row(Target.MEMORY_IN_CLUSTER, peak, f"{peak:.1f} MB", "--register")


def compare(*_):
    print("  skipped, since one cluster holds one install")
