"""How memory for policies is shared between namespaces, and what is held of objects that tenants store."""

import random
import tracemalloc

import orjson
import pytest

from proxy.documents.files import DocumentLimits, InputError
from proxy.engine.policy_set import PolicySet
from proxy.kube.discovery import Resource
from proxy.model.memory_budget import MemoryBudget, Tenure
from proxy.model.request import Request
from proxy.model.rule import Phase
from proxy.policy.kind_registry import POLICY_KINDS
from proxy.policy.load import Loader
from proxy.policy.options import CompileOptions
from proxy.policy.stand_in import claim_of
from proxy.policy.weight import weigh
from proxy.sources.cluster.admission import Placement, PolicyCheck
from proxy.sources.cluster.choice import Chooser
from proxy.sources.cluster.policy_object import OBJECT_WEIGHT, Bodies, summarize
from proxy.sources.cluster.quota import PolicyQuota
from proxy.sources.cluster.watch import Held
from proxy.sources.files import PolicyFiles
from proxy.sources.store import PolicyStore
from tests.support.engine import load, thing
from tests.support.reviews import label_policy, review

ONE = weigh(label_policy(namespace="greedy-00")) + 1000
KINDS = {kind.kind: kind for kind in POLICY_KINDS}


def stored(name, namespace, **options):
    document = label_policy(name=name, namespace=namespace, **options)
    document["metadata"] |= {"uid": f"{namespace}/{name}", "resourceVersion": "1", "generation": 1}
    return document


class Replica:
    def __init__(self, limit, pool, budget=None):
        store = PolicyStore(CompileOptions(), budget)
        self.bodies = Bodies(MemoryBudget().account("bodies", Tenure.STANDING), limit)
        self.check = PolicyCheck(store, Placement((), frozenset()), PolicyQuota(limit, pool))
        self.chooser = Chooser(None, store, self.check, self.bodies, writes=False)
        self.loader = Loader(store.options)
        self.stored = None

    async def running(self, items):
        """After one round."""
        held = {}
        for item in items:
            kind = KINDS[item["kind"]]
            resource = Resource(kind.group, "v1", kind.plural, kind.kind, kind.namespaced, (), ())
            held.setdefault(kind, Held(resource, [])).items.append(summarize(item, None, self.bodies, counts=True))
        self.stored = (await self.chooser.choose(held, {}, self.stored)).stored
        return {uid for uid, each in self.stored.items() if each.running}


GREEDY = [stored(f"p{n}", f"greedy-{space:02}") for space in range(20) for n in range(6)]
LATE = [stored("p0", "bystander"), stored("p0", "")]


async def test_many_namespaces_get_equal_shares_and_every_replica_chooses_alike():
    early = Replica(limit=8 * ONE, pool=50 * ONE)
    await early.running(GREEDY)
    chosen = await early.running(GREEDY + LATE)
    assert {"bystander/p0", "/p0"} <= chosen and 50 <= len(chosen) <= 53
    assert all(f"greedy-{space:02}/p1" in chosen and f"greedy-{space:02}/p3" not in chosen for space in range(20))
    assert "equal share" in str(early.stored["greedy-00/p5"].problems[0])
    assert await Replica(8 * ONE, 50 * ONE).running(random.Random(1).sample(GREEDY + LATE, 122)) == chosen

    assert "equal share" in await early.check.review(Request(review(stored("more", "greedy-00"))["request"]))
    assert await early.check.review(Request(review(stored("first", "newcomer"))["request"])) == ""


def test_a_refusal_says_how_much_the_policy_counts():
    quota = PolicyQuota(1 << 20, 1 << 30)
    quota.take("a", 1000 << 10)
    assert quota.problem("a", 50_000).message.endswith("this one adds 49Ki")
    assert quota.problem_of_growth("b", 2 << 20).message.endswith("this one alone does")


async def test_tenants_do_not_take_what_cluster_policies_have_left_for_reviews():
    budget = MemoryBudget(100 * ONE)
    replica = Replica(8 * ONE, 50 * ONE, budget)
    chosen = await replica.running(GREEDY + [stored(f"p{n}", "") for n in range(45)])
    assert all(f"/p{n}" in chosen for n in range(45))
    assert 70 * ONE < sum(replica.stored[uid].running.version.weight for uid in chosen) <= budget.common


async def test_a_bystander_does_not_wait_until_a_flood_is_compiled():
    replica = Replica(limit=1000 * ONE, pool=5000 * ONE)
    await replica.running([])
    chosen = await replica.running([stored(f"p{n}", "a") for n in range(500)] + LATE)
    assert {"bystander/p0", "/p0"} <= chosen and len(chosen) < 150


@pytest.mark.parametrize("counts", [True, False], ids=["annotations", "object that does not count"])
def test_little_is_held_of_what_a_tenant_stores_in_bulk(counts):
    bodies, bulk = Replica(ONE * 2, ONE * 2).bodies, {"note": "x" * 200_000}
    item = stored("p", "a", annotations=bulk, spec={} if counts else bulk)
    data = orjson.dumps(item | {"metadata": item["metadata"] | {"managedFields": [bulk]}, "status": bulk})
    tracemalloc.start()
    try:
        kept = [summarize(orjson.loads(data), None, bodies, counts=counts) for _ in range(50)]
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < len(kept) * OBJECT_WEIGHT


def test_a_tenants_rules_take_no_room_in_the_plans_of_others():
    policies = load(*(stored("p", f"n{n}", kinds=["*"]) for n in range(200))).policies
    account = MemoryBudget().account("plans", Tenure.STANDING)
    policy_set = PolicySet(policies, account=account)
    requests = [Request(review(thing(namespace="n0") | {"kind": f"Kind{n}"})["request"]) for n in range(100)]
    policy_set.plan(Phase.VALIDATE, requests.pop())
    tracemalloc.start()
    try:
        assert all(len(policy_set.plan(Phase.VALIDATE, request)) == 1 for request in requests)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 2 * account.used < 500_000


@pytest.mark.parametrize("debris", ["", "\n", "\r\n", "\ufeff", " \n\n", "404: Not Found", "<html>Bad Gateway</html>"])
async def test_a_replica_does_not_start_on_what_a_failed_command_left_of_a_policy_file(tmp_path, debris):
    (tmp_path / "one.yaml").write_text(debris)
    with pytest.raises(InputError, match="holds no object"):
        await PolicyFiles([tmp_path], PolicyStore(CompileOptions()), DocumentLimits()).load()


@pytest.mark.parametrize("match", [[], [[]], {"any": [[]]}, {"any": {"any": [[{"any": [[]]}]]}}])
async def test_a_tenants_match_of_empty_lists_is_a_mistake_of_that_policy_alone(match):
    replica, broken = Replica(8 * ONE, 50 * ONE), stored("p", "a", match=match)
    assert "*" in claim_of(broken).kinds
    assert await replica.running([broken, *LATE]) == {"a/p", "bystander/p0", "/p0"}
    assert "nested too deeply" not in str(replica.stored["a/p"].problems)


def test_a_fault_in_reading_a_tenants_policy_does_not_end_the_watch(monkeypatch):
    monkeypatch.setattr("proxy.sources.cluster.policy_object.claim_of", lambda policy: 1 / 0)
    claim = summarize(stored("p", "a"), None, Replica(ONE, ONE).bodies, counts=True).claim
    assert claim.refuses and "*" in claim.kinds
