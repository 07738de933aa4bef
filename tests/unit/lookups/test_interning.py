import gc
import tracemalloc

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.lookups.api.interning import Compactor
from proxy.lookups.charges import CacheSpace
from proxy.model.memory_budget import Holding, MemoryBudget, Tenure
from tests.support.kube_objects import stored_pod

scalars = st.sampled_from([0, 1, True, False, 1.0, None, "", "1", "[1]"])
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from("ab"), inner), max_leaves=8
)


def new_account(**bounds):
    return MemoryBudget().account("test", Tenure.CACHE, **bounds)


def new_compactor():
    return Compactor(Holding(new_account(), ""))


@given(st.lists(values, max_size=8))
def test_sharing_changes_no_value_and_no_type(parts):
    compactor = new_compactor()
    texts = [orjson.dumps({"part": part}) for part in parts]
    kept = [compactor.compact(orjson.loads(text), new_account(), "").value for text in texts]
    assert [orjson.dumps(item) for item in kept] == texts


def test_an_object_too_deep_to_write_is_kept_and_counted_at_its_size():
    text = b"".join(b'{"%0100d":' % level for level in range(400)) + b"1" + b"}" * 400
    tracemalloc.start()
    try:
        kept = new_compactor().compact(orjson.loads(text), new_account(), "")
        real = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert "0" * 100 in kept.value and real <= kept.size < 2 * real


def real_and_counted(values, every=1):
    """The bytes of every so-many-th of these values, once all were compacted and the others have gone."""
    texts, account = [orjson.dumps(value) for value in values], new_account()
    tracemalloc.start()
    try:
        compactor = new_compactor()
        kept = [compactor.compact(orjson.loads(text), account, "") for text in texts][every - 1 :: every]
        compactor.trim(0)
        real, counted = tracemalloc.get_traced_memory()[0], account.used
    finally:
        tracemalloc.stop()
    kept.clear()
    assert account.used == 0
    return real, counted


def test_kept_pods_take_at_most_three_times_their_json():
    pods = [stored_pod("default", number) for number in range(1000)]
    assert real_and_counted(pods)[0] < 3 * len(orjson.dumps(pods))


@pytest.mark.parametrize("every", [1, 5])
@pytest.mark.parametrize(
    "make",
    [
        lambda n: stored_pod("default", n),
        lambda n: {"braces": f"{n // 5}" + "{" * 10_000},
        lambda n: {"braces": f"{n}" + "{" * 70_000},
        lambda n: {"wide": f"{n}\N{ROCKET}" + "x" * 70_000},
        lambda n: {"data": {f"{n // 5}-{key}": key + 1000 for key in range(200)}, "n": n},
    ],
)
def test_what_is_counted_is_what_is_taken_even_after_the_first_holder_of_a_part_has_gone(make, every):
    real, counted = real_and_counted(map(make, range(300)), every)
    assert real < counted < 1.5 * real


def test_the_cycle_collector_does_not_walk_kept_objects():
    item = new_compactor().compact(stored_pod("default", 1), new_account(), "").value
    assert not any(map(gc.is_tracked, (item, item["spec"], item["spec"]["containers"])))


def test_tenants_together_leave_half_to_cluster_policies():
    space = CacheSpace(new_account(bound=100, namespace_bound=20))
    assert space.takes("a", 20) and not space.takes("a", 21)
    space.account.charge("a", 20)
    space.account.charge("b", 20)
    assert space.takes("c", 10) and not space.takes("c", 11)
    assert space.takes("", 60) and not space.takes("", 61)
    space.account.release("a", 20)
    assert space.takes("c", 20)
