"""Runs the floods against an installed replica, while a bystander writes through the API server."""

import asyncio
import socket
import time
from collections import Counter
from dataclasses import dataclass, field

import uvloop

from tests.bench.harness import memory
from tests.memory.floods import Floods
from tests.memory.scenery import BYSTANDER, TAKEN_HOST, ingress, store
from tests.support.cluster import Cluster
from tests.support.installed import Installed
from tests.support.kube_objects import secret
from tests.support.reviews import config_map, pod
from tests.support.waiting import eventually, soon

_WRITES = {
    "a good Pod": (pod(namespace=BYSTANDER, labels={"team": "a"}), ""),
    "a Pod with no team": (pod(namespace=BYSTANDER), "label team is required"),
    "a free host": (ingress(BYSTANDER, "new", "free.example"), ""),
    "a taken host": (ingress(BYSTANDER, "new", TAKEN_HOST), "the host is taken"),
    "a live lookup": (config_map(data={"colour": "green"}, namespace=BYSTANDER), ""),
    "a live lookup that denies": (config_map(data={"colour": "red"}, namespace=BYSTANDER), "wrong colour"),
    "a ConfigMap of 1 MB": (config_map(data={"colour": "green", "text": "x" * 10**6}, namespace=BYSTANDER), ""),
    "the list of all Pods": (secret(BYSTANDER, "new", "a"), ""),
}


@dataclass
class Report:
    limit: int
    settled: float = 0
    """Bytes resident before the floods."""
    peak: float = 0
    probes: list[float] = field(default_factory=list)
    """The seconds that each took."""
    right_verdicts: int = 0
    faults: list[str] = field(default_factory=list)
    floods: Counter = field(default_factory=Counter)
    charged: dict[str, float] = field(default_factory=dict)
    """The most that each use of the budget was seen to hold."""


def run(folder, scale):
    with Cluster(folder) as cluster, Installed(cluster) as product, socket.create_server(("127.0.0.1", 0)) as silent:
        service_url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        store(cluster, scale, service_url)
        return measure(product, scale, service_url)


def measure(product, scale, service_url):
    report = Report(scale.limit)
    proxy = product.start(f"--max-memory={scale.limit}", f"--allow-egress={service_url}", "--lease-duration=30s")
    for name in _WRITES:
        eventually(lambda name=name: _assert_right(product.cluster, name), timeout=90)
    report.settled = memory(proxy.process) * 1e6
    uvloop.run(_flood(product.cluster, proxy, scale, report))
    report.peak = memory(proxy.process, peak=True) * 1e6
    if report.peak > scale.limit:
        report.faults.append(f"the process took {report.peak / 2**20:.0f} MiB")
    report.faults += [f"{report.floods[bad]} flooding reviews: {bad}" for bad in _BAD_OUTCOMES if report.floods[bad]]
    return report


_BAD_OUTCOMES = ("admitted", "HTTP error")


def _assert_right(cluster, name):
    document, denial = _WRITES[name]
    reply = cluster.create(document, dry_run=True)
    right = denial in reply.message if denial else reply.ok and not reply.warnings
    assert right, f"{name}: {reply.message or reply.warnings or 'admitted'}"
    return True


async def _flood(cluster, proxy, scale, report):
    floods, over = Floods(proxy), asyncio.Event()

    def write():
        for name in _WRITES:
            try:
                report.right_verdicts += _assert_right(cluster, name)
            except AssertionError as wrong:
                report.faults.append(str(wrong))

    def probe():
        floods.token = proxy.token()
        began = time.monotonic()
        if (status := proxy.request("GET", "/readyz").status) != 200:
            report.faults.append(f"a probe got {status}")
        report.probes.append(time.monotonic() - began)
        for line in proxy.get("/metrics").text.splitlines():
            if line.startswith("admission_proxy_memory_used_bytes"):
                use = line.split('"')[1]
                report.charged[use] = max(report.charged.get(use, 0), float(line.split()[-1]))

    def under_pressure():
        return floods.outcomes["refused by max-memory"] and report.charged.get("live_replies", 0) > 1 << 20

    async def until_over(job):
        while not over.is_set():
            await asyncio.to_thread(job)
            await asyncio.sleep(0.2)

    watching = asyncio.gather(until_over(write), until_over(probe))
    try:
        await floods.leave_idle(scale.idle_connections)
        flooding = asyncio.create_task(floods.run(scale))
        await soon(lambda: under_pressure() or flooding.done(), timeout=120)
        await asyncio.wait([flooding], timeout=scale.seconds)
        if flooding.done():
            flooding.result()
    finally:
        over.set()
        await watching
    flooding.cancel()
    floods.close()
    report.floods = floods.outcomes
