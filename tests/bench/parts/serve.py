"""the Pod Security rules through `serve`, beside OPA"""

from tests.bench.harness import memory

OFFERED_SHARE = 0.5
"""Of OPA's capacity, for the comparison of latency."""


def run(bench):
    pods = bench.workload("pods")
    with bench.opa() as opa, bench.serve("--policies", bench.shared("bench/pod-security.yaml")) as proxy:
        url = f"{proxy.url}/validate"
        bench.check_verdicts(url, pods, bench.check_verdicts(opa.url, pods))
        others = {
            "Deployments": bench.workload("deployments", deployments=True),
            "all denied": bench.workload("denied", bad_every=1),
        }
        for workload in others.values():
            bench.check_verdicts(url, workload)

        most = bench.in_turns(
            {
                "opa": bench.saturating(opa.url, pods),
                "pods": bench.saturating(url, pods),
                **{name: bench.saturating(url, workload) for name, workload in others.items()},
            }
        )
        bench.row("OPA, Pod Security", f"{most['opa']}, {memory(opa.process):.0f} MB")
        bench.row("serve, classic Pod Security", most["pods"])
        ratio = most["pods"].rate / most["opa"].rate
        bench.row("serve, classic, to OPA", f"{ratio:.2f} times", "3.5 times", ratio >= 3.5)

        rate = round(most["opa"].rate * OFFERED_SHARE, -1)
        paced = bench.in_turns({"opa": bench.pacing(opa.url, pods, rate), "ours": bench.pacing(url, pods, rate)})
        ours, theirs = paced["ours"].p99 * 1e3, paced["opa"].p99 * 1e3
        measured = f"{ours:.2f} ms; OPA {theirs:.2f} ms"
        bench.row(f"serve, p99 at {rate:,.0f} reviews/s", measured, "half of OPA's", ours <= theirs / 2)

        for name in others:
            share = most[name].rate / most["pods"].rate
            measured = f"{most[name].rate:,.0f} reviews/s, {share:.0%} of the Pod rate"
            bench.row(f"serve, {name}", measured, "50%", share >= 0.5)
        peak = memory(proxy.process, peak=True)
        bench.row("serve from files, peak memory", f"{peak:.1f} MB", "under 60 MB", peak < 60)
