"""Lookups for a prediction. What neither a file nor the cluster answers is unknown, and is never assumed."""

from collections.abc import Sequence
from typing import Final

from proxy.model.lookup import (
    CLUSTER_LOOKUPS,
    ApiCall,
    CustomSchemaRead,
    GlobalRead,
    Lookup,
    LookupFailure,
    NamespaceRead,
    RegistryRead,
    Reply,
    ResourceOfKind,
    RolesRead,
)
from proxy.model.scope import Scope
from proxy.offline.file_lookups import FileLookups, LiveSource
from proxy.offline.static_discovery import StaticDiscovery
from proxy.policy.lookups.global_entry import GlobalEntry
from proxy.review.partial import DoubtingRuntime, Doubts
from proxy.review.stored import without_subject
from proxy.values.json import Json, text_at

A_NAMESPACE: Final = "its Namespace"
_MOST_KEPT: Final = 2000
_ANSWERS: Final = (None, LookupFailure.NOT_FOUND, LookupFailure.REFUSED)
"""Any other failure may be due to this command's rights or network, which are not those of the webhook."""


class KnownLookups(FileLookups, DoubtingRuntime):
    def __init__(
        self, kinds: StaticDiscovery, entries: Sequence[GlobalEntry], live: LiveSource | None, *, calls_services: bool
    ) -> None:
        super().__init__(kinds, entries, live)
        self.doubts = Doubts()
        self.asked_live = False
        self._calls_services = calls_services
        self._sources = {entry.name: entry.source for entry in entries}
        self._kept: dict[Lookup, Reply] = {}
        """Live replies, so that both sets of policies see the same, and each is fetched once."""
        self._namespaces: dict[NamespaceRead, Reply] = {}

    def add_namespace(self, value: Json) -> None:
        """It answers only for itself. A list of Namespaces stays unknown."""
        self._namespaces[NamespaceRead(text_at(value, "metadata", "name"))] = Reply(value)

    def peek(self, lookup: Lookup, scope: Scope) -> Reply | None:
        reply = self._from_files(lookup, scope) or self._kept.get(lookup)
        if reply is not None:
            return self._checked(lookup, reply, scope)
        if not self._may_ask(lookup):
            self.doubts.stop_rule(_described(lookup))
        return None

    def wait(self, lookups: Sequence[Lookup], scope: Scope) -> Sequence[Reply] | None:
        self.asked_live = True
        replies = super().wait(lookups, scope)
        if replies is None:
            self.doubts.stop_rule(f"{_described(lookups[0])} ({LookupFailure.TIMED_OUT})")
        if len(self._kept) > _MOST_KEPT:
            self._kept.clear()
        self._kept.update(zip(lookups, replies, strict=True))
        return [self._checked(lookup, reply, scope) for lookup, reply in zip(lookups, replies, strict=True)]

    def _may_ask(self, lookup: Lookup) -> bool:
        if type(lookup) is RegistryRead:
            return self.registry is not None
        source = self._sources.get(lookup.name) if type(lookup) is GlobalRead else lookup
        return self.live is not None and (self._calls_services or type(source) in CLUSTER_LOOKUPS)

    def _from_files(self, lookup: Lookup, scope: Scope) -> Reply | None:
        if type(lookup) is NamespaceRead and lookup in self._namespaces:
            return self._namespaces[lookup]
        if type(lookup) is RolesRead and "roles" not in scope.request.raw:
            return None
        if type(lookup) is GlobalRead and lookup.name not in self._sources:
            return None
        if type(lookup) is RegistryRead:
            reply = super().peek(lookup, scope)
            return None if reply is None or reply.failure else reply
        if type(lookup) is CustomSchemaRead and self.live is None:
            # The webhook too merges by the general rules where it knows no schema.
            return Reply(self.kinds.merge_entry(lookup))
        return super().peek(lookup, scope) if type(lookup) in (*CLUSTER_LOOKUPS, GlobalRead) else None

    def _assume(self, reply: Reply) -> None:
        return None

    def _checked(self, lookup: Lookup, reply: Reply, scope: Scope) -> Reply:
        if reply.failure not in _ANSWERS:
            self.doubts.stop_rule(f"{_described(lookup)} ({reply.failure})")
        return without_subject(lookup, reply, scope.request)


def _described(lookup: Lookup) -> str:
    """Without the names in its path, which may have been computed from fetched data."""
    match lookup:
        case NamespaceRead():
            return A_NAMESPACE
        case RolesRead():
            return "the requester's roles"
        case GlobalRead():
            return "a global context entry"
        case ApiCall() | ResourceOfKind() | CustomSchemaRead():
            return "data from the API server"
        case RegistryRead():
            return "data from a registry"
        case _:
            return "the reply of a service"
