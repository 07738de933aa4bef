"""What is stored in the cluster before the replica starts."""

import asyncio
from dataclasses import dataclass

from proxy.kube.client import KubeClient
from tests.support.installed import NAME, crd
from tests.support.kube_objects import stored_pod
from tests.support.lookup_rig import deny_when
from tests.support.reviews import config_map, label_policy, policy

BYSTANDER = "bystander"
HOLDERS = tuple(f"holder-{number}" for number in range(4))
FLOODERS = tuple(f"flooder-{number}" for number in range(3))
TAKEN_HOST = "taken.example"
LARGE_MAPS = 12


@dataclass(frozen=True)
class Scale:
    limit: int = 768 << 20
    seconds: float = 30
    unfinished_heads: int = 400
    small_reviews: int = 330
    idle_connections: int = 2000
    emoji_reviews: int = 130
    held_replies: int = 8
    """Reviews at a time in each of four namespaces."""
    large_policies: int = 7
    wildcard_policies: int = 1000
    crds: int = 300
    brace_ingresses: int = 15
    pods: int = 20_000


def ingress(namespace, name, host, annotations=None):
    metadata = {"name": name, "namespace": namespace, "annotations": annotations or {}}
    spec = {"rules": [{"host": host}]}
    return {"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": metadata, "spec": spec}


def _matching(kind, *namespaces):
    return {"any": [{"resources": {"kinds": [kind], "namespaces": list(namespaces)}}]}


def _waiting_for(service_url):
    return {"name": "reply", "apiCall": {"service": {"url": service_url + "/{{ request.uid }}"}}}


def cluster_policies(scale, service_url):
    hosts = {"urlPath": "/apis/networking.k8s.io/v1/ingresses", "jmesPath": "items[].spec.rules[].host"}
    count = {"urlPath": "/api/v1/pods", "jmesPath": "length(items)"}
    return [
        label_policy(match=_matching("Pod", BYSTANDER)),
        _holding_policy(service_url),
        policy(
            "unique-host",
            kinds=["Ingress"],
            spec={"failurePolicy": "Ignore"},
            context=[{"name": "hosts", "apiCall": hosts}],
            validate=deny_when("{{ request.object.spec.rules[].host }}", "AnyIn", "{{ hosts }}", "the host is taken"),
        ),
        policy(
            "count-pods",
            match=_matching("Secret", BYSTANDER),
            context=[{"name": "count", "apiCall": count}],
            validate=deny_when("{{ count }}", "NotEquals", scale.pods),
        ),
        policy(
            "ask-service",
            match=_matching("ConfigMap", *FLOODERS),
            context=[_waiting_for(service_url)],
            validate=deny_when("{{ reply }}", "NotEquals", "yes"),
        ),
    ]


def _map_entry(namespace, name):
    path = f"/api/v1/namespaces/{namespace}/configmaps/{name}"
    return {"name": name, "apiCall": {"urlPath": path}}


def _holding_policy(service_url):
    """It reads large ConfigMaps, live since a ConfigMap is being admitted, and then waits with them in hand."""
    names = [f"large{number}" for number in range(LARGE_MAPS)]
    read = "".join(f"{{{{ {name}.kind }}}}" for name in names)
    conditions = [
        {"key": read, "operator": "NotEquals", "value": ""},
        {"key": "{{ reply }}", "operator": "NotEquals", "value": "yes"},
    ]
    return policy(
        "hold-replies",
        match=_matching("ConfigMap", *HOLDERS),
        context=[*(_map_entry("{{ request.namespace }}", name) for name in names), _waiting_for(service_url)],
        validate={"deny": {"conditions": {"all": conditions}}},
    )


def _large_policy(number):
    match = {"any": [{"resources": {"kinds": ["Pod"]}}]}
    rules = [
        {"name": f"r{rule}", "match": match, "validate": {"pattern": {"metadata": {"name": f"!{number}-{rule}"}}}}
        for rule in range(8000)
    ]
    return policy(f"large-{number}", namespace="hoarder", spec={"rules": rules})


def _tenants_objects(scale):
    yield ingress("crowd", "first", TAKEN_HOST)
    for number in range(scale.brace_ingresses):
        yield ingress("hoarder", f"braces-{number}", f"h{number}.example", {"note": "{" * 250_000})
    for namespace in HOLDERS:
        for number in range(LARGE_MAPS):
            yield config_map(f"large{number}", {"text": "x" * 1_000_000}, namespace=namespace)
    yield config_map("wanted", {"colour": "green"}, namespace=BYSTANDER)
    yield policy(
        "same-colour",
        kinds=["ConfigMap"],
        namespace=BYSTANDER,
        context=[_map_entry(BYSTANDER, "wanted")],
        validate=deny_when("{{ request.object.data.colour }}", "NotEquals", "{{ wanted.data.colour }}", "wrong colour"),
    )
    yield from map(_large_policy, range(scale.large_policies))
    for number in range(scale.wildcard_policies):
        yield label_policy(name=f"any-{number}", kinds=["*"], namespace="wildcards")


def store(cluster, scale, service_url):
    for name in (BYSTANDER, "crowd", "hoarder", "wildcards", *HOLDERS, *FLOODERS):
        cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        cluster.add_default_account(name)
    # No controller aggregates the chart's role for lookups.
    cluster.kubectl(
        "create", "clusterrolebinding", "lookups", "--clusterrole=cluster-admin", f"--serviceaccount={NAME}:{NAME}"
    )
    documents = [
        *cluster_policies(scale, service_url),
        *_tenants_objects(scale),
        *(crd(f"g{number}.tests.example", "Widget", "widgets") for number in range(scale.crds)),
    ]
    writes = [(cluster.collection_of(document), document) for document in documents]
    writes += [("/api/v1/namespaces/crowd/pods", stored_pod("crowd", number)) for number in range(scale.pods)]
    asyncio.run(_create_all(cluster, iter(writes)))


async def _create_all(cluster, writes):
    client = await KubeClient.connect(cluster.kubeconfig)

    async def create():
        for path, document in writes:
            await client.request("POST", path, body=document, timeout=120)

    try:
        await asyncio.gather(*(create() for _ in range(8)))
    finally:
        await client.close()
