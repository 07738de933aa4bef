"""Lookups answered from files, for `apply` and `test`."""

from collections.abc import Callable, Sequence
from typing import Final, NamedTuple, Protocol

from proxy.model.lookup import (
    ApiCall,
    ApiPath,
    CustomSchemaRead,
    GlobalRead,
    Lookup,
    LookupFailure,
    NamespaceRead,
    Reply,
    ResourceOfKind,
    RolesRead,
)
from proxy.model.memory_budget import MemoryBudget, Tenure
from proxy.model.request import Request
from proxy.model.scope import Runtime, Scope
from proxy.offline.static_discovery import StaticDiscovery, split_api_version
from proxy.policy.lookups.global_entry import GlobalEntry
from proxy.values.json import Json, dig, list_at, map_at, text_at

_NO_SOURCE: Final = Reply(failure=LookupFailure.UNAVAILABLE, cause="no call is made without --cluster")
_NOT_FOUND: Final = Reply(failure=LookupFailure.NOT_FOUND, cause="the given files hold no such object")


class LiveSource(Protocol):
    """A cluster, which answers what the files do not."""

    def fetch(self, lookups: Sequence[Lookup], scope: Scope) -> Sequence[Reply] | None:
        """The replies in order, or None if the rule's deadline came first."""


class FileLookups(Runtime):
    def __init__(
        self, kinds: StaticDiscovery, entries: Sequence[GlobalEntry] = (), live: LiveSource | None = None
    ) -> None:
        self._entries = entries
        self.kinds = kinds
        self.live = live
        self.before_rule: Callable[[Scope], None] | None = None
        self.after_rule: Callable[[Scope, float], None] | None = None
        self._objects: dict[tuple[str, str], dict[tuple[str, str], Json]] = {}

    def add(self, resource: Json, *, replace: bool = True) -> None:
        """Makes an object readable, as if it were in the cluster."""
        group, _ = split_api_version(resource["apiVersion"])
        kind = resource["kind"]
        namespace = text_at(resource, "metadata", "namespace") if self.kinds.is_namespaced(group, kind) else ""
        objects = self._objects.setdefault((group, self.kinds.plural(group, kind)), {})
        key = namespace, text_at(resource, "metadata", "name")
        if replace or key not in objects:
            objects[key] = resource

    def prepare(self, scope: Scope) -> None:
        if self.before_rule is not None:
            self.before_rule(scope)

    def explained(self, scope: Scope, seconds: float) -> None:
        if self.after_rule is not None:
            self.after_rule(scope, seconds)

    def peek(self, lookup: Lookup, scope: Scope) -> Reply | None:
        reply = self._given(lookup, scope)
        if reply is not None or self.live is not None:
            return reply
        if isinstance(lookup, GlobalRead):
            from proxy.lookups.global_context import GlobalContext  # It brings asyncio with it.

            context = GlobalContext(_FileEntrySource(self, scope), MemoryBudget().account("lookup_views", Tenure.CACHE))
            context.replace(self._entries)
            return context.peek(lookup, scope.request, False)
        return self._assumed(lookup)

    def wait(self, lookups: Sequence[Lookup], scope: Scope) -> Sequence[Reply] | None:
        return self.live.fetch(lookups, scope) if self.live else None

    def _given(self, lookup: Lookup, scope: Scope) -> Reply | None:
        if isinstance(lookup, NamespaceRead):
            return self._read(ApiPath("", "v1", "namespaces", name=lookup.namespace))
        if isinstance(lookup, RolesRead):
            return Reply({key: list_at(scope.request_value, key) for key in ("roles", "clusterRoles")})
        if isinstance(lookup, ApiCall) and lookup.method == "GET":
            return self._read(lookup.path)
        if isinstance(lookup, CustomSchemaRead) and (entry := self.kinds.merge_entry(lookup)):
            return Reply(entry)
        return None

    def _assumed(self, lookup: Lookup) -> Reply:
        """What a cluster that holds only the given objects would answer."""
        if isinstance(lookup, NamespaceRead):
            return Reply(bare_namespace(lookup.namespace))
        if isinstance(lookup, ResourceOfKind):
            key = split_api_version(lookup.api_version)[0], lookup.kind
            return Reply({"resource": self.kinds.plural(*key), "namespaced": self.kinds.is_namespaced(*key)})
        if isinstance(lookup, ApiCall) and lookup.method == "GET" and lookup.path.resource:
            return _NOT_FOUND if lookup.path.name else _listed([], lookup.path)
        return _NO_SOURCE

    def _read(self, path: ApiPath) -> Reply | None:
        objects = self._objects.get((path.group, path.resource))
        if not objects or path.subresource:
            return None
        if not path.name:
            if self.live is not None:
                return None
            # A file may leave the namespace out, and a custom kind does not say whether it has one.
            wanted = (path.namespace, "") if path.namespace == "default" else (path.namespace,)
            return _listed([each for key, each in objects.items() if not path.namespace or key[0] in wanted], path)
        found = objects.get((path.namespace, path.name))
        if found is None and path.namespace in ("", "default"):
            found = objects.get(("" if path.namespace else "default", path.name))
        return None if found is None else Reply(found)


class _FileEntrySource(NamedTuple):
    """The fixtures, as that which global context reads from."""

    fixtures: FileLookups
    scope: Scope

    def peek(self, lookup: Lookup, request: Request, live: bool) -> Reply:
        return self.fixtures.peek(lookup, self.scope) or _NO_SOURCE

    async def load(self, lookup: Lookup, request: Request, live: bool) -> Reply:
        return self.peek(lookup, request, live)


def bare_namespace(name: str, labels: Json = None) -> Json:
    """A Namespace as the API server would make it."""
    metadata = {"name": name, "labels": {"kubernetes.io/metadata.name": name, **(labels or {})}}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


def _listed(items: list[Json], path: ApiPath) -> Reply:
    from proxy.values.kubernetes.selector import parse_selector

    for parameter, text in path.query:
        try:
            if parameter == "labelSelector":
                selector = parse_selector(text)
                items = [item for item in items if selector.matches(map_at(item, "metadata", "labels"))]
            elif parameter == "fieldSelector":
                items = [item for item in items if all(_has_field(item, term) for term in text.split(",") if term)]
        except ValueError:
            return Reply(failure=LookupFailure.BAD_REPLY, cause=f"the {parameter} is malformed")
    return Reply({"apiVersion": "v1", "kind": "List", "metadata": {}, "items": items})


def _has_field(item: Json, term: str) -> bool:
    field, wanted = term.replace("==", "=", 1).split("=", 1)
    value = dig(item, *field.removesuffix("!").split("."))
    text = "" if value is None else value if type(value) is str else str(value).lower()
    return (text == wanted) != field.endswith("!")
