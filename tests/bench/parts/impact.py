"""`impact` on files and on a large gzipped audit log"""

import gzip
import json
import os

import orjson

from tests.bench import reviews
from tests.bench.load import BenchError
from tests.bench.parts.offline import OURS, execute, write_pods
from tests.support.audit_events import event

PODS = int(os.environ.get("BENCH_IMPACT_PODS", "10000"))
"""In the files. The larger log has five times as many."""
READS_PER_WRITE = 9


def write_log(bench, count):
    """As in a real log, most events are reads. Each Pod belongs to one of 200 workloads."""
    file = bench.folder / f"audit-{count}.log.gz"
    with gzip.open(file, "wb", compresslevel=1) as output:
        for number, review in enumerate(reviews.generate(count, bench.seed)):
            pod = review["request"]["object"]
            pod["metadata"]["ownerReferences"] = [{"kind": "Job", "name": f"job-{number % 200}", "controller": True}]
            output.write(orjson.dumps(event("create", pod)) + b"\n")
            output.write((orjson.dumps(event("get", pod, level="Metadata")) + b"\n") * READS_PER_WRITE)
    return file


def measure(bench, count, *source):
    """Every tenth Pod breaks a rule."""
    done = execute(bench, OURS, "impact", *bench.rules.classic, "--enforce", "-o", "json", *source)
    found = json.loads(done.output) if done.output.startswith("{") else {}
    if found.get("judged") != count or found["totals"]["newly refused"] != count // 10:
        raise BenchError(f"impact is wrong (seed {bench.seed}): {done.output[:400]}")
    return done


def run(bench):
    measure(bench, 10, "-r", write_pods(bench, 10))
    pods = write_pods(bench, PODS)
    ours = measure(bench, PODS, "-r", pods)
    applied = execute(bench, OURS, "apply", *bench.rules.classic, "-r", pods)
    measured = f"{ours.seconds:.1f} s, {ours.megabytes:.0f} MB; apply {applied.seconds:.1f} s"
    bench.row(f"impact, {PODS:,} Pods in a file", measured)

    small, large = (measure(bench, count, "--audit-log", write_log(bench, count)) for count in (PODS, 5 * PODS))
    events = 5 * PODS * (1 + READS_PER_WRITE)
    longer, larger = large.seconds / small.seconds, large.megabytes - small.megabytes
    measured = (
        f"{large.seconds:.1f} s, {events / large.seconds:,.0f} events/s, {large.megabytes:.0f} MB: "
        f"{longer:.1f} times as long as a fifth of it, and {larger:.0f} MB more"
    )
    work = f"impact, gzipped audit log of {events:,} events with {5 * PODS:,} new Pods"
    bench.row(work, measured, "linear time, under 200 MB", longer <= 5.5 and large.megabytes < 200)


def compare(bench, comparison):
    """No released version has the command."""
