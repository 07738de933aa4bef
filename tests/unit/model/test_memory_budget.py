import tracemalloc

import orjson
import pytest

from proxy.app.memory_limit import budget_within, container_limit, memory_limit
from proxy.lookups.settings import LookupSettings
from proxy.model.memory_budget import Holding, MemoryBudget, Tenure
from proxy.server.settings import ServerLimits
from proxy.values.json_weight import HEAVIEST_BYTE, weigh_json
from tests.support.kube_objects import stored_pod

MIB = 1 << 20


def fill(account, namespace, size=MIB):
    while account.claim(namespace, size):
        pass


def test_many_greedy_namespaces_leave_room_for_a_modest_one():
    budget = MemoryBudget(512 * MIB)
    live = budget.account("live", Tenure.LIVE)
    for number in range(20):
        fill(live, f"greedy-{number}")
    assert budget.used < budget.total
    assert live.claim("modest", MIB)


def test_a_cache_gives_way_to_one_large_job_but_not_to_a_namespace_past_its_share():
    budget = MemoryBudget(512 * MIB)
    live = budget.account("live", Tenure.LIVE)
    cache = budget.account("cache", Tenure.CACHE, evict=lambda size: cache.release("", size))
    fill(cache, "")
    assert cache.used == budget.common
    job = Holding(live, "one")
    assert job.grow(100 * MIB) and job.grow(100 * MIB)
    assert cache.used == budget.common - 200 * MIB
    assert not live.claim("one", MIB)
    del job
    assert live.used == 0


def test_the_greediest_namespace_is_preempted_for_one_within_its_share():
    def end_one(namespace):
        live.release(namespace, MIB)
        return True

    budget = MemoryBudget(512 * MIB)
    live = budget.account("live", Tenure.LIVE, preempt=end_one)
    assert live.claim("second", 40 * MIB)
    fill(live, "first")
    assert live.claim("modest", 30 * MIB)
    assert (live.held("first"), live.held("second")) == (314 * MIB, 40 * MIB)


def test_load_does_not_decide_whether_policies_fit():
    budget = MemoryBudget(512 * MIB)
    fill(budget.account("live", Tenure.LIVE), "greedy")
    policies = budget.account("policies", Tenure.STANDING, namespace_bound=8 * MIB)
    assert policies.claim("shop", 8 * MIB)
    assert not policies.claim("shop", 1)


@pytest.mark.parametrize(
    ("membership", "files", "limit"),
    [
        ("0::/", {"memory.max": "268435456\n"}, 256 * MIB),
        ("0::/", {"memory.max": "max\n"}, None),
        ("0::/pod/own", {"pod/own/memory.max": "max", "pod/memory.max": "1000"}, 1000),
        ("5:cpu:/a\n4:memory:/kubepods/own\n0::/", {"memory/memory.limit_in_bytes": "1000"}, 1000),
        ("4:memory:/", {"memory/memory.limit_in_bytes": "9223372036854771712"}, None),
    ],
    ids=["v2", "v2, none", "v2, the Pod's", "v1", "v1, none"],
)
def test_the_limit_is_read_from_the_cgroup(tmp_path, membership, files, limit):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {**files, "proc/self/cgroup": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert container_limit(tmp_path) == limit
    assert memory_limit(ServerLimits(), LookupSettings(), tmp_path) == (limit or 768 * MIB)
    assert memory_limit(ServerLimits(max_memory=5), LookupSettings(), tmp_path) == 5


def test_with_no_limit_the_budget_grows_with_a_raised_setting(tmp_path):
    raised = memory_limit(ServerLimits(), LookupSettings(max_cache_size=2048 * MIB), tmp_path)
    assert MemoryBudget(budget_within(raised)).common > 2048 * MIB


@pytest.mark.parametrize(
    "value",
    [
        [stored_pod("shop", number) for number in range(100)],
        [{}] * 10_000,
        [{"": {}}] * 10_000,
        [[[[[]]]]] * 10_000,
        {f"key{number}": 0.5 for number in range(10_000)},
        {"text": "{," * 100_000},
        {"text": "x" * 200_000 + "😀"},
        {"text": "x" * 200_000 + "ж"},
    ],
    ids=["Pods", "empty maps", "small maps", "lists", "keys", "braces", "emoji", "Cyrillic"],
)
def test_json_is_weighed_at_about_what_it_takes(value):
    text = orjson.dumps(value)
    tracemalloc.start()
    parsed = orjson.loads(text)
    taken = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert parsed == value
    assert 0.95 * taken <= weigh_json(text) <= min(1.7 * taken, HEAVIEST_BYTE * len(text))


def test_a_new_connection_during_a_flood_does_not_empty_a_cache():
    budget = MemoryBudget(512 * MIB)
    cache = budget.account("cache", Tenure.CACHE, evict=lambda size: cache.release("", size))
    standing, live = budget.account("standing", Tenure.STANDING), budget.account("live", Tenure.LIVE)
    assert cache.claim("", 100 * MIB)
    fill(live, "greedy")
    standing.charge("", MIB)
    assert cache.used == 100 * MIB
    live.release("greedy", live.used)
    standing.charge("", 299 * MIB)
    assert cache.used == 84 * MIB


def test_namespaces_that_flood_together_push_caches_out_of_no_more_than_a_quarter():
    budget = MemoryBudget(512 * MIB)
    cache = budget.account("cache", Tenure.CACHE, evict=lambda size: cache.release("", size))
    live = budget.account("live", Tenure.LIVE)
    fill(cache, "")
    for _ in range(100):
        for number in range(8):
            live.claim(f"greedy-{number}", MIB)
    assert live.used == 128 * MIB
    assert cache.used >= 250 * MIB
