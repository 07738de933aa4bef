"""The subresources through which an object itself can be changed. None may be a way round a rule for the object."""

from collections.abc import Mapping
from typing import Final

from proxy.model.request import Shape
from proxy.model.rule import Rule

POD_EDITS: Final = ("ephemeralcontainers", "resize")
"""Their requests hold the whole Pod, so a rule for Pods matches them as they are."""

SCALABLE: Final[Mapping[tuple[str, str], str]] = {
    ("apps", "deployments"): "Deployment",
    ("apps", "replicasets"): "ReplicaSet",
    ("apps", "statefulsets"): "StatefulSet",
    ("", "replicationcontrollers"): "ReplicationController",
}
"""The kinds whose `scale` is known to set `spec.replicas`, by group and plural."""

CONTROL_PLANE_USERS: Final = ("system:kube-controller-manager", "system:kube-scheduler")
CONTROL_PLANE_ACCOUNTS: Final = "system:serviceaccount:kube-system:"


def edits_pod(shape: Shape) -> bool:
    return shape.subresource in POD_EDITS and shape.resource == "pods" and not shape.group


def writes_metadata(group: str, subresource: str) -> bool:
    """A built-in kind stores the labels and annotations that come with its status. A custom resource drops them."""
    return subresource in ("status", "finalize", "approval") and ("." not in group or group.endswith(".k8s.io"))


def parent_of(shape: Shape) -> Shape | None:
    """The update that a request to scale, or to write a status, stands for."""
    if shape.operation != "UPDATE":
        return None
    if shape.subresource == "scale" and (kind := SCALABLE.get((shape.group, shape.resource))):
        return shape._replace(subresource="", kind=kind)
    return shape._replace(subresource="") if writes_metadata(shape.group, shape.subresource) else None


def follows_into(rule: Rule, shape: Shape) -> bool:
    """Whether a rule for an object also judges this subresource of it, which it does not name."""
    parent = parent_of(shape)
    # An autoscaler must not wait for, or be stopped by, a rule that has nothing to say about replicas.
    if parent is None or (shape.subresource == "scale" and not rule.facts.follows_scale):
        return False
    return rule.match.covers(parent) and not rule.match.covers(shape)
