"""Mixed reviews on a real API server, under edits and faults. Exits 1 on a wrong verdict or on growth."""

import argparse
import random
import secrets
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import median

from proxy.sources.files import bundled_policies
from tests.bench.__main__ import hardware, table
from tests.bench.harness import Row
from tests.soak import policies
from tests.soak.faults import ApiLink, Faults, FlappingService, await_revision, store_revision
from tests.soak.traffic import NAMESPACES, ThroughApi, Traffic, make_pod
from tests.support.cluster import Cluster
from tests.support.installed import Installed
from tests.support.waiting import eventually

LEVELS = {
    "memory in MB": ("process_resident_memory_bytes", 1e6, min, 3),
    "tasks": ("tasks", 1, min, 4),
    "file descriptors": ("process_open_fds", 1, median, 10),
}
"""The metric, its unit, its level in a quarter of the run, and how far that may rise from the second to the last.

Faults make peaks, and a leak raises the floor between them. Descriptors have no floor, since an outage closes most.
"""


def start(stack, arguments):
    cluster = stack.enter_context(Cluster(stack.enter_context(tempfile.TemporaryDirectory(prefix="soak-"))))
    product = stack.enter_context(Installed(cluster))
    link, service = stack.enter_context(ApiLink(cluster)), stack.enter_context(FlappingService(arguments.seed))
    link.reroute(product.kubeconfig)
    for namespace in NAMESPACES:
        cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        cluster.add_default_account(namespace)
    store_revision(cluster, 0)
    flags = ("--policies", bundled_policies(), "--allow-egress", service.url, "--certificate-overlap=5s")
    proxy = product.start(*flags, "--lease-duration=10s", policies=[policies.classic("file", 0)])
    for policy in policies.steady(service.url):
        product.enforce(policy)
    await_revision(proxy, 0)
    for probe, is_in_force in (("none", lambda said: "stamp" in said.labels), ("file", lambda said: said.denial)):
        resource = make_pod(random.Random(0), 0, probe)
        eventually(lambda test=is_in_force, resource=resource: test(ThroughApi(cluster).send(resource)))
    traffic = Traffic(cluster, proxy, service, arguments.rate, arguments.seed)
    return proxy, traffic, Faults(product, proxy, link, traffic)


def disturb(faults, rng, done):
    """Every fault once a round, in a new order. Gives how often each came."""
    counts = Counter()
    while not done.is_set():
        for name in rng.sample(list(faults.all), len(faults.all)):
            if not done.wait(1):
                faults.all[name]()
                counts[name] += 1
    return counts


def watch(proxy, traffic, seconds, disturbing):
    samples, started = {name: [] for name in LEVELS}, time.monotonic()
    next_report = 30
    while (passed := time.monotonic() - started) < seconds and not disturbing.done():
        for name, (metric, unit, *_) in LEVELS.items():
            samples[name].append(proxy.metric(metric) / unit)
        if passed > next_report:
            next_report += 30
            levels = ", ".join(f"{name} {values[-1]:.4g}" for name, values in samples.items())
            print(
                f"{passed:5.0f} s: {traffic.checked.total():,} Pods, {len(traffic.wrong)} wrong; {levels}", flush=True
            )
        time.sleep(1)
    return samples


def judge(proxy, traffic, faults, counts, samples):
    checked, wrong = traffic.checked.total(), len(traffic.wrong)
    yield Row("verdicts", f"{checked:,} checked, {wrong} wrong", "none wrong", checked > 0 and not wrong)
    failures = sum(traffic.checked[way] for way in ("error", "garbage", "cut", "silence"))
    for name, count in ({name: counts[name] for name in faults.all} | {"failed service calls": failures}).items():
        yield Row(name, f"{count:,}", "at least 1", count > 0)
    for name, values in samples.items():
        quarter, (level, allowed) = len(values) // 4, LEVELS[name][2:]
        early, late = level(values[quarter : 2 * quarter]), level(values[-quarter:])
        measured = f"{level.__name__} {early:.4g}, then {late:.4g}; at most {max(values):.4g}"
        yield Row(name, measured, f"rises by {allowed} at most", late - early <= allowed)
    unexpected = [
        line for line in proxy.logs() if not line.get("exception", "ApiUnreachable").startswith("ApiUnreachable")
    ]
    for line in unexpected[:10]:
        print(line, file=sys.stderr)
    yield Row("unexpected exceptions in the log", str(len(unexpected)), "none", not unexpected)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="default 20, at least 1")
    parser.add_argument("--rate", type=float, default=100, help="Pods a second (default 100)")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: a fresh one")
    arguments = parser.parse_args()
    if arguments.minutes < 1 or arguments.rate <= 0:
        parser.error("a soak needs at least a minute, and a rate above zero")

    with ExitStack() as stack:
        proxy, traffic, faults = start(stack, arguments)
        print(f"Soaking for {arguments.minutes:g} minutes. Seed {arguments.seed}.", flush=True)
        done = threading.Event()
        with traffic, ThreadPoolExecutor(1) as pool:
            disturbing = pool.submit(disturb, faults, random.Random(arguments.seed), done)
            try:
                samples = watch(proxy, traffic, 60 * arguments.minutes, disturbing)
            finally:
                done.set()
        for line in traffic.wrong[:20]:
            print(f"Wrong: {line}", file=sys.stderr)
        rows = list(judge(proxy, traffic, faults, disturbing.result(), samples))
    print(f"\n{table(rows)}\n\nSeed {arguments.seed}. {hardware()}.")
    return not all(row.met for row in rows)


if __name__ == "__main__":
    sys.exit(int(main()))
