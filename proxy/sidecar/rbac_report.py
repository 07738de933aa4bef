"""Warns of policies whose lookups the sidecar's account has no right to make."""

import asyncio
from collections.abc import Iterator
from typing import TYPE_CHECKING, Final

import structlog

from proxy.documents.fields import Fault, FieldPath, Problem
from proxy.kube.access_review import Right, Rights
from proxy.kube.errors import KubeError
from proxy.model.lookup import ApiPath
from proxy.model.rule import Policy
from proxy.policy.lookups.api_path import HOLE
from proxy.sources.store import PolicyStore
from proxy.values.json import Json

if TYPE_CHECKING:
    from proxy.kube.client import KubeClient

log = structlog.get_logger()

_RETRY_AFTER: Final = 5.0
_ROLE_BINDINGS: Final = ApiPath("rbac.authorization.k8s.io", "v1", "clusterrolebindings")
_IMPLYING_KEYS: Final = ("namespaceSelector", "roles", "clusterRoles")
_OBJECT_KEYS: Final = frozenset(("context", "mutate", "validate"))
"""Below these, a key may be a field of the admitted object."""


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
        needs: dict[Right, FieldPath] = {}
        for place, path, method in (*policy.reads, *_implied_reads(policy.document.get("spec"), ("spec",))):
            for right in _needed(path, method, self._namespace):
                needs.setdefault(right, place)
        for right, place in needs.items():
            if not right.namespace:
                lack = "a sidecar does not"
            elif self._rights is None:
                lack = "with no cluster, the sidecar cannot"
            else:
                if right not in answers:
                    answers[right] = await self._rights.allows(*right)
                if answers[right]:
                    continue
                lack = "the sidecar's account may not"
            problem = Problem(Fault.NEEDS_SETTING, place, f"{lack} {right}")
            log.warning("policy needs more rights", policy=policy.key, problem=str(problem))


def _implied_reads(value: Json, place: FieldPath) -> Iterator[tuple[FieldPath, ApiPath, str]]:
    """The reads that no context entry spells out: of the request's Namespace, and of the requester's roles."""
    key = place[-1] if value and place[-1] in _IMPLYING_KEYS and not _OBJECT_KEYS.intersection(place) else ""
    text = value if type(value) is str else ""
    if key == "namespaceSelector" or "namespaceObject" in text:
        yield place, ApiPath("", "v1", "namespaces", name=HOLE), "GET"
    if key in ("roles", "clusterRoles") or "request.roles" in text or "request.clusterRoles" in text:
        yield place, _ROLE_BINDINGS, "GET"
    for step, child in value.items() if type(value) is dict else enumerate(value) if type(value) is list else ():
        yield from _implied_reads(child, (*place, step))


def _needed(path: ApiPath, method: str, namespace: str) -> Iterator[Right]:
    """Nothing for discovery, which is open to all, or where a variable chooses the resource."""
    if path.resource and HOLE not in path.group + path.resource + path.subresource:
        verb = "create" if method == "POST" else "get" if path.name else "list"
        is_namespace = path.resource == "namespaces" and not path.group
        name = path.name if HOLE not in path.name else namespace if is_namespace else ""
        yield Right(
            verb, path.group, path.resource, "" if path is _ROLE_BINDINGS else namespace, name, path.subresource
        )
