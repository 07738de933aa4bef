"""What our own account may do, asked of the API server so that nothing forbidden has to be tried."""

from typing import TYPE_CHECKING, Final, NamedTuple

from proxy.values.json import dig

if TYPE_CHECKING:
    from proxy.kube.client import KubeClient

_ACCESS_REVIEWS: Final = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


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
