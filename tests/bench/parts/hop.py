"""the sidecar: what the hop to a neighbour webhook adds, its memory, and a service that hangs"""

import subprocess
import sys
import time
from contextlib import contextmanager

from tests.bench.harness import memory
from tests.support.pki import Authority
from tests.support.reviews import config_map, policy
from tests.support.services import Service

FLAGS = ("--namespace", "bench", "--egress-listen=127.0.0.1:0")
RATE = 200
"""Reviews a second: low enough that they seldom queue, and that every process has to wake for each."""


@contextmanager
def _neighbour(bench):
    """The URLs of a webhook that allows all, with TLS and without, and the file of its CA."""
    folder = bench.folder / "neighbour"
    folder.mkdir()
    ca, cert, key = Authority().write(folder)
    command = [*bench.pinned, sys.executable, "-m", "tests.bench.neighbour", cert, key]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield *process.stdout.readline().split(), ca
        finally:
            process.kill()


def _own_pods(bench):
    pods = bench.workload("pods").reviews
    return bench.workload("hop", [{**each, "request": {**each["request"], "namespace": "bench"}} for each in pods])


def run(bench):
    pods = _own_pods(bench)
    with (
        _neighbour(bench) as (secure, plain, ca),
        bench.serve(*FLAGS, "--upstream", plain) as to_plain,
        bench.serve(*FLAGS, "--upstream", secure, "--upstream-ca", ca) as to_secure,
    ):
        sidecars = {"HTTP": to_plain, "HTTPS": to_secure}
        urls = {"direct": f"{secure}/"} | {name: f"{proxy.url}/validate" for name, proxy in sidecars.items()}
        for url in urls.values():
            bench.check_verdicts(url, pods, [True] * len(pods.reviews))
        paced = bench.in_turns({name: bench.pacing(url, pods, RATE) for name, url in urls.items()})
        direct = paced["direct"].p50 * 1e3
        for name in sidecars:
            added = paced[name].p50 * 1e3 - direct
            measured = f"{added:.2f} ms, on {direct:.2f} ms direct"
            bench.row(f"sidecar, median added by the hop over {name}", measured, "under 1 ms", added < 1)
        peak = max(memory(proxy.process, peak=True) for proxy in sidecars.values())
        bench.row("sidecar with no cluster client, peak memory", f"{peak:.1f} MB", "under 60 MB", peak < 60)
    _hanging_service(bench)


def _hanging_service(bench):
    with Service(lambda call: call.hang()) as service:
        context = [{"name": "reply", "apiCall": {"service": {"url": service.url}}}]
        deny = {"deny": {"conditions": [{"key": "{{ reply }}", "operator": "Equals", "value": ""}]}}
        timeout = {"admission-proxy/timeout": "300ms"}
        waits = policy(kinds=["ConfigMap"], annotations=timeout, context=context, validate=deny)
        with bench.serve("--allow-egress", service.url, policies=[waits]) as proxy:
            slowest = 0
            for _ in range(5):
                began = time.perf_counter()
                assert not proxy.allows(config_map())
                slowest = max(slowest, (time.perf_counter() - began) * 1e3)
    bench.row("a service hangs, 300 ms deadline: slowest answer", f"{slowest:.0f} ms", "400 ms", slowest <= 400)


def compare(bench, comparison):
    pods = _own_pods(bench)
    with _neighbour(bench) as (secure, plain, ca):
        upstreams = {"HTTP": ("--upstream", plain), "HTTPS": ("--upstream", secure, "--upstream-ca", ca)}
        for name, flags in upstreams.items():
            workloads = {f"sidecar, hop over {name}": pods}
            comparison.rates((*FLAGS, *flags), workloads, connections=1, batch=25, all_allowed=True)
