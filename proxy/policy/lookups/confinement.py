"""Which API calls a policy may make. The same rules judge an outline at load and the final path."""

from typing import Final

from proxy.model.lookup import HOLE, ApiPath

REVIEWS: Final = frozenset(
    {
        ("authentication.k8s.io", "selfsubjectreviews"),
        ("authentication.k8s.io", "tokenreviews"),
        ("authorization.k8s.io", "localsubjectaccessreviews"),
        ("authorization.k8s.io", "selfsubjectaccessreviews"),
        ("authorization.k8s.io", "selfsubjectrulesreviews"),
        ("authorization.k8s.io", "subjectaccessreviews"),
    }
)
"""Resources whose POST stores nothing."""

# Through these a GET runs a command, or has the API server call an address that the egress guard never sees.
_CONNECTING: Final = frozenset({"attach", "exec", "portforward", "proxy"})


def holds_secrets(path: ApiPath) -> bool:
    return (path.resource.lower() == "secrets" and not path.group) or path.subresource == "secrets"


def refusal(path: ApiPath, method: str, tenant: str, sidecar: str) -> str:
    """Why the call is not allowed, or nothing. A part that holds HOLE gets the benefit of the doubt."""
    if tenant:
        if method != "GET":
            return "a namespaced policy can only get and list"
        if not _may_be(path.namespace, tenant):
            return "a namespaced policy can only read namespaced resources in its own namespace"
        if path.subresource:
            return "a namespaced policy cannot read subresources"
        if holds_secrets(path):
            return "a namespaced policy cannot read Secrets"
    if method != "GET":
        if method != "POST" or path.name or not _may_be_review(path):
            return "a policy can POST to the API server only for access and token reviews"
    elif path.subresource in _CONNECTING:
        return "a lookup cannot use the attach, exec, portforward or proxy subresource"
    if sidecar and path.resource and method == "GET":
        is_namespace = path.resource == "namespaces" and not path.group and not path.namespace
        if not _may_be(path.name if is_namespace else path.namespace, sidecar):
            return "a sidecar's policies can only read its own namespace"
    elif sidecar and path.resource and not _may_be(path.namespace, sidecar):
        return "a sidecar's policies can only ask for reviews in its own namespace"
    return ""


def _may_be(part: str, wanted: str) -> bool:
    return part == wanted or HOLE in part


def _may_be_review(path: ApiPath) -> bool:
    return any(_may_be(path.group, group) and _may_be(path.resource, resource) for group, resource in REVIEWS)
