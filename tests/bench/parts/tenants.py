"""a registered replica in a cluster of 2,000 namespaces with a Policy each, and 300 CRDs"""

import asyncio
import time

from tests.bench.harness import memory
from tests.bench.load import BenchError
from tests.bench.parts.reconcile import create_all
from tests.bench.turns import processor_time
from tests.support.cluster import Cluster
from tests.support.installed import Installed, crd, ready_condition
from tests.support.reviews import label_policy
from tests.support.waiting import eventually

NAMESPACES, CRDS = 2000, 300
POLICIES = "/apis/kyverno.io/v1/policies"
IDLE_SECONDS = 5


def fill(cluster):
    kinds = (crd(f"group{number // 5}.example.com", f"Widget{number}", f"widget{number}s") for number in range(CRDS))
    names = [f"team-{number}" for number in range(NAMESPACES)]
    for posts in (
        [("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", each) for each in kinds],
        [("/api/v1/namespaces", {"metadata": {"name": name}}) for name in names],
        [(f"/apis/kyverno.io/v1/namespaces/{name}/policies", label_policy(name, namespace=name)) for name in names],
    ):
        asyncio.run(create_all(cluster, posts))


def all_are_ready(cluster):
    time.sleep(1)  # Each list takes the API server from the replica's writes.
    return all(ready_condition(each).get("status") == "True" for each in cluster.get(POLICIES)["items"])


def run(bench):
    with Cluster(bench.folder / "tenants") as cluster, Installed(cluster) as product:
        fill(cluster)
        cluster.add_default_account("team-0")
        for start in ("first start", "restart"):
            replica = product.start(prefix=bench.pinned)
            ready = processor_time(replica.process)
            if replica.metric("policies") != NAMESPACES:
                raise BenchError("the replica was ready before it had every policy")
            product.wait_for_denial("label team-0 is required", "team-0")
            eventually(lambda: all_are_ready(cluster), timeout=600)
            settled = processor_time(replica.process)
            time.sleep(IDLE_SECONDS)
            idle = (processor_time(replica.process) - settled) / IDLE_SECONDS
            megabytes = memory(replica.process, peak=True)
            work = f"{NAMESPACES:,} namespaces with a Policy each and {CRDS} CRDs, {start}"
            measured = f"ready in {ready:.1f} s of processor time, {megabytes:.0f} MB"
            bench.row(work, measured, "5 s, 200 MB", ready <= 5 and megabytes < 200)
            bench.row(f"{work}, until every status is Ready", f"{settled:.1f} s of processor time, then {idle:.1%}")
            product.stop_all()


def compare(bench, comparison):
    """Most of its time is the API server's."""
