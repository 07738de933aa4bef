"""What our own account may do, asked of the API server so that nothing forbidden has to be tried."""

from typing import TYPE_CHECKING, Final, NamedTuple

from proxy.model.facts import ApiRead
from proxy.model.lookup import HOLE
from proxy.values.json import dig, list_at

if TYPE_CHECKING:
    from proxy.kube.client import KubeClient

_ACCESS_REVIEWS: Final = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_RULES_REVIEWS: Final = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"


class Right(NamedTuple):
    verb: str
    group: str
    resource: str
    namespace: str
    name: str = ""
    subresource: str = ""

    def __str__(self) -> str:
        resource = ".".join(filter(None, (self.resource, self.group)))
        named = f' "{self.name}"' if self.name else ""
        target = "/".join(filter(None, (resource, self.subresource)))
        return f"{self.verb} {target}{named} in {self.namespace or 'the cluster'}"


def right_for(read: ApiRead, home: str) -> Right | None:
    """None for discovery, which is open to all, or where a variable chooses the resource.

    `home` is the namespace that the policy is confined to. Without one, a variable may choose any.
    """
    path = read.path
    if not path.resource or HOLE in path.group + path.resource + path.subresource:
        return None
    verb = "create" if read.method == "POST" else "get" if path.name else "list"
    is_namespace = path.resource == "namespaces" and not path.group
    name = path.name if HOLE not in path.name else home if is_namespace else ""
    namespace = "" if read.cluster_wide else home or ("" if HOLE in path.namespace else path.namespace)
    return Right(verb, path.group, path.resource, namespace, name, path.subresource)


class Rights:
    def __init__(self, client: "KubeClient") -> None:
        self._client = client

    async def allows(
        self, verb: str, group: str, resource: str, namespace: str, name: str = "", subresource: str = ""
    ) -> bool:
        """Every authenticated account may ask this. Raises KubeError."""
        attributes = Right(verb, group, resource, namespace, name, subresource)._asdict()
        reply = await self._client.request("POST", _ACCESS_REVIEWS, body={"spec": {"resourceAttributes": attributes}})
        return dig(reply, "status", "allowed") is True

    async def fingerprint(self, namespace: str) -> frozenset[str]:
        """It changes when RBAC gives or takes a right there. Other authorizers may not show. Raises KubeError."""
        reply = await self._client.request("POST", _RULES_REVIEWS, body={"spec": {"namespace": namespace}})
        return frozenset(map(repr, list_at(reply, "status", "resourceRules")))
