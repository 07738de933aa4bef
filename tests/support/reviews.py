"""AdmissionReviews, objects and policies for tests."""

import base64
import json
import uuid


def pod(name="web", *, namespace="default", image="registry.example/web:1.0", labels=None, **spec):
    metadata = {"name": name, "namespace": namespace, **({"labels": labels} if labels else {})}
    spec = {"containers": [{"name": "app", "image": image}], **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def restricted_pod(name="web", *, namespace="default", **spec):
    """A Pod that every bundled policy admits."""
    container = {
        "name": "app",
        "image": "registry.example/web:1.0",
        "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"memory": "64Mi"}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    context = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    return pod(name, namespace=namespace, **{"containers": [container], "securityContext": context, **spec})


def deployment(of_pod):
    labels = {"app": "web", **of_pod["metadata"].get("labels", {})}
    template = {"metadata": {"labels": labels}, "spec": of_pod["spec"]}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": of_pod["metadata"], "spec": spec}


def config_map(name="settings", data=None, *, namespace="default"):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data or {}}


def review(
    resource, operation="CREATE", *, old=None, plural=None, user="dev", groups=("system:authenticated",), **request
):
    """The review that the API server sends for an object. Other keywords replace fields of the request."""
    group, _, version = resource["apiVersion"].rpartition("/")
    kind, metadata = resource["kind"], resource.get("metadata") or {}
    deleting = operation == "DELETE"
    fields = {
        "uid": str(uuid.uuid4()),
        "kind": {"group": group, "version": version, "kind": kind},
        "resource": {"group": group, "version": version, "resource": plural or _plural(kind)},
        "name": metadata.get("name", ""),
        "namespace": metadata.get("name" if kind == "Namespace" else "namespace", ""),
        "operation": operation,
        "userInfo": {"username": user, "groups": list(groups)},
        "object": None if deleting else resource,
        "oldObject": resource if deleting else old,
        "dryRun": False,
    }
    return {"kind": "AdmissionReview", "apiVersion": "admission.k8s.io/v1", "request": {**fields, **request}}


def _plural(kind):
    name = kind.lower()
    if name.endswith("y") and name[-2:-1] not in "aeiou":
        return name[:-1] + "ies"
    return name + ("es" if name.endswith("s") else "s")


def patch_of(response):
    """The JSON patch in the `response` of a review, or an empty one."""
    return json.loads(base64.b64decode(response["patch"])) if "patch" in response else []


def message_of(response):
    return response.get("status", {}).get("message", "")


def policy(name="rules", *, kinds=("Pod",), namespace="", action="Enforce", annotations=None, spec=None, **rule):
    """A classic policy with one rule, named `check`. Other keywords are the rule's fields."""
    metadata = {"name": name, "annotations": annotations or {}, **({"namespace": namespace} if namespace else {})}
    rule = {"name": "check", "match": {"any": [{"resources": {"kinds": list(kinds)}}]}, **rule}
    return {
        "apiVersion": "kyverno.io/v1",
        "kind": "Policy" if namespace else "ClusterPolicy",
        "metadata": metadata,
        "spec": {"validationFailureAction": action, "background": False, "rules": [rule], **(spec or {})},
    }


def label_policy(label="team", *, name=None, **options):
    """A policy that wants a label."""
    validate = {"message": f"label {label} is required", "pattern": {"metadata": {"labels": {label: "?*"}}}}
    return policy(name or f"require-{label}", validate=validate, **options)
