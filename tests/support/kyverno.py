"""The objects by which a cluster shows that Kyverno runs in it."""

from contextlib import contextmanager

NAMESPACE = "kyverno"


def controller(component="admission-controller", args=()):
    labels = {"app.kubernetes.io/component": component, "app.kubernetes.io/part-of": "kyverno"}
    container = {"name": "kyverno", "image": "kyverno:v1.19.0", "args": list(args)}
    container["env"] = [{"name": "INIT_CONFIG", "value": "kyverno"}]
    pod = {"metadata": {"labels": labels}, "spec": {"serviceAccountName": f"kyverno-{component}"}}
    pod["spec"]["containers"] = [container]
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": f"kyverno-{component}", "namespace": NAMESPACE, "labels": labels},
        "spec": {"replicas": 1, "selector": {"matchLabels": labels}, "template": pod},
    }


def configuration(name, hooks=()):
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": f"{'Mutating' if 'mutating' in name else 'Validating'}WebhookConfiguration",
        "metadata": {"name": f"kyverno-{name}-webhook-cfg", "labels": {"webhook.kyverno.io/managed-by": "kyverno"}},
        "webhooks": list(hooks),
    }


def mark_ready(cluster, deployment, replicas=1):
    """As a kubelet and the Deployment controller would."""
    status = dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), replicas)
    status["observedGeneration"] = cluster.get(cluster.path_of(deployment))["metadata"]["generation"]
    reply = cluster.request("PATCH", f"{cluster.path_of(deployment)}/status", {"status": status})
    assert reply.ok, reply.message


@contextmanager
def running_kyverno(cluster, component="admission-controller"):
    """Gives the Deployment. Nothing answers or writes for it."""
    deployment, webhooks = controller(component), configuration("policy-validating")
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    cluster.apply(deployment)
    mark_ready(cluster, deployment)
    cluster.apply(webhooks)
    try:
        yield deployment
    finally:
        cluster.delete(webhooks)
        cluster.delete(deployment)
