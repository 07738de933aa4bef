from time import monotonic

import pytest

from proxy.lookups.charges import CacheSpace, Charge
from proxy.lookups.ttl_cache import TtlCache
from proxy.model.memory_budget import MemoryBudget, Tenure
from tests.support.waiting import soon


class Rig:
    def __init__(self):
        budget = MemoryBudget()
        self.live = budget.account("live", Tenure.LIVE)
        self.cached = budget.account("cache", Tenure.CACHE, bound=100_000, namespace_bound=25_000)
        self.cache = TtlCache(CacheSpace(self.cached))

    def put(self, key, tenant="", age=0, seconds=600, size=10_000):
        charge = Charge(self.live, "payer", size)
        self.cache.put(key, charge, charge, key_size=0, began=monotonic() - age, seconds=seconds, tenant=tenant)


@pytest.fixture
async def rig():
    rig = Rig()
    yield rig
    rig.cache.clear()
    assert rig.cached.budget.used == 0


async def test_a_tenant_pushes_out_only_its_own_least_used_entry(rig):
    rig.put("first", "quiet")
    for key in "abc":
        rig.put(key, "busy")
        assert rig.cache.get("a", "busy")
    assert [key for key in "abc" if rig.cache.get(key, "busy")] == ["a", "c"]
    assert rig.cache.get("first", "quiet") and not rig.cache.get("first", "busy")
    rig.put("too large", "busy", size=30_000)
    assert rig.cache.get("a", "busy") and not rig.cache.get("too large", "busy")


async def test_an_expired_value_is_freed_with_no_further_call(rig):
    rig.put("a", seconds=0.01)
    await soon(lambda: rig.cached.used < 10_000)
    rig.cache.drop_expired()
    assert (rig.cache.get("a"), rig.cached.used) == (None, 0)


async def test_an_older_call_does_not_replace_a_newer_one(rig):
    rig.put("a", size=1)
    rig.put("a", size=2, age=10)
    assert rig.cache.get("a").size == 1
    rig.put("a", seconds=0)
    assert rig.cache.get("a") is None
