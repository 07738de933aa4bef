"""the Pod Security rules through `serve`, beside OPA"""

from tests.bench.harness import memory

OFFERED_SHARE = 0.5
"""Of OPA's capacity, for the comparison of latency."""


def other_workloads(bench):
    return {
        "Deployments": bench.workload("deployments", deployments=True),
        "all denied": bench.workload("denied", bad_every=1),
        "UPDATEs": bench.workload("updates", updates=True),
    }


def run(bench):
    for rules in bench.rule_sets:
        beside_opa(bench, rules)


def beside_opa(bench, rules):
    def row(work, *figures):
        bench.row(f"{work} ({rules.name})", *figures)

    pods = bench.workload("pods")
    with bench.opa(rules.rego) as opa, bench.serve(*rules.flags) as proxy:
        url = f"{proxy.url}/validate"
        bench.check_verdicts(url, pods, bench.check_verdicts(opa.url, pods))
        others = other_workloads(bench)
        for workload in others.values():
            bench.check_verdicts(url, workload)
        bench.check_verdicts(opa.url, others["UPDATEs"])

        most = bench.in_turns(
            {
                "opa": bench.saturating(opa.url, pods),
                "opa, UPDATEs": bench.saturating(opa.url, others["UPDATEs"]),
                "pods": bench.saturating(url, pods),
                **{name: bench.saturating(url, workload) for name, workload in others.items()},
            }
        )
        row("OPA, Pod Security", f"{most['opa']}, {memory(opa.process):.0f} MB")
        row("serve, classic Pod Security", most["pods"])
        ratio = most["pods"].rate / most["opa"].rate
        row("serve, classic, to OPA", f"{ratio:.2f} times", "5.5 times", ratio >= 5.5)
        ratio = most["UPDATEs"].rate / most["opa, UPDATEs"].rate
        measured = f"{ratio:.2f} times {most['opa, UPDATEs'].rate:,.0f}"
        row("serve, UPDATEs, to OPA", measured, "6.5 times", ratio >= 6.5)

        rate = round(most["opa"].rate * OFFERED_SHARE, -1)
        paced = bench.in_turns({"opa": bench.pacing(opa.url, pods, rate), "ours": bench.pacing(url, pods, rate)})
        ours, theirs = paced["ours"].p99 * 1e3, paced["opa"].p99 * 1e3
        measured = f"{ours:.2f} ms; OPA {theirs:.2f} ms"
        row(f"serve, p99 at {rate:,.0f} reviews/s", measured, "half of OPA's", ours <= theirs / 2)

        for name in others:
            share = most[name].rate / most["pods"].rate
            measured = f"{most[name].rate:,.0f} reviews/s, {share:.0%} of the Pod rate"
            # An UPDATE carries two stored objects, so it is several times the size of a CREATE.
            row(f"serve, {name}", measured, *(() if name == "UPDATEs" else ("50%", share >= 0.5)))
        peak = memory(proxy.process, peak=True)
        row("serve from files, peak memory", f"{peak:.1f} MB", "under 65 MB", peak < 65)


def compare(bench, comparison):
    pods = bench.workload("pods")
    workloads = {"Pods": pods, **other_workloads(bench)}
    for rules in bench.rule_sets:
        for _ in range(bench.rounds):
            with comparison.servers(*rules.flags) as proxies:
                for name, workload in workloads.items():
                    comparison.reviews(f"serve, {name} ({rules.name})", proxies, workload)
                comparison.reviews(f"serve, one at a time ({rules.name})", proxies, pods, connections=1, batch=50)
