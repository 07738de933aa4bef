"""Confinement, freshness and deadlines between a real API server and the running proxy."""

import time
from itertools import product

from proxy.model.lookup import LookupFailure, ResourceOfKind
from proxy.model.request import Request
from tests.support import reviews
from tests.support.kube_objects import config_map, secret
from tests.support.lookup_rig import deny_when, reading, rig_for
from tests.support.proxy import Proxy
from tests.support.relay import Relay
from tests.support.waiting import eventually

VALUE = "{{ request.object.spec.value }}"
CLIMBS = [("..", "/"), ("%2e%2e", "/"), ("%252e%252e", "/"), ("..", "%2f"), ("%2e%2e", "%2F"), (".%2E", "%252f")]
QUERIES = ["", "?a=%", "?a=%2", "?a=%zz"]


async def test_a_namespaced_policy_cannot_climb_out(cluster, namespace):
    """The proxy's account may read everything."""
    other = cluster.new_namespace()
    for each in (namespace, other):
        cluster.apply(config_map(each, "target"))
        cluster.apply(secret(each, "target", "text"))
    start = f"/api/v1/namespaces/{namespace}/configmaps/"
    goals = [["..", "secrets", "target"], *(["..", "..", other, kind, "target"] for kind in ("secrets", "configmaps"))]
    tails = [
        slash.join(goal).replace("..", dots) + query for goal, (dots, slash), query in product(goals, CLIMBS, QUERIES)
    ]
    async with rig_for(cluster.kubeconfig) as rig:
        for tail in tails:
            assert rig.use(reading({"apiCall": {"urlPath": start + tail}}, namespace=namespace), sound=False), tail
            assert not (await rig.decide(reviews.pod(namespace=namespace))).allowed, tail
        for entry in ({"configMap": {"name": VALUE}}, {"apiCall": {"urlPath": start + VALUE, "default": "hidden"}}):
            rig.use(reading(entry, namespace=namespace))
            for tail in tails:
                assert "was refused" in (await rig.decide(reviews.pod(namespace=namespace, value=tail))).message, tail
        assert rig.client.calls == 0
        assert (await rig.decide(reviews.pod(namespace=namespace, value="target"))).allowed
        assert rig.client.calls > 0


async def test_what_a_cluster_policy_cached_is_still_refused_to_a_tenant(cluster, namespace):
    cluster.apply(config_map(namespace, "target"))
    entry = {"configMap": {"name": "target", "namespace": VALUE}}
    async with rig_for(cluster.kubeconfig) as rig:
        await warm(rig, reading(entry), reviews.pod(namespace="tenant", value=namespace))
        rig.use(reading(entry, namespace="tenant"))
        assert "was refused" in (await rig.decide(reviews.pod(namespace="tenant", value=namespace))).message


def reading_for_each_value(path, kind):
    return {
        "list": "request.object.spec.value",
        "elementScope": False,
        "context": [{"name": "found", "apiCall": {"urlPath": path}}],
        "deny": deny_when("{{ found.kind }}", "NotEquals", kind)["deny"],
    }


async def test_a_tenant_cannot_hold_many_copies_of_a_large_object(cluster, namespace):
    cluster.apply(config_map(namespace, "large", {"text": "x" * 50_000}))
    path = f"/api/v1/namespaces/{namespace}/configmaps/large?copy={{{{ element }}}}"
    each = reading_for_each_value(path, "ConfigMap")
    async with rig_for(cluster.kubeconfig, max_tenant_cache_size=100_000) as rig:
        rig.use(reviews.policy(namespace=namespace, validate={"foreach": [each]}))
        greedy = await rig.decide(reviews.pod(namespace=namespace, value=list(range(100))))
        assert "max-tenant-cache-size" in greedy.message
        for _ in range(10):
            assert (await rig.decide(reviews.pod(namespace=namespace, value=[1, 2]))).allowed


async def test_a_requester_cannot_have_a_cluster_policy_hold_many_large_objects(cluster, namespace):
    """Nor does reaching the limit let `default` admit the request."""
    for number in range(20):
        cluster.apply(secret(namespace, f"large-{number}", "x" * 50_000))
    path = "/api/v1/namespaces/{{ request.namespace }}/secrets/large-{{ element }}"
    each = {
        "list": "request.object.spec.value",
        "elementScope": False,
        "context": [{"name": "found", "apiCall": {"urlPath": path, "jmesPath": "kind", "default": "Secret"}}],
        "deny": deny_when("{{ found }}", "NotEquals", "Secret")["deny"],
    }
    async with rig_for(cluster.kubeconfig, max_tenant_cache_size=100_000) as rig:
        rig.use(reviews.policy(validate={"foreach": [each]}))
        greedy = await rig.decide(reviews.pod(namespace=namespace, value=list(range(20))))
        assert "max-tenant-cache-size" in greedy.message
        for _ in range(10):
            assert (await rig.decide(reviews.pod(namespace=namespace, value=[1, 2]))).allowed


async def test_a_requester_cannot_have_a_cluster_policy_hold_many_large_lists(cluster, namespace):
    cluster.apply(config_map(namespace, "large", {"text": "x" * 50_000}))
    path = f"/api/v1/namespaces/{namespace}/configmaps?labelSelector=a!={{{{ element }}}}"
    each = reading_for_each_value(path, "ConfigMapList")
    async with rig_for(cluster.kubeconfig, max_cache_size=500_000, no_watch_cache=True) as rig:
        rig.use(reviews.policy(validate={"foreach": [each]}))
        assert "max-cache-size" in (await rig.decide(reviews.pod(value=list(range(100))))).message
        for _ in range(10):
            assert (await rig.decide(reviews.pod(value=[1, 2]))).allowed


async def test_unknown_kinds_cost_one_discovery_a_request(cluster):
    async with rig_for(cluster.kubeconfig) as rig:
        calls = []
        for count in (1, 50):
            request, before = Request(reviews.review(reviews.pod())["request"]), rig.client.calls
            for number in range(count):
                reply = await rig.lookups.load(ResourceOfKind("v1", f"Unknown{number}"), request, False)
                assert reply.failure is LookupFailure.NOT_FOUND
            calls.append(rig.client.calls - before)
        assert calls[0] == calls[1] > 0


async def warm(rig, policy, resource):
    rig.use(policy)
    deadline = time.monotonic() + 30
    while not any(sample.value for sample in rig.lookups.samples() if sample.labels.get("source") == "memory"):
        assert time.monotonic() < deadline
        await rig.decide(resource)


def needing_permit(namespace):
    context = [{"name": "permits", "configMap": {"name": "permits", "namespace": namespace}}]
    validate = deny_when("{{ request.object.metadata.name }}", "AnyNotIn", "{{ keys(permits.data) }}", "no permit")
    return reviews.policy(context=context, validate=validate)


async def test_a_denial_from_memory_is_confirmed_live(cluster, namespace):
    cluster.apply(config_map(namespace, "permits", {"old": ""}))
    async with rig_for(cluster.kubeconfig) as rig:
        await warm(rig, needing_permit(namespace), reviews.pod("old"))
        cluster.apply(config_map(namespace, "permits", {"new": ""}))  # The loop is blocked, so the watch is behind.
        assert (await rig.decide(reviews.pod("new"))).allowed


async def test_a_denial_stands_when_it_cannot_be_confirmed(cluster, namespace, tmp_path):
    cluster.apply(config_map(namespace, "permits", {"old": ""}))
    async with Relay(cluster, tmp_path) as relay, rig_for(relay.kubeconfig) as rig:
        await warm(rig, needing_permit(namespace), reviews.pod("old"))
        relay.become("closed")
        assert "no permit" in (await rig.decide(reviews.pod("new"))).message
        assert (await rig.decide(reviews.pod("old"))).allowed


BALANCERS = {
    "urlPath": "/api/v1/namespaces/{{ request.namespace }}/services",
    "jmesPath": "items[?spec.type == 'LoadBalancer'] | length(@)",
}
ONE_BALANCER = reviews.policy(
    match={"any": [{"resources": {"kinds": ["Service"], "operations": ["CREATE"]}}]},
    context=[{"name": "count", "apiCall": BALANCERS}],
    validate=deny_when("{{ count }}", "GreaterThanOrEquals", 1, "one LoadBalancer a namespace"),
)


def balancer(namespace, name):
    spec = {"type": "LoadBalancer", "allocateLoadBalancerNodePorts": False, "ports": [{"port": 80}]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "namespace": namespace}, "spec": spec}


def test_the_second_of_two_load_balancers_is_denied_every_time(cluster, namespace):
    with (
        Proxy("--kubeconfig", cluster.kubeconfig, policies=[ONE_BALANCER]) as proxy,
        cluster.webhook(namespace, f"{proxy.url}/validate", proxy.ca_pem),
    ):
        for _ in range(20):
            assert cluster.create(balancer(namespace, "first")).ok
            assert "one LoadBalancer a namespace" in cluster.create(balancer(namespace, "second")).message
            cluster.delete(balancer(namespace, "first"))
        assert proxy.metric("api_lookups_total", source="memory") == 0


def test_a_config_map_and_then_the_pod_that_needs_it(cluster, namespace):
    with (
        Proxy("--kubeconfig", cluster.kubeconfig, policies=[needing_permit(namespace)]) as proxy,
        cluster.webhook(namespace, f"{proxy.url}/validate", proxy.ca_pem),
    ):
        assert "not found" in cluster.create(reviews.pod("pod", namespace=namespace)).message
        eventually(lambda: proxy.metric("lookup_watches", state="synced"))
        for number in range(20):
            cluster.apply(config_map(namespace, "permits", {f"pod-{number}": ""}))
            assert cluster.create(reviews.pod(f"pod-{number}", namespace=namespace), dry_run=True).ok
