"""Updates of objects that were stored before their policies, through a real API server."""

from typing import NamedTuple

import pytest

from tests.support.proxy import Proxy
from tests.support.reviews import config_map, deployment, pod, policy, restricted_pod

LABEL = {"metadata": {"labels": {"new": "label"}}}
OWNER = "{{{{ request.{}.metadata.labels.owner || '' }}}}"
OWNER_CHANGES = {"key": OWNER.format("oldObject"), "operator": "NotEquals", "value": OWNER.format("object")}


def named(kind, name):
    return {"any": [{"resources": {"kinds": [kind], "names": [name]}}]}


POLICIES = [
    policy("restricted", validate={"podSecurity": {"level": "restricted"}}),
    policy("no-external-ips", kinds=["Service"], validate={"pattern": {"spec": {"X(externalIPs)": "null"}}}),
    policy("owner-stays", match=named("ConfigMap", "owned"), validate={"deny": {"conditions": [OWNER_CHANGES]}}),
    policy(
        "admins-only",
        match=named("ConfigMap", "locked"),
        exclude={"any": [{"subjects": [{"kind": "Group", "name": "system:masters"}]}]},
        validate={"deny": {}},
    ),
    policy("no-debug", match=named("Pod/ephemeralcontainers", "sealed"), validate={"deny": {}}),
    policy("no-scale", kinds=["Deployment/scale"], validate={"deny": {}}),
]


def host_path(path):
    return [{"name": "logs", "hostPath": {"path": path}}]


def stored_objects(namespace):
    def plain(version, kind, name, **fields):
        return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, **fields}

    rbac = "rbac.authorization.k8s.io"
    owned = config_map("owned", namespace=namespace)
    owned["metadata"]["labels"] = {"owner": "growers"}
    editor = {"kind": "Role", "name": "editor", "apiGroup": rbac}
    return [
        pod("older", namespace=namespace),
        restricted_pod("sealed", namespace=namespace),
        deployment(restricted_pod("logger", namespace=namespace, volumes=host_path("/var/log/app"))),
        plain("v1", "Service", "edge", spec={"ports": [{"port": 80}], "externalIPs": ["192.0.2.1"]}),
        owned,
        config_map("locked", namespace=namespace),
        plain(f"{rbac}/v1", "Role", "editor", rules=[{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}]),
        plain(f"{rbac}/v1", "RoleBinding", "editor", roleRef=editor, subjects=[{"kind": "User", "name": "alice"}]),
    ]


class Guarded(NamedTuple):
    cluster: object
    proxy: Proxy
    namespace: str

    def refusal(self, path, patch, user="admin"):
        root = "/apis/apps/v1" if path.startswith("deployments") else "/api/v1"
        return self.cluster.request("PATCH", f"{root}/namespaces/{self.namespace}/{path}", patch, user=user).message


@pytest.fixture(scope="module")
def guarded(cluster):
    namespace = cluster.new_namespace()
    for document in stored_objects(namespace):
        cluster.apply(document)
    with Proxy(policies=POLICIES) as proxy, cluster.webhook(namespace, f"{proxy.url}/validate", proxy.ca_pem):
        yield Guarded(cluster, proxy, namespace)


def debugger(**context):
    return {"spec": {"ephemeralContainers": [{"name": "debug", "image": "shell:1", "securityContext": context}]}}


HARDENED = restricted_pod()["spec"]["containers"][0]["securityContext"] | restricted_pod()["spec"]["securityContext"]


def test_an_older_pod_takes_no_privileged_debug_container(guarded):
    assert "privileged" in guarded.refusal("pods/older/ephemeralcontainers", debugger(privileged=True))
    assert guarded.refusal("pods/older/ephemeralcontainers", debugger(**HARDENED)) == ""


def test_a_host_path_stays_as_it_is(guarded):
    def changed(**spec):
        return guarded.refusal("deployments/logger", {"spec": {"template": {"spec": spec}}})

    assert "adds or changes a violation" in changed(volumes=host_path("/"))
    assert changed(containers=restricted_pod()["spec"]["containers"], terminationGracePeriodSeconds=5) == ""
    assert guarded.refusal("deployments/logger", {"spec": {"replicas": 3}}) == ""


def test_a_second_external_ip_is_refused(guarded):
    assert "no-external-ips" in guarded.refusal("services/edge", {"spec": {"externalIPs": ["192.0.2.1", "192.0.2.2"]}})


def test_a_label_that_is_compared_with_the_old_one_stays(guarded):
    for owner in ("others", None):
        assert "owner-stays" in guarded.refusal("configmaps/owned", {"metadata": {"labels": {"owner": owner}}})
    assert guarded.refusal("configmaps/owned", LABEL) == ""


def test_a_deny_with_no_conditions_holds(guarded):
    assert "admins-only" in guarded.refusal("configmaps/locked", LABEL, user="alice")
    assert guarded.refusal("configmaps/locked", LABEL) == ""
    assert "no-debug" in guarded.refusal("pods/sealed/ephemeralcontainers", debugger(**HARDENED))
    assert "no-scale" in guarded.refusal("deployments/logger/scale", {"spec": {"replicas": 9}})


def test_an_excused_update_is_counted_and_logged(guarded):
    def failures():
        return guarded.proxy.metric("rule_results_total", policy="no-external-ips", result="fail") or 0

    before = failures()
    assert guarded.refusal("services/edge", LABEL) == ""
    (rule,) = guarded.proxy.wait_for_log("allowed", kind="Service", name="edge")["rules"]
    assert (rule["policy"], rule["result"], rule["excused"]) == ("no-external-ips", "fail", True)
    assert "/spec/externalIPs/" in rule["message"]
    assert failures() == before + 1
