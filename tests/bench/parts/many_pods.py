"""a rule that lists all of 5,000 Pods, on a real API server"""

import asyncio
import json
import statistics
import time

from proxy.kube.client import KubeClient
from tests.bench import turns
from tests.bench.beside import report_others
from tests.bench.harness import memory
from tests.bench.load import BenchError
from tests.support import reviews
from tests.support.cluster import Cluster
from tests.support.kube_objects import stored_pod
from tests.support.lookup_rig import deny_when
from tests.support.waiting import eventually

PODS = 5000
CALLERS = 4
COUNT = {"urlPath": "/api/v1/pods", "jmesPath": "items[?metadata.labels.app != ''] | length(@)"}
# For a new Pod the list is live, since it is of the admitted resource. For a ConfigMap it comes from memory.
COUNTING = reviews.policy(
    match={"any": [{"resources": {"kinds": ["Pod", "ConfigMap"], "namespaces": ["counted"]}}]},
    context=[{"name": "count", "apiCall": COUNT}],
    validate=deny_when("{{ count }}", "NotEquals", PODS),
)


async def populate(cluster):
    client, numbers = await KubeClient.connect(cluster.kubeconfig), iter(range(PODS))

    async def create():
        for number in numbers:
            await client.request("POST", "/api/v1/namespaces/default/pods", body=stored_pod("default", number))

    await asyncio.gather(*(create() for _ in range(16)))
    size = len(await client.read("GET", "/api/v1/pods", timeout=60))
    await client.close()
    return size


def timed(proxy, resource):
    began = time.perf_counter()
    response = proxy.review(resource)
    if not response["allowed"]:
        raise BenchError(f"the rule did not count {PODS} Pods: {json.dumps(response)}")
    return time.perf_counter() - began


def run(bench):
    pods = bench.workload("pods")
    new_pod, new_map = reviews.restricted_pod(namespace="counted"), reviews.config_map(namespace="counted")
    with Cluster(bench.folder / "many-pods") as cluster:
        size = asyncio.run(populate(cluster))
        flags = ("--kubeconfig", cluster.kubeconfig, *bench.rules.flags)
        with bench.serve(*flags, policies=[COUNTING]) as proxy:
            bench.check_verdicts(f"{proxy.url}/validate", pods)
            empty = memory(proxy.process)
            alone = statistics.median(timed(proxy, new_pod) for _ in range(3))
            title = f"list of {PODS:,} Pods ({size / 1e6:.0f} MB)"
            bench.row(f"{title}, live", f"{alone:.2f} s", "half of the 5 s deadline", alone < 2.5)

            timed(proxy, new_map)
            eventually(lambda: proxy.metric("lookup_watches", state="synced"))
            warm = statistics.median(timed(proxy, new_map) for _ in range(5))
            bench.row(f"{title}, from memory", f"{warm * 1e3:.0f} ms")
            ratio = (memory(proxy.process) - empty) * 1e6 / size
            bench.row(f"{title}, memory to JSON size", f"{ratio:.1f} times", "3 times", ratio <= 3)

            busy = f"{CALLERS} rules listing {PODS:,} Pods live"
            answers = report_others(bench, proxy, pods, busy, reviews.review(new_pod), CALLERS)
            slowest, decided = max(seconds for seconds, _ in answers), all(each["allowed"] for _, each in answers)
            bench.row(busy, f"slowest answer {slowest:.2f} s", "inside the 5 s deadline", decided)


def compare(bench, comparison):
    def counting(resource):
        return lambda proxy, _: turns.timed(proxy.process, lambda: timed(proxy, resource) > 0)

    new_pod, new_map = reviews.restricted_pod(namespace="counted"), reviews.config_map(namespace="counted")
    with Cluster(bench.folder / "many-pods") as cluster:
        asyncio.run(populate(cluster))
        with comparison.servers("--kubeconfig", cluster.kubeconfig, policies=[COUNTING]) as proxies:
            for _ in range(2):
                comparison.alternate(f"list of {PODS:,} Pods, live", proxies, counting(new_pod))
            for proxy in proxies:
                timed(proxy, new_map)
                eventually(lambda proxy=proxy: proxy.metric("lookup_watches", state="synced"))
            for _ in range(2):
                comparison.alternate(f"list of {PODS:,} Pods, from memory", proxies, counting(new_map))
