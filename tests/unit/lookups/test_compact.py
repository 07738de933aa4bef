import gc
import tracemalloc

import orjson
from hypothesis import given
from hypothesis import strategies as st

from proxy.lookups.api.budget import Budget
from proxy.lookups.api.compact import Compactor
from tests.support.kube_objects import stored_pod

scalars = st.sampled_from([0, 1, True, False, 1.0, None, "", "1", "[1]"])
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from("ab"), inner), max_leaves=8
)


@given(st.lists(values, max_size=8))
def test_sharing_changes_no_value_and_no_type(parts):
    compactor = Compactor()
    texts = [orjson.dumps({"part": part}) for part in parts]
    kept = [compactor.compact(orjson.loads(text))[0] for text in texts]
    assert [orjson.dumps(item) for item in kept] == texts


def test_an_object_too_deep_to_write_is_kept_and_weighs_much():
    item, weight = Compactor().compact(orjson.loads(b'{"a":' * 400 + b"1" + b"}" * 400))
    assert "a" in item and weight > 1 << 20


def test_kept_pods_take_at_most_three_times_their_json():
    texts = [orjson.dumps(stored_pod("default", number)) for number in range(1000)]
    tracemalloc.start()
    try:
        compactor = Compactor()
        kept = [compactor.compact(orjson.loads(text)) for text in texts]
        del compactor
        used, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert used < 3 * sum(map(len, texts))
    assert used < sum(weight for _, weight in kept)


def test_the_cycle_collector_does_not_walk_kept_objects():
    item, _ = Compactor().compact(stored_pod("default", 1))
    assert not any(map(gc.is_tracked, (item, item["spec"], item["spec"]["containers"])))


def test_tenants_together_leave_half_to_cluster_policies():
    budget = Budget(100, 20)
    assert budget.fits("a", 20) and not budget.fits("a", 21)
    budget.charge("a", 20)
    budget.charge("b", 20)
    assert budget.fits("c", 10) and not budget.fits("c", 11)
    assert budget.fits("", 60) and not budget.fits("", 61)
    budget.charge("a", -20)
    assert budget.fits("c", 20)
