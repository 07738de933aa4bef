"""Small objects for tests that read a cluster."""

from tests.support.waiting import eventually


def config_map(namespace, name, data=None, labels=None):
    metadata = {"name": name, "namespace": namespace, "labels": labels or {}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data or {"key": "value"}}


def secret(namespace, name, text):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"key": text}}


def custom_resource_definition(prefix):
    """Namespaced Widgets, in a group of their own."""
    group = f"{prefix}.tests.example"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"widgets.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"plural": "widgets", "kind": "Widget"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


def grant(cluster, namespace, account, *rules):
    """A kubeconfig for a new ServiceAccount with a Role of these rules."""
    metadata = {"name": account, "namespace": namespace}
    rbac = "rbac.authorization.k8s.io"
    cluster.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    cluster.apply({"apiVersion": f"{rbac}/v1", "kind": "Role", "metadata": metadata, "rules": list(rules)})
    cluster.apply(
        {
            "apiVersion": f"{rbac}/v1",
            "kind": "RoleBinding",
            "metadata": metadata,
            "roleRef": {"apiGroup": rbac, "kind": "Role", "name": account},
            "subjects": [{"kind": "ServiceAccount", **metadata}],
        }
    )
    if rules:  # The Role takes effect whole, a moment after it is stored.
        eventually(lambda: _may(cluster, namespace, account, rules[0]))
    return cluster.kubeconfig_for(namespace, account)


def _may(cluster, namespace, account, rule):
    fields = {"group": "apiGroups", "resource": "resources", "verb": "verbs", "name": "resourceNames"}
    wanted = {"namespace": namespace} | {key: rule[field][0] for key, field in fields.items() if field in rule}
    spec = {"user": f"system:serviceaccount:{namespace}:{account}", "resourceAttributes": wanted}
    reply = cluster.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
    return reply.body["status"]["allowed"]


def stored_pod(namespace, number):
    """A Pod of about 2 KB, as one of many workloads would have it."""
    app = f"app-{number // 5}"
    container = {
        "name": app,
        "image": f"registry.example/team-{number // 100}/{app}:1.{number // 5 % 7}",
        "env": [{"name": f"SETTING_{n}", "value": f"{app}-{n}"} for n in range(12)],
        "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
        "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"memory": "128Mi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}, "periodSeconds": 10},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    metadata = {
        "name": f"{app}-{number}",
        "namespace": namespace,
        "labels": {"app": app, "pod-template-hash": f"{number // 5 * 7919:010x}"},
        "annotations": {"example.com/started": f"2027-01-01T00:00:00.{number:06}Z"},
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}}
