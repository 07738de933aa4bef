"""the Pod Security rules in CEL, beside OPA"""

from tests.bench.harness import memory


def run(bench):
    pods = bench.workload("pods")
    with bench.opa() as opa, bench.serve("--policies", bench.shared("bench/pod-security-cel.yaml")) as proxy:
        url = f"{proxy.url}/validate"
        bench.check_verdicts(url, pods, bench.check_verdicts(opa.url, pods))
        most = bench.in_turns({"opa": bench.saturating(opa.url, pods), "ours": bench.saturating(url, pods)})
        bench.row("serve, CEL Pod Security", f"{most['ours']}, {memory(proxy.process, peak=True):.1f} MB")
        ratio = most["ours"].rate / most["opa"].rate
        bench.row("serve, CEL, to OPA", f"{ratio:.2f} times {most['opa'].rate:,.0f}", "2.5 times", ratio >= 2.5)
