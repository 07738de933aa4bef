"""the Pod Security rules through `serve`, beside OPA"""

from tests.bench.harness import memory
from tests.bench.targets import Target

OFFERED_SHARE = 0.5
"""Of OPA's capacity, for the comparison of latency."""


def other_workloads(bench):
    options = {"Deployments": {"deployments": True}, "all denied": {"bad_every": 1}, "UPDATEs": {"updates": True}}
    return {name: bench.workload(name, **options[name]) for name in (["UPDATEs"] if bench.only_targets else options)}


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
        for target, ours, theirs in ((Target.CLASSIC, "pods", "opa"), (Target.UPDATES, "UPDATEs", "opa, UPDATEs")):
            bench.opa_row(target, most[ours], most[theirs], rules.name)

        if not bench.only_targets:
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
        bench.target_row(Target.MEMORY_FROM_FILES, peak, f"{peak:.1f} MB", rules.name)


def compare(bench, comparison):
    pods = bench.workload("pods")
    workloads = {"Pods": pods, **other_workloads(bench)}
    for rules in bench.rule_sets:
        for _ in range(bench.rounds):
            with comparison.servers(*rules.flags) as proxies:
                for name, workload in workloads.items():
                    comparison.reviews(f"serve, {name} ({rules.name})", proxies, workload)
                comparison.reviews(f"serve, one at a time ({rules.name})", proxies, pods, connections=1, batch=50)
