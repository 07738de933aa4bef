"""The registry resolver, made when a rule first asks. A process that verifies nothing never loads its code."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from proxy.egress.guard import EgressGuard
from proxy.lookups.protocol import LookupResolver
from proxy.lookups.registry.settings import RegistrySettings
from proxy.model.lookup import ApiCall, RegistryRead, Reply
from proxy.model.memory_budget import MemoryBudget
from proxy.model.request import Request
from proxy.model.sample import Sample

if TYPE_CHECKING:
    from proxy.lookups.registry.resolver import RegistryResolver


class Registries:
    def __init__(
        self, settings: RegistrySettings, guard: EgressGuard, budget: MemoryBudget, cache_size: int, namespace: str
    ) -> None:
        """`namespace` holds the Secrets that a policy names without one."""
        self._settings, self._guard, self._budget = settings, guard, budget
        self._cache_size, self._namespace = cache_size, namespace
        self._resolver: RegistryResolver | None = None

    def read_secrets_with(self, api: LookupResolver[ApiCall]) -> None:
        """Raises InputError for a file of the settings that cannot be used, so that it shows at the start."""
        self._api = api
        if self._settings != RegistrySettings():
            self._made()

    def peek(self, read: RegistryRead, request: Request, live: bool) -> Reply | None:
        return self._resolver.peek(read.question, request, live) if self._resolver else None

    async def load(self, read: RegistryRead, request: Request, live: bool) -> Reply:
        return await self._made().load(read.question, request, live)

    def tidy(self) -> None:
        if self._resolver:
            self._resolver.tidy()

    async def close(self) -> None:
        if self._resolver:
            await self._resolver.close()

    def samples(self) -> Iterable[Sample]:
        return self._resolver.samples() if self._resolver else ()

    def _made(self) -> "RegistryResolver":
        if self._resolver is None:
            from proxy.lookups.registry.logins import Logins
            from proxy.lookups.registry.memory import RegistryMemory
            from proxy.lookups.registry.resolver import RegistryResolver

            logins = Logins(self._settings, self._api, self._namespace)
            memory = RegistryMemory(self._budget, self._cache_size)
            self._resolver = RegistryResolver(self._settings, self._guard, memory, logins)
        return self._resolver
