"""the Pod Security rules in CEL, beside OPA"""

from tests.bench.harness import memory


def run(bench):
    for rules in bench.rule_sets:
        beside_opa(bench, rules)


def beside_opa(bench, rules):
    pods = bench.workload("pods")
    with bench.opa(rules.rego) as opa, bench.serve("--policies", rules.cel) as proxy:
        url = f"{proxy.url}/validate"
        bench.check_verdicts(url, pods, bench.check_verdicts(opa.url, pods))
        most = bench.in_turns({"opa": bench.saturating(opa.url, pods), "ours": bench.saturating(url, pods)})
        peak = memory(proxy.process, peak=True)
        bench.row(f"serve, CEL Pod Security ({rules.name})", f"{most['ours']}, {peak:.1f} MB")
        ratio = most["ours"].rate / most["opa"].rate
        measured = f"{ratio:.2f} times {most['opa'].rate:,.0f}"
        bench.row(f"serve, CEL, to OPA ({rules.name})", measured, "5.5 times", ratio >= 5.5)


def compare(bench, comparison):
    for rules in bench.rule_sets:
        comparison.rates(("--policies", rules.cel), {f"serve, CEL ({rules.name})": bench.workload("pods")})
