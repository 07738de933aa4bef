"""five mutations of each Pod through `serve`, beside OPA"""

from pathlib import Path

from proxy.rules.patch.json_patch import apply_patch
from tests.bench import load
from tests.bench.targets import Target
from tests.support.reviews import patch_of

POLICY = Path(__file__).parent.parent / "mutation.yaml"


def run(bench):
    pods = bench.workload("pods")
    with bench.opa(POLICY.with_suffix(".rego")) as opa, bench.serve("--policies", POLICY) as proxy:
        url = f"{proxy.url}/mutate"
        check_patches(pods, load.responses(url, pods.bodies), load.responses(opa.url, pods.bodies))
        most = bench.in_turns({"opa": bench.saturating(opa.url, pods), "ours": bench.saturating(url, pods)})
    bench.row("OPA, five mutations", most["opa"])
    bench.row("serve, five mutations", most["ours"])
    bench.opa_row(Target.MUTATIONS, most["ours"], most["opa"])


def check_patches(pods, ours, theirs):
    """Both servers must change every Pod, and into the same object."""
    for review, *answers in zip(pods.reviews, ours, theirs, strict=True):
        pod = review["request"]["object"]
        first, second = (apply_patch(pod, patch_of(answer)) for answer in answers)
        if first != second or first == pod:
            raise load.BenchError(f"the patches for {pod['metadata']['name']} differ, or are empty: {answers}")


def compare(bench, comparison):
    workloads = {"serve, five mutations": bench.workload("pods")}
    comparison.rates(("--policies", POLICY), workloads, path="/mutate", all_allowed=True)
