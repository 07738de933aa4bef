"""The stored objects that a rule copies or changes: which it may reach, and how they are read."""

from collections.abc import Iterable
from typing import NamedTuple

from proxy.documents.fields import Fault, Field
from proxy.model.errors import Abort, EvaluationError, LookupFailed
from proxy.model.lookup import HOLE, ApiPath, LookupFailure, ResourceOfKind
from proxy.model.scope import Scope
from proxy.model.writes import KindUse
from proxy.policy.environment import Environment
from proxy.policy.match.kind_pattern import parse_kind
from proxy.rules.patch.schema import CUSTOM_RESOURCE, schema_of
from proxy.values.json import Json, list_at
from proxy.values.kubernetes.cluster_scoped import CLUSTER_SCOPED
from proxy.values.wildcard import matches


class ServedKind(NamedTuple):
    api_version: str
    kind: str
    resource: str
    namespaced: bool

    def path(self, namespace: str = "", name: str = "") -> ApiPath:
        group, _, version = self.api_version.rpartition("/")
        return ApiPath(group, version, self.resource, namespace if self.namespaced else "", name)

    def typed(self, item: Json) -> Json:
        """The items of a built-in kind's list come without their type."""
        return item if "kind" in item else {"apiVersion": self.api_version, "kind": self.kind, **item}


def is_namespaced(api_version: str, kind: str) -> bool | None:
    """None for a kind that is not built in, whose scope only a cluster knows."""
    group = api_version.rpartition("/")[0]
    if (("" if group == "*" else group), kind) in CLUSTER_SCOPED:
        return False
    is_built_in = schema_of({"apiVersion": api_version.removeprefix("*/"), "kind": kind}) is not CUSTOM_RESOURCE
    return True if is_built_in else None


def api_version_of(group: str, version: str) -> str:
    """As `KindUse` has it."""
    return "*" if group == version == "*" else f"{group}/{version}".removeprefix("/")


def tenants_may_write(listed: Iterable[str], kind: ServedKind) -> bool:
    """`listed` are the values of `--tenant-writes`, spelt as the kinds of a `match` are."""
    path = kind.path()
    return any(
        matches(each.group, path.group)
        and matches(each.version, path.version)
        and (matches(each.kind, kind.kind) or each.kind == kind.resource)
        for each in map(parse_kind, listed)
    )


class StoredObjects:
    """Bound to one policy. The writer checks each write again, but by then a tenant's rule would have read."""

    def __init__(self, env: Environment) -> None:
        self._access = env.access
        self._tenant_writes = env.options.tenant_writes
        self.tenant = env.policy.namespace

    def check(self, field: Field, use: KindUse) -> None:
        """At load: raises FieldError if a namespaced policy names what lies outside its namespace."""
        if not self.tenant:
            return
        if is_namespaced(use.api_version, use.kind) is False:
            raise field.error(f"a namespaced policy cannot reach {use.kind}, which has no namespace", Fault.UNSAFE)
        if use.namespace != self.tenant:
            written = "a variable" if HOLE in use.namespace else f'"{use.namespace}"' if use.namespace else "none"
            message = f'a namespaced policy must name its own namespace, "{self.tenant}", and this names {written}'
            raise field.error(message, Fault.UNSAFE)

    def served(self, scope: Scope, api_version: str, kind: str) -> ServedKind:
        """A kind that the cluster lacks is an error, and so never looks like a kind with no objects."""
        try:
            found = scope.fetch(ResourceOfKind(api_version, kind), "kind")
        except LookupFailed as error:
            if error.failure is LookupFailure.NOT_FOUND:
                raise EvaluationError("the cluster does not serve the kind", f"{api_version} {kind}") from None
            raise
        return ServedKind(found["apiVersion"], found["kind"], found["resource"], found["namespaced"])

    def confine(self, kind: ServedKind, namespace: str) -> None:
        """The check of a kind and a namespace whose placeholders have been filled in."""
        if not self.tenant:
            return
        if not kind.namespaced or namespace != self.tenant:
            raise Abort("a namespaced policy can reach only namespaced objects in its own namespace")
        if not tenants_may_write(self._tenant_writes, kind):
            raise Abort(f"a namespaced policy cannot write {kind.kind}, as --tenant-writes does not list it")

    def get(self, scope: Scope, entry: str, kind: ServedKind, path: ApiPath) -> Json:
        """None if it does not exist."""
        self.confine(kind, path.namespace)
        try:
            return self._access.read_stored(scope, entry, path)
        except LookupFailed as error:
            if error.failure is LookupFailure.NOT_FOUND:
                return None
            raise

    def list(self, scope: Scope, entry: str, kind: ServedKind, namespace: str, labels: str = "") -> list[Json]:
        """With no namespace, those of all namespaces. `labels` is a selector."""
        self.confine(kind, namespace)
        path = kind.path(namespace)._replace(query=(("labelSelector", labels),) if labels else ())
        return [kind.typed(item) for item in scope.each(list_at(self._access.read_stored(scope, entry, path), "items"))]
