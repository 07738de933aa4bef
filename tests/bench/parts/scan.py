"""`scan --once` over stored Pods, beside `kyverno apply --cluster`"""

import base64
import http.client
import json
import os
import re
import statistics
import time
import uuid
from itertools import cycle, islice

from tests.bench import reviews
from tests.bench.load import BenchError
from tests.bench.parts.offline import OURS, execute
from tests.support.background import BackgroundProcess
from tests.support.cluster import Cluster
from tests.support.reports import reports_in
from tests.support.reviews import deployment
from tests.support.waiting import eventually
from tests.tools.programs import tool

FEW, MANY = map(int, os.environ.get("BENCH_SCAN_PODS", "10000,50000").split(","))
KYVERNO_SECONDS = int(os.environ.get("BENCH_SCAN_KYVERNO_SECONDS", "60"))
"""Kyverno may need minutes. It is stopped after this, once the target is settled. The ratio is then a lower bound."""
SAMPLES = 200
PODS_IN_A_NAMESPACE = 250
FAILURES = re.compile(r"fail: (\d+)")


def sample_pods(cluster, seed):
    """As the API server would store them, with its defaults. One in ten is in violation."""
    good, bad = [], []
    for review in reviews.generate(SAMPLES * 4, seed):
        pod = review["request"]["object"]
        found, wanted = (
            (bad, SAMPLES // 10) if pod["metadata"]["name"].startswith("bad-") else (good, SAMPLES * 9 // 10)
        )
        if len(found) < wanted:
            metadata = {key: pod["metadata"].get(key) for key in ("name", "labels", "annotations")}
            spec = {key: part for key, part in pod["spec"].items() if not key.startswith("serviceAccount")}
            reply = cluster.create(pod | {"metadata": metadata | {"namespace": "default"}, "spec": spec}, dry_run=True)
            found += [reply.body] if reply.ok else []
    if not (good and bad):
        raise BenchError("the API server refused the generated Pods")
    return good + bad


def store_pods(cluster, samples, start, end):
    """Straight into etcd, since the API server takes minutes to create so many."""

    def encoded(text):
        return base64.b64encode(text.encode()).decode()

    pods = islice(cycle(samples), start, end)
    etcd = http.client.HTTPConnection(cluster.etcd.removeprefix("http://"), timeout=120)
    for first in range(start, end, 50):
        puts = []
        for number in range(first, min(first + 50, end)):
            namespace, pod = f"team-{number // PODS_IN_A_NAMESPACE}", next(pods)
            if number % PODS_IN_A_NAMESPACE == 0:
                cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
            own = {"name": f"pod-{number}", "namespace": namespace, "uid": str(uuid.uuid4())}
            value = json.dumps(pod | {"metadata": pod["metadata"] | own})
            puts.append(
                {"requestPut": {"key": encoded(f"/registry/pods/{namespace}/pod-{number}"), "value": encoded(value)}}
            )
        etcd.request("POST", "/v3/kv/txn", json.dumps({"success": puts}))
        reply = etcd.getresponse()
        if b'"succeeded":true' not in (text := reply.read()):
            raise BenchError(f"etcd refused the Pods: {text[:200]}")
    etcd.close()
    cached = f"/api/v1/namespaces/{namespace}/pods/pod-{end - 1}?resourceVersion=0"
    eventually(lambda: cluster.request("GET", cached).ok, timeout=300)


def scan(bench, cluster, pods, *flags):
    done = execute(
        bench, OURS, "scan", "--once", f"--kubeconfig={cluster.kubeconfig}", *bench.rule_sets[-1].flags, *flags
    )
    if f"Objects scanned: {pods}." not in done.output or "Error" in done.output:
        raise BenchError(f"scan did not judge {pods} Pods:\n{done.output[-2000:]}")
    return done


def kyverno(bench, cluster, most_seconds):
    command = (
        tool("kyverno"),
        "apply",
        *bench.rule_sets[-1].classic,
        "--cluster",
        f"--kubeconfig={cluster.kubeconfig}",
    )
    done = execute(bench, "timeout", "--signal=KILL", "--foreground", most_seconds, *command)
    if done.seconds < most_seconds and not FAILURES.search(done.output):
        raise BenchError(f"Kyverno gave no totals:\n{done.output[-1000:]}")
    return done


def check_agreement(theirs, ours):
    failures = [FAILURES.findall(each.output)[-1:] for each in (theirs, ours)]
    if failures[0] != failures[1]:
        raise BenchError(f"Kyverno and scan count {failures} failures:\n{theirs.output[-1000:]}")


def seconds_to_clear(bench, cluster, samples):
    """From the fix of a Deployment until its report is gone, five times, while one pass follows another."""
    namespace = cluster.new_namespace()
    good, bad = (
        deployment(pod | {"metadata": {"name": "web", "namespace": namespace, "labels": {"app": "web"}}})
        for pod in (samples[0], samples[-1])
    )
    # A Pod's violation may be in its annotations, which the template leaves out.
    bad["spec"]["template"]["spec"] = bad["spec"]["template"]["spec"] | {"hostPID": True}
    flags = (f"--kubeconfig={cluster.kubeconfig}", "--scan-interval=1s", *bench.rule_sets[-1].flags)
    times = []
    with BackgroundProcess("scan", *flags) as process:
        for _ in range(5):
            cluster.apply(bad)
            eventually(lambda: reports_in(cluster, namespace))
            started = time.perf_counter()
            cluster.apply(good)
            eventually(lambda: not reports_in(cluster, namespace))
            times.append(time.perf_counter() - started)
        process.stop()
    cluster.delete(good)
    return times


def run(bench):
    rules = bench.rule_sets[-1]
    with Cluster(bench.folder / "scan", fsync=True) as cluster:
        samples = sample_pods(cluster, bench.seed)
        scan(bench, cluster, 0)  # It creates the CRDs, and compiles our bytecode.
        # Both must find the same, which is checked at a size that Kyverno is sure to finish.
        store_pods(cluster, samples, 0, PODS_IN_A_NAMESPACE)
        check_agreement(kyverno(bench, cluster, 300), scan(bench, cluster, PODS_IN_A_NAMESPACE, "--no-reports"))
        store_pods(cluster, samples, PODS_IN_A_NAMESPACE, FEW)
        title = f"{FEW:,} stored Pods, {rules.name} policies"
        first, again = scan(bench, cluster, FEW), scan(bench, cluster, FEW)
        most_seconds = max(KYVERNO_SECONDS, round(5 * max(first.seconds, again.seconds)) + 1)
        theirs = kyverno(bench, cluster, most_seconds)
        over = "over " if theirs.seconds >= most_seconds else ""
        if not over:
            check_agreement(theirs, first)
        if "0 created, 0 updated, 0 deleted" not in again.output:
            raise BenchError(f"a second scan wrote reports:\n{again.output[-1000:]}")
        created = re.search(r"(\d+) created", first.output)[1]
        bench.row(f"{title}, kyverno apply --cluster", f"{over}{theirs.seconds:.1f} s")
        for work, ours in ((f"first scan, which writes {created} reports", first), ("second scan", again)):
            ratio = theirs.seconds / ours.seconds
            measured = f"{ours.seconds:.1f} s, {over}{ratio:.1f} times faster"
            bench.row(f"{title}, {work}", measured, "5 times", ratio >= 5)
        bench.row(f"{title}, memory", f"{first.megabytes:.0f} MB", "200 MB", first.megabytes < 200)
        times = seconds_to_clear(bench, cluster, samples)
        measured = f"{statistics.median(times):.2f} s, at most {max(times):.2f} s"
        bench.row(f"{title}, a fixed object's report is gone, during a pass", measured, "5 s", max(times) < 5)

        # Without reports, whose writes are held to a set rate.
        few = scan(bench, cluster, FEW, "--no-reports")
        store_pods(cluster, samples, FEW, MANY)
        many = scan(bench, cluster, MANY, "--no-reports")
        title = f"{MANY:,} stored Pods, no reports"
        growth, each = many.seconds / few.seconds, (many.megabytes - few.megabytes) * 1e6 / (MANY - FEW)
        measured = f"{many.seconds:.1f} s, {growth:.1f} times that of {FEW:,}"
        bench.row(title, measured, f"{MANY / FEW:.0f} times, within a fifth", growth < MANY / FEW * 1.2)
        bench.row(
            f"{title}, memory", f"{many.megabytes:.0f} MB, {each:.0f} bytes for each further Pod", "1 KB", each < 1000
        )


def compare(bench, comparison):
    print("  Left out: it is measured against Kyverno alone.")
