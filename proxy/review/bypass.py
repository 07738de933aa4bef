"""Requests that no policy may stand in the way of."""

from typing import Final

from proxy.model.request import Request
from proxy.values.json import Json, list_at, map_at

SYSTEM_NAMESPACES: Final = frozenset({"kube-system", "kube-public", "kube-node-lease"})
_BOOKKEEPING: Final = ("finalizers", "managedFields", "resourceVersion", "generation")


def left_out(request: Request, own_namespace: str) -> bool:
    """What the webhook admits unseen, so that the cluster can always run and repair itself."""
    namespace = request.namespace
    if namespace in SYSTEM_NAMESPACES or (namespace and namespace == own_namespace):
        return True
    user = request.raw.get("userInfo")
    groups = user.get("groups") if type(user) is dict else None
    return type(groups) is list and "system:nodes" in groups


def only_removes_finalizers(request: Request) -> bool:
    """Such an update is always let through, or a refused object could never be deleted."""
    before = list_at(request.old_object, "metadata", "finalizers")
    if not before or type(request.object) is not dict:
        return False
    after = list_at(request.object, "metadata", "finalizers")
    if len(after) >= len(before) or not {*map(str, after)} <= {*map(str, before)}:
        return False
    return bool(_without_bookkeeping(request.object) == _without_bookkeeping(request.old_object))


def _without_bookkeeping(value: Json) -> Json:
    metadata = {key: item for key, item in map_at(value, "metadata").items() if key not in _BOOKKEEPING}
    return {**value, "metadata": metadata}
