"""Requests that a webhook should not match."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Final, NamedTuple

from proxy.doctor.checks.match_conditions import holds
from proxy.doctor.findings import AuditFinding, Reason, Severity
from proxy.doctor.webhook_config import AuditedWebhook, MatchedResource
from proxy.values.json import Json, map_at
from proxy.values.kubernetes.plurals import plural_of
from proxy.values.kubernetes.virtual_resources import VIRTUAL_RESOURCES

_VIRTUAL: Final = tuple(MatchedResource(*each) for each in VIRTUAL_RESOURCES)
_PODS: Final = MatchedResource("", "v1", "pods")
# What the control plane and its add-ons write in order to start, or to stay up.
_VITAL: Final = (
    _PODS,
    MatchedResource("coordination.k8s.io", "v1", "leases"),
    MatchedResource("discovery.k8s.io", "v1", "endpointslices"),
    *(MatchedResource("apps", "v1", name) for name in ("daemonsets", "deployments", "replicasets")),
    *(
        MatchedResource("", "v1", name)
        for name in ("configmaps", "endpoints", "secrets", "serviceaccounts", "services")
    ),
)
_KINDS: Final = {
    plural_of(kind): kind
    for kind in (
        *("Pod", "Lease", "EndpointSlice", "DaemonSet", "Deployment", "ReplicaSet", "ConfigMap", "Endpoints", "Secret"),
        *("ServiceAccount", "Service", "Binding", "SelfSubjectReview", "TokenReview", "SubjectAccessReview"),
        *("LocalSubjectAccessReview", "SelfSubjectAccessReview", "SelfSubjectRulesReview", "SubjectRulesReview"),
        *("ResourceAccessReview", "LocalResourceAccessReview"),
    )
}
_CONTROLLER: Final = {
    "username": "system:serviceaccount:kube-system:replicaset-controller",
    "groups": ["system:serviceaccounts", "system:serviceaccounts:kube-system", "system:authenticated"],
}


class OwnPod(NamedTuple):
    """What is known of a Pod behind a webhook's Service."""

    namespace: str
    namespace_labels: Mapping[str, Json] | None
    selected_by: Mapping[str, Json]
    pod: Json


def virtual_resources(hook: AuditedWebhook) -> Iterator[AuditFinding]:
    """Neither scope nor selectors excuse a rule: most of these have no namespace, and a caller picks the labels."""
    for resource in _VIRTUAL:
        named = any(rule.names(resource, "CREATE") for rule in hook.rules)
        if named and _conditions(hook, resource, "CREATE", {}, {}) is not False:
            message = f"{hook.title} matches a virtual resource {resource}"
            yield AuditFinding(Severity.DEGRADED, Reason.VIRTUAL_RESOURCE, message, hook)


def kube_system(hook: AuditedWebhook, labels: Mapping[str, Json] | None) -> Iterator[AuditFinding]:
    """A webhook that objects must opt in to by a label is left alone."""
    labels = _with_name("kube-system", labels)
    if not (hook.fails_closed and all(t.on(labels) for t in hook.namespaces) and all(t.on({}) for t in hook.objects)):
        return
    matched = [
        resource.plural
        for resource in _VITAL
        if any(
            _names_namespaced(hook, resource, operation)
            and _conditions(hook, resource, operation, {"namespace": "kube-system"}, {}) is not False
            for operation in ("CREATE", "UPDATE")
        )
    ]
    if matched:
        message = f"{hook.title} fails closed and matches {', '.join(matched)} in kube-system"
        yield AuditFinding(Severity.DEGRADED, Reason.KUBE_SYSTEM, message, hook)


def gates_pods(hook: AuditedWebhook) -> bool:
    return hook.fails_closed and _names_namespaced(hook, _PODS, "CREATE")


def own_pods(hook: AuditedWebhook, own: OwnPod) -> Iterator[AuditFinding]:
    """For a webhook that `gates_pods`. Once such Pods are all gone, none can be made."""
    namespace_labels = _with_name(own.namespace, own.namespace_labels)
    labels = map_at(own.pod, "metadata", "labels") if own.pod else own.selected_by
    request = {"namespace": own.namespace, "userInfo": _CONTROLLER}
    verdict = _all(
        (
            *(test.on(namespace_labels, complete=own.namespace_labels is not None) for test in hook.namespaces),
            *(test.on(labels, complete=bool(own.pod)) for test in hook.objects),
            _conditions(hook, _PODS, "CREATE", request, {"object": own.pod} if own.pod else {}),
        )
    )
    if verdict is not False:
        severity, verb = (Severity.DEGRADED, "matches") if verdict else (Severity.WARNING, "may match")
        message = f"{hook.title} fails closed and {verb} its own Pods in {own.namespace}"
        yield AuditFinding(severity, Reason.OWN_PODS, message, hook)


def _with_name(namespace: str, labels: Mapping[str, Json] | None) -> Mapping[str, Json]:
    return {**(labels or {}), "kubernetes.io/metadata.name": namespace}


def _names_namespaced(hook: AuditedWebhook, resource: MatchedResource, operation: str) -> bool:
    return any(rule.scope != "Cluster" and rule.names(resource, operation) for rule in hook.rules)


def _conditions(
    hook: AuditedWebhook, resource: MatchedResource, operation: str, request: Json, objects: Json
) -> bool | None:
    target = {"group": resource.group, "version": resource.version, "resource": resource.plural}
    kind = {"group": resource.group, "version": resource.version, "kind": _KINDS[resource.plural]}
    request = request | {"operation": operation, "resource": target, "requestResource": target}
    request |= {"kind": kind, "requestKind": kind}
    variables = {"request": request, **objects, **({"oldObject": None} if operation == "CREATE" else {})}
    return _all(holds(expression, variables) for expression in hook.conditions)


def _all(answers: Iterable[bool | None]) -> bool | None:
    seen = set(answers)
    return False if False in seen else None if None in seen else True
