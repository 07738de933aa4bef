"""Answers every kind of lookup. What reaches it has already been authorized by the policy's Access."""

import asyncio
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Final

from proxy.lookups.global_context import GlobalContext
from proxy.lookups.settings import LookupSettings
from proxy.model.lookup import (
    ApiCall,
    ApiPath,
    CustomSchemaRead,
    GlobalRead,
    Lookup,
    LookupFailure,
    NamespaceRead,
    Reply,
    RolesRead,
    ServiceCall,
)
from proxy.model.memory_budget import Account, MemoryBudget, Tenure
from proxy.model.request import Request
from proxy.model.sample import Sample
from proxy.policy.lookups.api_path import PathRefused, check_parts
from proxy.policy.lookups.global_entry import GlobalEntry

if TYPE_CHECKING:
    from proxy.kube.client import KubeClient
    from proxy.lookups.services.client import ServiceClient

__all__ = ["LookupSettings", "Lookups"]

_NO_CLUSTER: Final = Reply(failure=LookupFailure.UNAVAILABLE, cause="there is no cluster to read: see --kubeconfig")
_NO_NAMESPACE: Final = Reply(failure=LookupFailure.NOT_FOUND, cause="the request names no valid namespace")
_OUTSIDE: Final = Reply(failure=LookupFailure.FORBIDDEN, cause="a sidecar reads nothing outside its namespace")
_TIDY_EVERY: Final = 15.0


class _ClusterResolvers:
    """The parts that need a client."""

    def __init__(self, settings: LookupSettings, client: "KubeClient", sidecar_namespace: str, views: Account) -> None:
        from proxy.lookups.api.custom_schemas import CustomSchemas
        from proxy.lookups.api.freshness import ApiReads
        from proxy.lookups.api.kind_resolver import KindResolver
        from proxy.lookups.api.roles import Roles

        self.api = ApiReads(settings, client, sidecar_namespace, views.budget)
        self.roles = Roles(self.api, views)
        self.kinds = KindResolver(client)
        self.schemas = CustomSchemas(client)


class Lookups:
    """`confine_to` is a sidecar's namespace."""

    def __init__(
        self,
        settings: LookupSettings,
        client: "KubeClient | None",
        services: "ServiceClient",
        sidecar_namespace: str = "",
        budget: MemoryBudget | None = None,
    ) -> None:
        self._settings = settings
        self._services = services
        self._sidecar_namespace = sidecar_namespace
        # Views refer to what the caches hold, so this account is the first to be opened and the first to give way.
        views = (budget or MemoryBudget()).account("lookup_views", Tenure.CACHE, evict=lambda _: self._drop_views())
        self._cluster = _ClusterResolvers(settings, client, sidecar_namespace, views) if client else None
        self._globals = GlobalContext(self, views)

    def set_global_entries(self, entries: Iterable[GlobalEntry]) -> None:
        self._globals.replace(entries)

    def peek(self, lookup: Lookup, request: Request, live: bool) -> Reply | None:
        """The reply, if it takes no waiting."""
        cluster = self._cluster
        if type(lookup) is ApiCall and cluster is not None:
            return cluster.api.peek(lookup, request, live)
        if isinstance(lookup, ServiceCall):
            return self._services.peek(lookup, request, live)
        if isinstance(lookup, GlobalRead):
            return self._globals.peek(lookup, request, live)
        if cluster is None or isinstance(lookup, ApiCall):
            return _NO_CLUSTER
        if isinstance(lookup, NamespaceRead):
            call = _namespace_call(lookup.namespace, self._sidecar_namespace)
            if isinstance(call, Reply):
                return call
            reply = cluster.api.peek(call, request, live)
            return None if reply and reply.failure else reply
        if isinstance(lookup, RolesRead):
            return _OUTSIDE if self._sidecar_namespace else cluster.roles.peek(lookup, request, live)
        if isinstance(lookup, CustomSchemaRead):
            return cluster.schemas.peek(lookup)
        return cluster.kinds.peek(lookup, request)

    async def load(self, lookup: Lookup, request: Request, live: bool) -> Reply:
        if reply := self.peek(lookup, request, live):
            return reply
        if isinstance(lookup, ServiceCall):
            return await self._services.load(lookup, request, live)
        if isinstance(lookup, GlobalRead):
            return await self._globals.load(lookup, request, live)
        cluster = self._cluster
        assert cluster is not None
        if isinstance(lookup, ApiCall):
            return await cluster.api.load(lookup, request, live)
        if isinstance(lookup, NamespaceRead):
            call = _namespace_call(lookup.namespace, self._sidecar_namespace)
            reply = await self.load(call, request, live) if isinstance(call, ApiCall) else call
            # A request proves that its namespace exists, so memory that lacks it is a moment behind.
            return await self.load(lookup, request, True) if reply.failure and reply.cached and not live else reply
        if isinstance(lookup, RolesRead):
            return await cluster.roles.load(lookup, request, live)
        if isinstance(lookup, CustomSchemaRead):
            return await cluster.schemas.load(lookup)
        return await cluster.kinds.load(lookup, request)

    async def run(self) -> None:
        """Lets go of what is no longer used. When cancelled, it ends every watch."""
        try:
            while True:
                await asyncio.sleep(min(_TIDY_EVERY, max(self._settings.watch_idle / 2, 0.05)))
                self._drop_views()
                self._services.tidy()
                if self._cluster:
                    self._cluster.api.tidy()
        finally:
            await self.close()

    def _drop_views(self) -> None:
        self._globals.tidy()
        if self._cluster:
            self._cluster.roles.tidy()

    async def close(self) -> None:
        await self._globals.close()
        if self._cluster:
            await self._cluster.api.close()

    def samples(self) -> Iterable[Sample]:
        """Those of the API side. The service client reports its own."""
        return self._cluster.api.samples() if self._cluster else ()


@lru_cache(maxsize=4096)
def _namespace_call(namespace: str, sidecar_namespace: str) -> ApiCall | Reply:
    if sidecar_namespace and namespace != sidecar_namespace:
        return _OUTSIDE
    try:
        path = check_parts(ApiPath("", "v1", "namespaces", name=namespace))
    except PathRefused:
        return _NO_NAMESPACE
    return ApiCall(path) if namespace else _NO_NAMESPACE
