"""What a rule can ask of the world outside. A lookup is hashable, and is its own cache key."""

from enum import StrEnum
from typing import TYPE_CHECKING, Final, NamedTuple

from proxy.values.json import Json
from proxy.values.wildcard import matches

if TYPE_CHECKING:
    from proxy.model.images import Question

HOLE: Final = "\0"
"""Marks the place of a variable in an `ApiPath`. No legal part holds it."""


class ApiPath(NamedTuple):
    """A parsed API server path, with every part decoded. Requests are built from this and never from text."""

    group: str
    version: str
    resource: str
    namespace: str = ""
    name: str = ""
    subresource: str = ""
    query: tuple[tuple[str, str], ...] = ()
    endpoint: str = ""
    """A path that names no resource, such as `version` or `apis`. Discovery paths have a group or a version instead."""


class ApiCall(NamedTuple):
    path: ApiPath
    tenant: str = ""
    """The namespace that the asking policy is confined to, or nothing for a cluster-scoped policy."""
    method: str = "GET"
    body: bytes | None = None
    max_age: float | None = None


class ServiceCall(NamedTuple):
    url: str
    literal_origin: bool
    """Whether the policy's author wrote the scheme, host and port out."""
    method: str = "GET"
    headers: tuple[tuple[str, str], ...] = ()
    body: bytes | None = None
    ca_bundle: str = ""
    max_age: float | None = None
    any_status: bool = False
    """Whether the reply is `{"statusCode": ..., "body": ...}`, also for an error status or a body that is not JSON."""


class GlobalRead(NamedTuple):
    """The data of a GlobalContextEntry."""

    name: str
    projection: str = ""
    max_age: float | None = None
    may_be_absent: bool = False
    """Whether the data is null, and no failure, when there is no entry of this name."""


class NamespaceRead(NamedTuple):
    """The Namespace object of the request, for selectors and `namespaceObject`."""

    namespace: str


class RolesRead(NamedTuple):
    """`{"roles": [...], "clusterRoles": [...]}` of the requester."""

    username: str
    groups: tuple[str, ...]
    namespace: str = ""
    """The request's. A ClusterRole that a RoleBinding grants is held in that binding's namespace alone."""
    confined: bool = False
    """Whether a namespaced policy asks, which may not learn of the Roles of other namespaces."""


class ResourceOfKind(NamedTuple):
    """`{"apiVersion": ..., "kind": ..., "resource": plural, "namespaced": bool}` for a kind, from discovery."""

    api_version: str
    """With wildcards, the first that fits is meant. `*/v1` fits the core group too."""
    kind: str
    """Or its plural name."""

    def names(self, api_version: str, kind: str, plural: str) -> bool:
        spellings = (api_version, f"/{api_version}")
        return self.kind in (kind, plural) and any(matches(self.api_version, each) for each in spellings)


class CustomSchemaRead(NamedTuple):
    """How the lists and maps of a custom resource merge, from its CustomResourceDefinition. None if it is unknown."""

    group: str
    version: str
    resource: str


class RegistryRead(NamedTuple):
    """A question about an image. The answer may be an `ImageFault`, and only an outage is a failure."""

    question: "Question"


Lookup = (
    RegistryRead | ApiCall | ServiceCall | GlobalRead | NamespaceRead | RolesRead | ResourceOfKind | CustomSchemaRead
)
CLUSTER_LOOKUPS: Final = (ApiCall, NamespaceRead, RolesRead, ResourceOfKind, CustomSchemaRead)
"""The types that the API server answers."""


class LookupFailure(StrEnum):
    """All that a requester learns about a failed lookup."""

    NOT_FOUND = "not found"
    FORBIDDEN = "forbidden"
    UNAVAILABLE = "unavailable"
    BAD_REPLY = "bad reply"
    TOO_LARGE = "reply past max-reply-size"
    TIMED_OUT = "timed out"
    """The rule's deadline came first. Only the engine sets it."""
    PAST_CACHE_SIZE = "reply past max-cache-size or max-tenant-cache-size"
    TOO_SLOW = "list too large to read in time"
    REFUSED = "refused"
    """By a guard of ours. Nothing in a policy can catch it."""


class Reply(NamedTuple):
    value: Json = None
    cached: bool = False
    """Whether a live read could give something newer."""
    taint: int = 0
    """Marks that only the resolver knows, such as a global entry that holds Secrets."""
    failure: LookupFailure | None = None
    cause: str = ""
    """For the log: a status code or an error class, and never fetched text."""
    lease: object = None
    """Counts the value's memory in the budget for as long as this reply is held."""


TIMED_OUT: Final = Reply(failure=LookupFailure.TIMED_OUT)
