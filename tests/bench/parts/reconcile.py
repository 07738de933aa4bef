"""`reconcile` sets up namespaces with three objects each, beside a plain client"""

import asyncio
import os
import re
from pathlib import Path
from time import monotonic, process_time, sleep

from proxy.kube.client import KubeClient
from tests.bench.harness import memory
from tests.bench.load import BenchError
from tests.support.cluster import Cluster
from tests.support.reconciling import Reconciling, config_map, generating
from tests.support.waiting import eventually

NAMESPACES = int(os.environ.get("BENCH_RECONCILE_NAMESPACES", "1000"))
CALLS_AT_ONCE = 16
"""As many as `reconcile` has workers."""

SECRET = {"data": {"token": "dG9rZW4="}}
NETWORK_POLICY = {"spec": {"podSelector": {}, "policyTypes": ["Ingress"]}}
QUOTA = {"spec": {"hard": {"pods": "20"}}}
PLAIN = {
    "/api/v1/namespaces/{}/secrets": SECRET,
    "/apis/networking.k8s.io/v1/namespaces/{}/networkpolicies": NETWORK_POLICY,
    "/api/v1/namespaces/{}/resourcequotas": QUOTA,
}
WRITES = re.compile(
    r'^apiserver_request_total\{.*resource="(?:secrets|networkpolicies|resourcequotas|events|namespaces)".*'
    r'verb="(?:POST|PUT|PATCH|APPLY|DELETE)".*\} (\S+)$',
    re.MULTILINE,
)


def policy():
    common = {"name": "team", "namespace": "{{request.object.metadata.name}}", "generateExisting": True}
    parts = {
        "secret": {"kind": "Secret", "clone": {"namespace": "default", "name": "source"}},
        "network": {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "data": NETWORK_POLICY},
        "quota": {"kind": "ResourceQuota", "data": QUOTA},
    }
    each = [generating("teams", "team", common | part, kinds=["Namespace"]) for part in parts.values()]
    rules = [one["spec"]["rules"][0] | {"name": name} for name, one in zip(parts, each, strict=True)]
    return each[0] | {"spec": {"rules": rules}}


async def create_all(cluster, posts):
    """Gives the seconds that it took."""
    client, left = await KubeClient.connect(cluster.kubeconfig), iter(posts)

    async def work():
        for path, body in left:
            await client.read("POST", path, body=body, timeout=60)

    began = monotonic()
    await asyncio.gather(*(work() for _ in range(CALLS_AT_ONCE)))
    await client.close()
    return monotonic() - began


def writes_served(cluster):
    """As the API server counts them, so the ledger and Events are in it."""
    return sum(map(float, WRITES.findall(cluster.request("GET", "/metrics").body)))


def processor_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def control_plane_seconds(cluster):
    return sum(map(processor_seconds, cluster._processes.values()))


def is_idle(process):
    before = processor_seconds(process)
    sleep(0.5)
    return processor_seconds(process) == before


def wait_for_writes(process, count):
    """By its log, since a scrape costs it more than an object does."""
    with (process.folder / "log").open("rb") as log:
        text = bytearray()
        eventually(lambda: sleep(0.05) or text.extend(log.read()) or text.count(b'"written"') >= count, timeout=600)


def run(bench):
    pinned = os.sched_getaffinity(0)
    os.sched_setaffinity(0, bench.cores)  # The API server does most of the work, for both.
    try:
        with Cluster(bench.folder / "reconcile", fsync=True) as cluster:
            measure(bench, cluster)
    finally:
        os.sched_setaffinity(0, pinned)


def measure(bench, cluster):
    count, numbers = 3 * NAMESPACES, range(NAMESPACES)
    names = [{"name": f"{role}-{number}", "labels": {"role": role}} for role in ("plain", "team") for number in numbers]
    asyncio.run(create_all(cluster, [("/api/v1/namespaces", {"metadata": each}) for each in names]))
    cluster.apply(config_map("default", "source", SECRET["data"], kind="Secret"))
    posts = [
        (path.format(f"plain-{number}"), body | {"metadata": {"name": "team"}})
        for number in numbers
        for path, body in PLAIN.items()
    ]
    plain_cost = control_plane_seconds(cluster) + process_time()
    plain = asyncio.run(create_all(cluster, posts))
    plain_cost = control_plane_seconds(cluster) + process_time() - plain_cost

    with Reconciling(cluster, cluster.new_namespace(), policies=[]) as process:
        eventually(lambda: is_idle(process.process))  # At its start it opens a watch for each kind that may have a TTL.
        before, spent = writes_served(cluster), processor_seconds(process.process)
        cost = control_plane_seconds(cluster)
        process.set_policies([policy()])
        began = monotonic()
        wait_for_writes(process, count)
        seconds, spent = monotonic() - began, processor_seconds(process.process) - spent
        cost = control_plane_seconds(cluster) - cost + spent
        megabytes = memory(process.process, peak=True)
        process.stop()
        writes = (writes_served(cluster) - before) / count
        query = "?labelSelector=generate.kyverno.io/policy-name"
        if sum(len(cluster.get(path.replace("/namespaces/{}", "") + query)["items"]) for path in PLAIN) != count:
            raise BenchError("reconcile has not made every object")
        before = writes_served(cluster)
        process.start()
        megabytes = max(megabytes, memory(process.process, peak=True))
        process.stop()
        again = writes_served(cluster) - before

    share = plain / seconds
    measured = (
        f"{count / seconds:.0f} objects/s, {share:.2f} of a plain client's {count / plain:.0f}; "
        f"{writes:.2f} writes and {1000 * spent / count:.1f} ms of processor for each; {megabytes:.0f} MB"
    )
    work = f"reconcile, {NAMESPACES:,} namespaces with 3 objects"
    bench.row(work, measured, "half the rate, 1.2 writes, 200 MB", share >= 0.5 and writes <= 1.2 and megabytes < 200)
    costs = f"{1000 * cost / count:.1f} ms an object, and {1000 * plain_cost / count:.1f} ms with the plain client"
    bench.row("reconcile and the control plane, processor time", costs, "at most twice", cost <= 2 * plain_cost)
    bench.row("reconcile, a restart after that", f"{again:.0f} writes", "none", again == 0)


def compare(bench, comparison):
    """No released version has the command."""
