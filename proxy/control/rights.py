"""What our own account may do, asked of the API server so that nothing forbidden has to be tried."""

import asyncio
from collections.abc import Iterator
from typing import TYPE_CHECKING, Final, NamedTuple

import structlog

from proxy.control.policy_store import PolicyStore
from proxy.kube.errors import KubeError
from proxy.model.fields import Fault, Problem
from proxy.model.lookup import ApiPath
from proxy.model.rule import Policy
from proxy.policy.api_path import HOLE
from proxy.values.data import dig

if TYPE_CHECKING:
    from proxy.kube.client import KubeClient

log = structlog.get_logger()

_ACCESS_REVIEWS: Final = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_RETRY_AFTER: Final = 5.0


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
        return f"{self.verb} {'/'.join(filter(None, (resource, self.subresource)))}{named} in {self.namespace}"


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


class RightsReport:
    """Logs each lookup that a sidecar's Role does not cover, when its policy is loaded."""

    def __init__(self, client: "KubeClient | None", store: PolicyStore, namespace: str) -> None:
        self._rights = Rights(client) if client else None
        self._store = store
        self._namespace = namespace
        self._changed = asyncio.Event()
        self._changed.set()
        store.subscribe(self._changed.set)

    async def run(self) -> None:
        checked: set[Policy] = set()
        while True:
            await self._changed.wait()
            self._changed.clear()
            policies = list(self._store.bundle.policies)
            checked.intersection_update(policies)
            answers: dict[Right, bool] = {}
            try:
                for policy in policies:
                    if policy not in checked:
                        await self._report(policy, answers)
                        checked.add(policy)
            except KubeError as error:
                log.warning("cannot check the rights that policies need", cause=str(error))
                await asyncio.sleep(_RETRY_AFTER)
                self._changed.set()

    async def _report(self, policy: Policy, answers: dict[Right, bool]) -> None:
        reported: set[Right] = set()
        for place, path, method in list(policy.reads):
            for right in _needed(path, method, self._namespace):
                if right not in answers:
                    answers[right] = self._rights is not None and await self._rights.allows(*right)
                if not answers[right] and right not in reported:
                    reported.add(right)
                    lack = "the sidecar's account may not" if self._rights else "with no cluster, the sidecar cannot"
                    problem = Problem(Fault.NEEDS_SETTING, place, f"{lack} {right}")
                    log.warning("policy needs more rights", policy=policy.key, problem=str(problem))


def _needed(path: ApiPath, method: str, namespace: str) -> Iterator[Right]:
    """Nothing for discovery, which is open to all, or where a variable chooses the resource."""
    if path.resource and HOLE not in path.group + path.resource + path.subresource:
        verb = "create" if method == "POST" else "get" if path.name else "list"
        is_namespace = path.resource == "namespaces" and not path.group
        name = path.name if HOLE not in path.name else namespace if is_namespace else ""
        yield Right(verb, path.group, path.resource, namespace, name, path.subresource)
