"""the Pod Security rules with a ConfigMap lookup and a list lookup in every review, on a real API server"""

from contextlib import ExitStack

from tests.bench import load
from tests.bench.harness import memory
from tests.bench.targets import Target
from tests.support import reviews
from tests.support.cluster import Cluster
from tests.support.kube_objects import config_map
from tests.support.lookup_rig import deny_when
from tests.support.waiting import eventually

NETWORK_POLICIES = {
    "urlPath": "/apis/networking.k8s.io/v1/namespaces/{{ request.namespace }}/networkpolicies?labelSelector=role=deny",
    "jmesPath": "items | length(@)",
}
POLICIES = [
    reviews.policy(
        "namespace-not-frozen",
        context=[{"name": "frozen", "configMap": {"name": "frozen", "namespace": "default"}}],
        validate=deny_when("{{ request.namespace }}", "Equals", "{{ frozen.data.namespace }}"),
    ),
    reviews.policy(
        "network-policy-exists",
        context=[{"name": "count", "apiCall": NETWORK_POLICIES}],
        validate=deny_when("{{ count }}", "LessThan", 1),
    ),
]


def populate(cluster, namespaces):
    cluster.apply(config_map("default", "frozen", {"namespace": "archive"}))
    for namespace in namespaces:
        cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        for role in ("deny", "dns", "web"):
            metadata = {"name": role, "namespace": namespace, "labels": {"role": role}}
            kind = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"}
            cluster.apply({**kind, "metadata": metadata, "spec": {"podSelector": {}}})


def api_calls(cluster):
    """By the API server's own count."""
    lines = cluster.request("GET", "/metrics").body.splitlines()
    wanted = ('resource="configmaps"', 'resource="networkpolicies"')
    counters = (line for line in lines if line.startswith("apiserver_request_total{"))
    return sum(float(line.rpartition(" ")[2]) for line in counters if any(each in line for each in wanted))


def run(bench):
    pods, rules = bench.workload("pods"), bench.target_rules
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster(bench.folder / "lookups"))
        populate(cluster, {review["request"]["namespace"] for review in pods.reviews})
        flags = ("--kubeconfig", cluster.kubeconfig, *rules.flags)
        proxies = {
            "no lookups": stack.enter_context(bench.serve(*flags)),
            "cached": stack.enter_context(bench.serve(*flags, policies=POLICIES)),
        }
        if not bench.only_targets:
            proxies["cache off"] = stack.enter_context(bench.serve(*flags, "--no-watch-cache", policies=POLICIES))
        for proxy in proxies.values():
            bench.check_verdicts(f"{proxy.url}/validate", pods)
        eventually(lambda: not proxies["cached"].metric("lookup_watches", state="unsynced"))

        calls, admitted = dict.fromkeys(proxies, 0), dict.fromkeys(proxies, 0)

        def counted(name):
            def measure():
                proxy = proxies[name]
                calls[name] -= api_calls(cluster)
                admitted[name] -= proxy.metric("reviews_total", decision="allowed")
                figures = load.saturate(f"{proxy.url}/validate", pods.file, bench.seconds)
                admitted[name] += proxy.metric("reviews_total", decision="allowed")
                calls[name] += api_calls(cluster)
                return figures

            return measure

        def share_of(figures):
            share = figures.rate / most["no lookups"].rate
            return share, f"{share:.1%}: {figures.rate:,.0f}/s; without {most['no lookups'].rate:,.0f}/s"

        baseline = bench.saturating(f"{proxies['no lookups'].url}/validate", pods)
        most = bench.in_turns({"no lookups": baseline, "cached": counted("cached")})
        bench.target_row(Target.LOOKUPS, *share_of(most["cached"]), rules.name)
        per_thousand = 1000 * calls["cached"] / admitted["cached"]
        bench.row("two lookups, API calls per 1,000 admitted", f"{per_thousand:,.2f}", "under 1", per_thousand < 1)
        peak = memory(proxies["cached"].process, peak=True)
        bench.target_row(Target.MEMORY_IN_CLUSTER, peak, f"{peak:.1f} MB", "two lookups")
        # The run without a cache comes last, since it leaves the API server busy on the load's core.
        if "cache off" in proxies:
            most |= bench.in_turns({"cache off": counted("cache off")})
            bench.row("two lookups, cache off", share_of(most["cache off"])[1])
            per_thousand = 1000 * calls["cache off"] / admitted["cache off"]
            bench.row("two lookups, cache off, API calls per 1,000 admitted", f"{per_thousand:,.2f}")


def compare(bench, comparison):
    pods = bench.workload("pods")
    with Cluster(bench.folder / "lookups") as cluster:
        populate(cluster, {review["request"]["namespace"] for review in pods.reviews})
        flags = ("--kubeconfig", cluster.kubeconfig, *bench.rules.flags)
        comparison.rates(flags, {"in a cluster, no lookups": pods})
        for _ in range(bench.rounds):
            with comparison.servers(*flags, policies=POLICIES) as proxies:
                for proxy in proxies:
                    bench.check_verdicts(f"{proxy.url}/validate", pods)
                    eventually(lambda proxy=proxy: not proxy.metric("lookup_watches", state="unsynced"))
                comparison.reviews("two lookups, cached", proxies, pods)
        comparison.rates((*flags, "--no-watch-cache"), {"two lookups, cache off": pods}, policies=POLICIES, batch=50)
