"""The accounts of the memory budget that reads of the API server use, with the settings as their bounds."""

from collections.abc import Callable
from typing import Final

from proxy.lookups.api.objects import ObjectStore
from proxy.lookups.charges import CacheSpace
from proxy.lookups.settings import LookupSettings
from proxy.model.lookup import ApiCall
from proxy.model.memory_budget import Account, MemoryBudget, Tenure

_HELD_SHARES: Final = 4


class ApiMemory:
    def __init__(self, settings: LookupSettings, budget: MemoryBudget, evict: Callable[[int], object]) -> None:
        whole, tenant = settings.max_cache_size, settings.max_tenant_cache_size
        cached = whole - settings.service_cache_size
        self.cache = CacheSpace(
            budget.account("api_cache", Tenure.CACHE, bound=cached, namespace_bound=tenant, evict=evict)
        )
        self.buffers = budget.account("reply_buffers", Tenure.LIVE)
        self.objects = ObjectStore(self.buffers)
        # A namespace's own policies are counted apart, or they could make a cluster policy's lookup fail.
        self._of_tenants, self._by_name = (
            budget.account("live_replies", Tenure.LIVE, namespace_bound=_HELD_SHARES * tenant) for _ in range(2)
        )
        self._lists = budget.account("live_replies", Tenure.LIVE, namespace_bound=2 * whole)
        self._largest = min(whole, budget.total // 2)
        self._largest_of_tenant = min(tenant, self._largest)

    def live_account(self, call: ApiCall) -> Account:
        """A rule holds all its replies until it ends, and one request can name a thousand large objects."""
        return self._of_tenants if call.tenant else self._by_name if call.path.name else self._lists

    def largest_reply(self, tenant: str) -> int:
        return self._largest_of_tenant if tenant else self._largest


def size_of_call(call: ApiCall) -> int:
    return len(call.body or b"") + len(str(call.path))
