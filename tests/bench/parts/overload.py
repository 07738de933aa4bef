"""three times capacity, a slow neighbour, clients that never finish, and a burst of new connections"""

import json
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from proxy.server.http.listener import fit_open_files
from tests.bench import load
from tests.bench.harness import memory
from tests.support.callers import ANSWERED, REFUSED, SHED, Callers, throttled
from tests.support.pki import Authority, new_key, rsa_key
from tests.support.reviews import policy

CONNECTIONS = 1000
SILENT = 3000
BURST = 600
SLOW_NAMESPACE = "team1"


def costly_policy(rounds, **options):
    """It passes, after some work. Without it one core of load cannot offer three times what the server takes."""
    never = {"key": "{{ to_upper(element) }}", "operator": "Equals", "value": "never"}
    loop = {"list": f"`{json.dumps(['x'] * rounds)}`", "deny": {"conditions": [never]}}
    return policy("costly", validate={"foreach": [loop]}, **options)


def run(bench):
    fit_open_files(SILENT)
    pods = bench.workload("pods")
    rules = bench.rules.flags
    with bench.serve(*rules, policies=[costly_policy(300)]) as proxy:
        three_times_capacity(bench, proxy, pods)
    with bench.serve(*rules, policies=[costly_policy(20_000, namespace=SLOW_NAMESPACE)]) as proxy:
        slow_neighbour(bench, proxy, pods)
    with bench.serve(*rules) as proxy:
        silent_clients(bench, proxy, pods)
    for name, key in {"P-256": new_key(), "RSA-4096": rsa_key(4096), "RSA-2048": rsa_key(2048)}.items():
        ca, cert, key_file = Authority().write(bench.folder, key=key)
        flags = ("--tls-cert", cert, "--tls-key", key_file, "--shutdown-delay=2s")
        with bench.serve(*rules, *flags, ca_pem=ca.read_bytes()) as proxy:
            burst(bench, proxy, name)
            if name == "RSA-2048":
                sigterm_when_starved(bench, proxy)
    with bench.serve(*rules, "--max-memory=256Mi") as proxy:
        burst(bench, proxy, "stalled for 2 s, in a sidecar's 256Mi", stall=2)


def offer_and_probe(proxy, *arguments):
    """The exchanges, and the slowest answer of /readyz meanwhile."""
    connection, slowest = proxy.connect(), 0
    connection.connect()
    with ThreadPoolExecutor(1) as pool:
        offered = pool.submit(load.offer, *arguments, nap=0.001)
        while not offered.done():
            started = time.perf_counter()
            connection.request("GET", "/readyz")
            if connection.getresponse().read() != b"ok\n":
                raise load.BenchError("the proxy turned unready")
            slowest = max(slowest, time.perf_counter() - started)
            time.sleep(0.05)
    return offered.result(), slowest


def three_times_capacity(bench, proxy, pods):
    url = f"{proxy.url}/validate?timeout=1s"
    capacity = load.saturate(url, pods.file, 2, connections=16).rate
    before = load.paced(url, pods.bodies, capacity / 4, 1, 8)
    exchanges, probe = offer_and_probe(proxy, url, pods.bodies, 3 * capacity, 2 * bench.seconds, CONNECTIONS)
    after = load.paced(url, pods.bodies, capacity / 4, 1, 8)

    answered = [(each.index, json.loads(each.answer)["response"]) for each in exchanges if each.answer]
    wrong = sum(
        said["allowed"] and pods.reviews[index]["request"]["name"].startswith("bad-") for index, said in answered
    )
    shed = sum(said.get("status", {}).get("code") == 429 for _, said in answered)
    lost = len(exchanges) - len(answered)
    measured = f"{len(answered) - shed:,} decided, {shed:,} refused, {lost} unanswered, {wrong} wrongly admitted"
    bench.row(f"overload, 3 times {capacity:,.0f} reviews/s", measured, "none wrongly admitted", not (wrong or lost))
    bench.row("overload, slowest probe", f"{probe * 1e3:.0f} ms", "under 1 s", probe < 1)
    bench.row(f"overload, peak memory with {CONNECTIONS:,} connections", f"{memory(proxy.process, peak=True):.0f} MB")
    measured = f"p50 {after.p50 * 1e3:.2f} ms, before {before.p50 * 1e3:.2f} ms"
    bench.row("overload, the second after", measured, "normal", after.p50 < 2 * before.p50)


def slow_neighbour(bench, proxy, pods):
    slow = [review["request"]["namespace"] == SLOW_NAMESPACE for review in pods.reviews]
    exchanges = load.offer(f"{proxy.url}/validate?timeout=2s", pods.bodies, 1500, bench.seconds, 200)
    others = load.percentile([each.seconds for each in exchanges if not slow[each.index]], 0.99)
    own = load.percentile([each.seconds for each in exchanges if slow[each.index]], 0.5)
    measured = f"p99 of the others {others * 1e3:.0f} ms; its own p50 {own * 1e3:.0f} ms"
    bench.row("overload by one namespace's slow policy", measured, "others not starved", others < 0.1)


def silent_clients(bench, proxy, pods):
    with ExitStack() as sockets:
        for _ in range(SILENT):
            sockets.enter_context(socket.create_connection(("127.0.0.1", proxy.port)))
        started = time.perf_counter()
        proxy.review(pods.reviews[0])
        first = time.perf_counter() - started
        figures = load.paced(f"{proxy.url}/validate", pods.bodies, 500, 1, 8)
        peak = memory(proxy.process, peak=True)
    measured = f"a new client waits {first:.2f} s, then p99 {figures.p99 * 1e3:.1f} ms; {peak:.0f} MB"
    bench.row(f"{SILENT:,} silent connections", measured, "still serving", first < 5)


def burst(bench, proxy, case, stall=0):
    callers = Callers(proxy, stall)
    answered = callers.run(BURST)[ANSWERED]
    measured = f"{answered} answered, the slowest in {callers.slowest:.2f} s"
    bench.row(f"{BURST} TLS connections at once, {case}", measured, "all answered", answered == BURST)


def sigterm_when_starved(bench, proxy):
    """Each caller sends one review after another, until no new connection is taken."""
    callers = Callers(proxy)
    with throttled(proxy.process, runs=0.02, rests=0.08):
        outcomes = callers.run(BURST, lambda: proxy.process.send_signal(signal.SIGTERM), until_refused=True)
        status = proxy.process.wait()
    answered = outcomes[ANSWERED] + outcomes[SHED]
    lost = outcomes.total() - answered - outcomes[REFUSED]
    measured = f"{answered:,} answered, {lost} lost, the slowest in {callers.slowest:.1f} s"
    bench.row(f"SIGTERM with {BURST} callers and a fifth of a core", measured, "none lost", not (lost or status))


def compare(bench, comparison):
    workloads = {"overload, capacity with a costly rule": bench.workload("pods")}
    comparison.rates(bench.rules.flags, workloads, policies=[costly_policy(300)], batch=50)
