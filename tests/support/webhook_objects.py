"""Other people's webhook configurations and Services, for doctor to audit."""

import base64


def rule(resources=("widgets",), groups=("example.com",), versions=("v1",), operations=("CREATE",), **fields):
    lists = {"apiGroups": groups, "apiVersions": versions, "resources": resources, "operations": operations}
    return {key: list(values) for key, values in lists.items()} | fields


def hook(*rules, name="check.example.com", service="checker", namespace="tools", port=443, url="", ca=b"", **fields):
    client = {"url": url} if url else {"service": {"namespace": namespace, "name": service, "port": port}}
    return {
        "name": name,
        "clientConfig": client | {"caBundle": base64.b64encode(ca).decode()},
        "rules": list(rules) or [rule()],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        **fields,
    }


def configuration(*hooks, name="theirs", kind="Validating"):
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": f"{kind}WebhookConfiguration",
        "metadata": {"name": name},
        "webhooks": list(hooks),
    }


def service(name="checker", namespace="tools", **spec):
    spec = {"ports": [{"port": 443}], "selector": {"app": name}} | spec
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "namespace": namespace}, "spec": spec}
