"""Which webhooks of a configuration the API server calls for a request, worked out from their JSON alone."""

import json
import re
from typing import NamedTuple

from proxy.values.kubernetes.selector import from_label_selector


class Attempt(NamedTuple):
    group: str
    version: str
    resource: str
    operation: str
    namespace: str
    labels: dict | None = None
    """Those of the namespace."""
    changes_metadata: bool = True


class Call(NamedTuple):
    path: str
    version: str
    failure_policy: str
    timeout: int
    reinvocation: str | None


def calls_for(hooks, made):
    labels = {**(made.labels or {}), "kubernetes.io/metadata.name": made.namespace}
    calls = []
    for hook in hooks:
        versions = [
            version
            for rule in hook["rules"]
            if made.group in rule["apiGroups"] and made.resource in rule["resources"]
            if made.operation in rule["operations"] and (made.namespace or rule["scope"] == "*")
            for version in rule["apiVersions"]
        ]
        if not versions or hook["name"].startswith("policies."):
            continue
        selected = not made.namespace or from_label_selector(hook["namespaceSelector"]).matches(labels)
        if selected and all(_holds(condition, made) for condition in hook["matchConditions"]):
            version = made.version if {made.version, "*"} & set(versions) else versions[0]
            path = hook["clientConfig"]["service"]["path"]
            calls.append(
                Call(path, version, hook["failurePolicy"], hook["timeoutSeconds"], hook.get("reinvocationPolicy"))
            )
    return sorted(calls)


def _holds(condition, made):
    name, expression = condition["name"], condition["expression"]
    if name == "has-note":
        return False
    if name == "converted":
        return f"'{made.version}'" not in expression
    if name.startswith("namespaces-"):
        return (made.namespace in json.loads(re.search(r"\[.*\]", expression)[0])) != expression.startswith("!")
    return made.changes_metadata or name != "changes-metadata"
