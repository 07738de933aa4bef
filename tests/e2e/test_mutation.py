"""Mutation, Pod Security and exceptions behind a real API server."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from tests.support import reviews
from tests.support.engine import data
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

PODS = [
    {"apiGroups": ["", "apps"], "apiVersions": ["v1"], "resources": ["pods", "deployments"], "operations": ["CREATE"]}
]
SIDECAR = """
patchStrategicMerge:
  metadata:
    annotations: {example.com/shipped-from: "{{ request.namespace }}"}
  spec:
    containers:
    - name: shipper
      image: registry.example/shipper:2
      volumeMounts: [{name: logs, mountPath: /logs}]
    volumes: [{name: logs, emptyDir: {}}]
"""
RESOURCES = """
patchStrategicMerge:
  spec:
    containers:
    - (name): "*"
      resources:
        requests: {+(cpu): 100m, +(memory): 64Mi}
"""
REQUIRED = """
message: every container needs requests
pattern: {spec: {containers: [{resources: {requests: {cpu: "?*", memory: "?*"}}}]}}
"""


@contextmanager
def hooked(cluster, namespace, proxy, phase):
    with cluster.webhook(namespace, f"{proxy.url}/{phase}", proxy.ca_pem, mutating=phase == "mutate", rules=PODS):
        yield


def test_a_pod_gets_a_sidecar_and_default_resources_then_passes_validation(cluster, namespace):
    policies = [
        reviews.policy("a-sidecar", mutate=data(SIDECAR)),
        reviews.policy("b-resources", mutate=data(RESOURCES)),
        reviews.policy("requests", validate=data(REQUIRED)),
    ]
    containers = [
        {"name": "app", "image": "registry.example/app:1"},
        {"name": "cache", "image": "registry.example/cache:1", "resources": {"requests": {"cpu": "2"}}},
    ]
    pod = reviews.pod(namespace=namespace, containers=containers)
    with Proxy(policies=policies) as proxy, hooked(cluster, namespace, proxy, "validate"):
        assert "every container needs requests" in cluster.create(pod).message
        with hooked(cluster, namespace, proxy, "mutate"):
            replies = cluster.create(pod), cluster.create(reviews.deployment(pod))
    assert [reply.message for reply in replies] == ["", ""]
    for stored in (replies[0].body, replies[1].body["spec"]["template"]):
        assert [(each["name"], each["resources"]["requests"]) for each in stored["spec"]["containers"]] == [
            ("shipper", {"cpu": "100m", "memory": "64Mi"}),
            ("app", {"cpu": "100m", "memory": "64Mi"}),
            ("cache", {"cpu": "2", "memory": "64Mi"}),
        ]
        assert stored["spec"]["volumes"][0] == {"name": "logs", "emptyDir": {}}
        assert stored["metadata"]["annotations"] == {"example.com/shipped-from": namespace}


def test_an_exception_admits_one_named_workload_until_it_expires(cluster, namespace):
    policy = reviews.policy("baseline", validate={"podSecurity": {"level": "baseline"}})

    def exception(expires):
        return {
            "apiVersion": "kyverno.io/v2",
            "kind": "PolicyException",
            "metadata": {
                "name": "agent",
                "namespace": namespace,
                "annotations": {"admission-proxy/expires": expires.isoformat()},
            },
            "spec": {
                "exceptions": [{"policyName": "baseline", "ruleNames": ["check"]}],
                "match": {"any": [{"resources": {"kinds": ["Pod"], "names": ["agent"]}}]},
                "podSecurity": [{"controlName": "Host Namespaces"}],
            },
        }

    def refusal(name, **spec):
        return cluster.create(reviews.pod(name, namespace=namespace, hostPID=True, **spec), dry_run=True).message

    policies = [policy, exception(datetime.now(UTC) + timedelta(hours=1))]
    with Proxy(policies=policies) as proxy, hooked(cluster, namespace, proxy, "validate"):
        assert refusal("agent") == ""
        assert "host namespaces" in refusal("other")
        assert "hostPath volumes" in refusal("agent", volumes=[{"name": "root", "hostPath": {"path": "/"}}])

        expires = datetime.now(UTC) + timedelta(seconds=3)
        proxy.set_policies([policy, exception(expires)])
        assert "host namespaces" in eventually(lambda: refusal("agent"))
        assert datetime.now(UTC) >= expires
