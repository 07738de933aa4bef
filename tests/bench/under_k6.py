"""What we and our peers add to a write on a real API server, and how we hold many connections. The load is k6's."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack

from proxy.server.http.listener import fit_open_files
from tests.bench import rule_sets
from tests.bench.__main__ import hardware, table
from tests.bench.harness import Bench, memory
from tests.bench.load import BenchError
from tests.bench.native_policies import bind_native_policies, registered
from tests.support.cluster import Cluster
from tests.tools.programs import ROOT, tool

SCRIPT = ROOT / "k8s/load/admission.js"
WARM_UP = 3
NATIVE, OURS = "ValidatingAdmissionPolicies", "admission-proxy"


def k6(bench, ca_pem, meanwhile=lambda: None, **settings):
    """A row of figures for each namespace, and how many calls found no free connection."""
    summary, ca_file = bench.folder / "k6.json", bench.folder / "k6-ca.crt"
    ca_file.write_bytes(ca_pem)
    # Nothing is inherited, so no proxy or K6_ setting of the caller sends the load elsewhere.
    env = {name.upper(): str(value) for name, value in settings.items()}
    env |= {"SSL_CERT_FILE": str(ca_file), "SUMMARY_FILE": str(summary), "HOME": str(bench.folder)}
    with subprocess.Popen(
        [tool("k6"), "run", "--quiet", "--no-usage-report", "--address=", SCRIPT], env=env
    ) as process:
        while process.poll() is None:
            meanwhile()
            time.sleep(0.5)
    if process.returncode:
        raise BenchError(f"k6 ended with status {process.returncode}")
    found = json.loads(summary.read_text())
    return found["rows"], found["unsent"]


def check_verdicts(name, row, expected):
    if row["denied"] != expected:
        raise BenchError(f"{name} denied {row['denied']} Pods, and should have denied {expected}")


def latencies(row, base=None):
    shares = ("p50", "p90", "p99")
    return ", ".join(f"{at} {row[at] - base[at]:+.2f} ms" if base else f"{at} {row[at]:.2f} ms" for at in shares)


def through_api_server(bench, rate):
    rules = bench.target_rules
    with ExitStack() as stack:
        opa = stack.enter_context(bench.opa(rules.rego))
        cluster = stack.enter_context(Cluster(bench.folder / "cluster"))
        namespaces = {name: cluster.new_namespace() for name in ("no policies", "OPA", NATIVE, OURS)}
        stack.enter_context(cluster.webhook(namespaces["OPA"], opa.url, (bench.folder / "ca.crt").read_bytes()))
        bind_native_policies(cluster, rules, namespaces[NATIVE])
        others = [namespace for name, namespace in namespaces.items() if name != OURS]
        stack.enter_context(registered(bench, cluster, rules, namespaces[OURS], others))
        token = bench.folder / "token"
        token.write_text(cluster.tokens["admin"])
        settings = {"api_server": cluster.server, "token_file": token, "namespaces": ",".join(namespaces.values())}
        for seconds in (WARM_UP, bench.seconds):
            rows, unsent = k6(bench, cluster.ca_file.read_bytes(), rate=rate, duration=seconds, **settings)
    bench.row("creates that the API server was too busy for", unsent, "none", not unsent)
    for name, row in zip(namespaces, rows, strict=True):
        check_verdicts(name, row, 0 if row is rows[0] else row["bad"])
        bench.row(f"dry-run create, {name}", f"{latencies(row)}; {row['admitted']:,} admitted")
        if row is not rows[0]:
            bench.row(f"added by {name}", latencies(row, rows[0]))
    added = {name: row["p50"] - rows[0]["p50"] for name, row in zip(namespaces, rows, strict=True)}
    bench.row(f"added by {NATIVE}, to ours, at p50", f"{added[NATIVE] / added[OURS]:.2f} times")


def many_connections(bench, proxy, connections, rate):
    held = []
    (row,), _ = k6(
        bench,
        proxy.ca_pem,
        lambda: held.append(proxy.metric("connections", listener="webhook")),
        webhook_url=f"{proxy.url}/validate",
        connections=connections,
        rate=rate,
        duration=bench.seconds,
    )
    check_verdicts("admission-proxy", row, row["bad"])
    measured = f"{max(held):,.0f}, in {memory(proxy.process, peak=True):.0f} MB"
    bench.row("connections held on the webhook", measured, f"{connections:,}", max(held) >= connections)
    bench.row("reviews over them", f"{latencies(row)}; {row['admitted'] + row['denied']:,} answered, none failed")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bench.under_k6", description=__doc__)
    add = parser.add_argument
    add("--seconds", type=int, default=60, help="length of each of the two runs (default 60)")
    # At a higher rate, our request would wait for the slow one of the native policies that comes before it.
    add("--rate", type=int, default=60, help="creates a second, for the four cases together (default 60)")
    add("--connections", type=int, default=1000, help="in the second run (default 1000)")
    add("--review-rate", type=int, default=1000, help="reviews a second in the second run (default 1000)")
    rule_sets.add_flag(parser)
    arguments = parser.parse_args()
    fit_open_files(arguments.connections)
    with tempfile.TemporaryDirectory(prefix="load-") as folder:
        bench = Bench(folder, 0, arguments.seconds, 1, arguments.policies)
        through_api_server(bench, arguments.rate)
        with bench.serve(*bench.target_rules.flags) as proxy:
            many_connections(bench, proxy, arguments.connections, arguments.review_rate)
    print(f"\n{table(bench.rows)}\n")
    print(f"{arguments.rate} creates a second. {hardware()}. Policies: {bench.target_rules.name}.")
    return any(row.met is False for row in bench.rows)


if __name__ == "__main__":
    try:
        sys.exit(int(main()))
    except BenchError as error:
        sys.exit(str(error))
