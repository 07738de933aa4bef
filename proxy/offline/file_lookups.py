"""Lookups answered from files, for `apply` and `test`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final, NamedTuple, Protocol

from proxy.model.lookup import (
    ApiCall,
    ApiPath,
    CustomSchemaRead,
    GlobalRead,
    Lookup,
    LookupFailure,
    NamespaceRead,
    RegistryRead,
    Reply,
    ResourceOfKind,
    RolesRead,
    ServiceCall,
)
from proxy.model.memory_budget import MemoryBudget, Tenure
from proxy.model.request import Request
from proxy.model.scope import Runtime, Scope
from proxy.offline.static_discovery import StaticDiscovery, split_api_version
from proxy.policy.lookups.global_entry import GlobalEntry
from proxy.schemas.defaults import with_name_label
from proxy.values.json import Json, dig, map_at, text_at
from proxy.values.kubernetes.selector import parse_selector

_NO_SOURCE: Final = Reply(failure=LookupFailure.UNAVAILABLE, cause="no call is made without --cluster")
_NO_REGISTRY: Final = Reply(failure=LookupFailure.UNAVAILABLE, cause="no registry is read without --registry")
_NOT_FOUND: Final = Reply(failure=LookupFailure.NOT_FOUND, cause="the given files hold no such object")


class LiveSource(Protocol):
    """A cluster or the registries, which answer what the files do not."""

    def fetch(self, lookups: Sequence[Lookup], scope: Scope) -> Sequence[Reply] | None:
        """The replies in order, or None if the rule's deadline came first."""


class FileLookups(Runtime):
    def __init__(
        self, kinds: StaticDiscovery, entries: Sequence[GlobalEntry] = (), live: LiveSource | None = None
    ) -> None:
        self._entries = entries
        self.kinds = kinds
        self.live = live
        self.registry: LiveSource | None = None
        self.given_images: Mapping[str, Json] = {}
        self.before_rule: Callable[[Scope], None] | None = None
        self.after_rule: Callable[[Scope, float], None] | None = None
        self.reply_to: Callable[[Lookup], Reply | None] | None = None
        """It is asked before the files."""
        self._objects: dict[tuple[str, str], dict[tuple[str, str], Json]] = {}
        self._by_type: dict[type, Callable[[Any, Scope], Reply | None]] = {
            ApiCall: self._api_call,
            ServiceCall: lambda call, scope: self._assume(_NO_SOURCE),
            GlobalRead: self._global_read,
            NamespaceRead: self._namespace,
            RolesRead: self._roles,
            RegistryRead: self._registry_read,
            ResourceOfKind: self._resource_of_kind,
            CustomSchemaRead: self._custom_schema,
        }

    def add(self, resource: Json, *, replace: bool = True) -> None:
        """Makes an object readable, as if it were in the cluster."""
        group, _ = split_api_version(resource["apiVersion"])
        kind = resource["kind"]
        namespace = text_at(resource, "metadata", "namespace") if self.kinds.is_namespaced(group, kind) else ""
        objects = self._objects.setdefault((group, self.kinds.plural(group, kind)), {})
        resource = with_name_label(resource) if (group, kind) == ("", "Namespace") else resource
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
        if self.reply_to and (given := self.reply_to(lookup)):
            return given
        try:
            answer = self._by_type[type(lookup)]
        except KeyError:
            raise TypeError(f"no resolver answers a {type(lookup).__name__}") from None
        return answer(lookup, scope)

    def wait(self, lookups: Sequence[Lookup], scope: Scope) -> Sequence[Reply] | None:
        replies: dict[Lookup, Reply] = {}
        for source, of_images in ((self.live, False), (self.registry, True)):
            if own := [each for each in lookups if isinstance(each, RegistryRead) is of_images]:
                fetched = source.fetch(own, scope) if source else None
                if fetched is None:
                    return None
                replies.update(zip(own, fetched, strict=True))
        return [replies[each] for each in lookups]

    def _registry_read(self, read: RegistryRead, scope: Scope) -> Reply | None:
        from proxy.model.images import GivenImageRead  # The rule that asks has imported it.

        if isinstance(read.question, GivenImageRead):
            return Reply(self.given_images.get(read.question.image))
        return None if self.registry else _NO_REGISTRY

    def _assume(self, reply: Reply) -> Reply | None:
        """`reply` is what a cluster with only the given objects would answer. A real cluster is asked instead."""
        return reply if self.live is None else None

    def _api_call(self, call: ApiCall, scope: Scope) -> Reply | None:
        path = call.path
        if call.method != "GET" or not path.resource:
            return self._assume(_NO_SOURCE)
        return self._read(path) or self._assume(_NOT_FOUND if path.name else _listed([], path))

    def _global_read(self, read: GlobalRead, scope: Scope) -> Reply | None:
        if self.live is not None:
            return None
        from proxy.lookups.global_context import GlobalContext  # It imports asyncio, which slows a command's start.

        context = GlobalContext(_FileEntrySource(self, scope), MemoryBudget().account("lookup_views", Tenure.CACHE))
        context.replace(self._entries)
        return context.peek(read, scope.request, False)

    def _namespace(self, read: NamespaceRead, scope: Scope) -> Reply | None:
        given = self._read(ApiPath("", "v1", "namespaces", name=read.namespace))
        return given or self._assume(Reply(bare_namespace(read.namespace)))

    def _roles(self, read: RolesRead, scope: Scope) -> Reply | None:
        request = scope.request_value
        given = Reply({key: request.get(key, []) for key in ("roles", "clusterRoles")})
        return self._assume(given) if read.username and {"roles", "clusterRoles"}.isdisjoint(request) else given

    def _resource_of_kind(self, read: ResourceOfKind, scope: Scope) -> Reply | None:
        if self.live is not None:
            return None
        # Where the lookup leaves a part open, a given object settles it. With none, there is nothing to find anyway.
        api_version, kind = read.api_version.removeprefix("*/").replace("*", "v1"), read.kind
        for (_, plural), objects in self._objects.items():
            given = next(iter(objects.values()))
            if read.names(given["apiVersion"], given["kind"], plural):
                api_version, kind = given["apiVersion"], given["kind"]
                break
        group, _ = split_api_version(api_version)
        plural, namespaced = self.kinds.plural(group, kind), self.kinds.is_namespaced(group, kind)
        return Reply({"apiVersion": api_version, "kind": kind, "resource": plural, "namespaced": namespaced})

    def _custom_schema(self, read: CustomSchemaRead, scope: Scope) -> Reply | None:
        entry = self.kinds.merge_entry(read)
        return Reply(entry) if entry else self._assume(_NO_SOURCE)

    def _read(self, path: ApiPath) -> Reply | None:
        objects = self._objects.get((path.group, path.resource))
        if not objects or path.subresource:
            return None
        if not path.name:
            if self.live is not None:
                return None
            # A file may leave the namespace out, and a custom kind does not say whether it has one.
            wanted = (path.namespace, "") if path.namespace == "default" else (path.namespace,)
            items = [each for (namespace, _), each in objects.items() if not path.namespace or namespace in wanted]
            return _listed(items, path)
        found = objects.get((path.namespace, path.name))
        if found is None and path.namespace in ("", "default"):
            found = objects.get(("" if path.namespace else "default", path.name))
        return None if found is None else Reply(found)


class _FileEntrySource(NamedTuple):
    """Lets GlobalContext read an entry's source from the given files."""

    files: FileLookups
    scope: Scope

    def peek(self, lookup: Lookup, request: Request, live: bool) -> Reply:
        return self.files.peek(lookup, self.scope) or _NO_SOURCE

    async def load(self, lookup: Lookup, request: Request, live: bool) -> Reply:
        return self.peek(lookup, request, live)


def bare_namespace(name: str, labels: Json = None) -> Json:
    """A Namespace as the API server would make it."""
    metadata = {"name": name, "labels": {"kubernetes.io/metadata.name": name, **(labels or {})}}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


def _listed(items: list[Json], path: ApiPath) -> Reply:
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
