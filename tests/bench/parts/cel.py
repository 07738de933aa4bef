"""the Pod Security rules in CEL, beside OPA"""

from tests.bench.harness import memory
from tests.bench.targets import Target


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
        bench.opa_row(Target.CEL, most["ours"], most["opa"], rules.name)


def compare(bench, comparison):
    for rules in bench.rule_sets:
        comparison.rates(("--policies", rules.cel), {f"serve, CEL ({rules.name})": bench.workload("pods")})
