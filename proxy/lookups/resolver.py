"""Answers every kind of lookup. What reaches it has already been authorized by the policy's Access."""

import asyncio
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Final

from proxy.lookups.global_context import GlobalContext
from proxy.lookups.protocol import FixedReply, LookupResolver
from proxy.lookups.settings import LookupSettings
from proxy.model.lookup import (
    CLUSTER_LOOKUPS,
    ApiCall,
    GlobalRead,
    Lookup,
    LookupFailure,
    RegistryRead,
    Reply,
    ServiceCall,
)
from proxy.model.memory_budget import MemoryBudget, Tenure
from proxy.model.request import Request
from proxy.model.sample import Sample
from proxy.policy.lookups.global_entry import GlobalEntry

if TYPE_CHECKING:
    from proxy.kube.client import KubeClient
    from proxy.lookups.api.resolvers import ClusterResolvers
    from proxy.lookups.registry.on_demand import Registries
    from proxy.lookups.services.client import ServiceClient

__all__ = ["LookupSettings", "Lookups"]

_NO_CLUSTER: Final = Reply(failure=LookupFailure.UNAVAILABLE, cause="there is no cluster to read: see --kubeconfig")
_NO_REGISTRY: Final = Reply(failure=LookupFailure.UNAVAILABLE, cause="this command reads no registry")
_TIDY_EVERY: Final = 15.0


class Lookups:
    """Hands each lookup to the resolver of its type."""

    def __init__(
        self,
        settings: LookupSettings,
        client: "KubeClient | None",
        services: "ServiceClient",
        sidecar_namespace: str = "",
        budget: MemoryBudget | None = None,
        registries: "Registries | None" = None,
    ) -> None:
        self._settings = settings
        self._services = services
        # Views refer to what the caches hold, so this account is the first to be opened and the first to give way.
        views = (budget or MemoryBudget()).account("lookup_views", Tenure.CACHE, evict=lambda _: self._drop_views())
        self._cluster: ClusterResolvers | None = None
        if client:
            from proxy.lookups.api import resolvers  # A process with no cluster saves the memory of these modules.

            self._cluster = resolvers.ClusterResolvers(settings, client, sidecar_namespace, views)
        self._globals = GlobalContext(self, views)
        self._by_type: dict[type, LookupResolver[Any]] = {
            ServiceCall: services,
            GlobalRead: self._globals,
            RegistryRead: registries or FixedReply(_NO_REGISTRY),
            **(self._cluster.by_type if self._cluster else dict.fromkeys(CLUSTER_LOOKUPS, FixedReply(_NO_CLUSTER))),
        }
        self._registries = registries
        if registries:
            registries.read_secrets_with(self._by_type[ApiCall])

    def set_global_entries(self, entries: Iterable[GlobalEntry]) -> None:
        self._globals.replace(entries)

    def peek(self, lookup: Lookup, request: Request, live: bool) -> Reply | None:
        """Returns the reply if it is at hand, and never waits."""
        try:
            resolver = self._by_type[type(lookup)]
        except KeyError:
            raise TypeError(f"no resolver answers a {type(lookup).__name__}") from None
        return resolver.peek(lookup, request, live)

    async def load(self, lookup: Lookup, request: Request, live: bool) -> Reply:
        return self.peek(lookup, request, live) or await self._by_type[type(lookup)].load(lookup, request, live)

    async def run(self) -> None:
        """Drops idle watches and expired replies at intervals. When cancelled, it ends every watch."""
        try:
            while True:
                if self._registries:
                    self._registries.tidy()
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
        if self._registries:
            await self._registries.close()
        if self._cluster:
            await self._cluster.api.close()

    def samples(self) -> Iterable[Sample]:
        """Returns the metrics of API and registry reads. The service client reports its own."""
        yield from self._cluster.api.samples() if self._cluster else ()
        yield from self._registries.samples() if self._registries else ()
