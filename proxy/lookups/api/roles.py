"""`request.roles` and `request.clusterRoles`, from the cluster's bindings."""

from typing import Final, NamedTuple

from proxy.kube.pacing import paced
from proxy.lookups.api.freshness import ApiReads
from proxy.lookups.charges import Charge
from proxy.model.lookup import ApiCall, ApiPath, Reply, RolesRead
from proxy.model.memory_budget import Account
from proxy.model.request import Request
from proxy.values.json import Json, list_at, text_at

_BINDINGS: Final = tuple(
    ApiCall(ApiPath("rbac.authorization.k8s.io", "v1", resource))
    for resource in ("rolebindings", "clusterrolebindings")
)


class _Grant(NamedTuple):
    namespace: str
    """The binding's, or empty for a ClusterRoleBinding."""
    is_cluster_role: bool
    role: str


Index = dict[tuple[str, str], list[_Grant]]
"""By ("User" or "Group", name)."""


_SUBJECT_BYTES: Final = 400


class _Indexed(NamedTuple):
    bindings: Reply
    subjects: Index
    charge: Charge


class Roles:
    def __init__(self, api: ApiReads, account: Account) -> None:
        self._account = account
        self._api = api
        self._indexes: dict[ApiCall, _Indexed] = {}

    def peek(self, read: RolesRead, request: Request, live: bool) -> Reply | None:
        indexes = []
        for call in _BINDINGS:
            reply, known = self._api.peek(call, request, live), self._indexes.get(call)
            if reply is None or known is None or known.bindings.value is not reply.value:
                return None
            indexes.append(known.subjects)
        return Reply(_roles_of(read, indexes), cached=True)

    def tidy(self) -> None:
        self._indexes.clear()

    async def load(self, read: RolesRead, request: Request, live: bool) -> Reply:
        indexes, cached = [], False
        for call in _BINDINGS:
            reply = self._api.peek(call, request, live) or await self._api.load(call, request, live)
            if reply.failure:
                return reply
            known = self._indexes.get(call)
            if known is None or known.bindings.value is not reply.value:
                index = await _index(reply.value["items"])
                size = sum(_SUBJECT_BYTES * len(roles) + len(who) for (_, who), roles in index.items())
                known = _Indexed(reply, index, Charge(self._account, "", size))
                if reply.cached:
                    self._indexes[call] = known
            indexes.append(known.subjects)
            cached |= reply.cached
        return Reply(_roles_of(read, indexes), cached)


def _roles_of(read: RolesRead, indexes: list[Index]) -> Json:
    subjects = [("User", read.username), *(("Group", group) for group in read.groups)]
    grants = {grant for index in indexes for subject in subjects for grant in index.get(subject, ())}
    here = {grant for grant in grants if grant.namespace in ("", read.namespace)}
    visible = here if read.confined else grants
    return {
        "roles": sorted(f"{grant.namespace}:{grant.role}" for grant in visible if not grant.is_cluster_role),
        "clusterRoles": sorted({grant.role for grant in here if grant.is_cluster_role}),
    }


async def _index(bindings: list[Json]) -> Index:
    index: Index = {}
    async for binding in paced(bindings):
        namespace, name = text_at(binding, "metadata", "namespace"), text_at(binding, "roleRef", "name")
        grant = _Grant(namespace, text_at(binding, "roleRef", "kind") != "Role", name)
        for subject in list_at(binding, "subjects"):
            kind, who = text_at(subject, "kind"), text_at(subject, "name")
            if kind == "ServiceAccount":
                kind, who = "User", f"system:serviceaccount:{text_at(subject, 'namespace') or namespace}:{who}"
            index.setdefault((kind, who), []).append(grant)
    return index
