"""A namespace's policies decide which of its own requests reach a webhook, and nobody else's."""

import tracemalloc
from itertools import product

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.control.settings import ClusterSettings
from proxy.control.webhooks.coverage import beyond, widened
from proxy.control.webhooks.coverer import MOST_EXACT_GROUPS, Coverer
from proxy.control.webhooks.layout import read_coverage
from proxy.control.webhooks.render import Webhooks
from proxy.engine.policy_set import PolicySet
from proxy.kube.discovery import Resource
from proxy.model.request import Request
from proxy.model.rule import ADMISSION_PHASES, Phase
from proxy.model.webhook_path import FailurePolicy, Path, Write
from proxy.review.routing import steps_of_call
from tests.support.reviews import policy, review
from tests.support.webhook_calls import Attempt, calls_for
from tests.unit.control.test_coverage import (
    INSTALLATION,
    LABELS,
    LIVE,
    RESOURCES,
    SELECTORS,
    STORED,
    compiled,
    coverage,
    denying,
    outside,
    rules_of,
    sparing,
)

STAMP = {"patchStrategicMerge": {"metadata": {"labels": {"stamped": "yes"}}}}
APPEND = {"patchesJson6902": '[{"op": "add", "path": "/spec/list/-", "value": 1}]'}
BODIES = [{"validate": {"deny": {}}}, {"validate": {"pattern": {"spec": {"replicas": "<5"}}}}]
BODIES += [{"mutate": STAMP}, {"mutate": APPEND}]
KINDS = ["*", "*/*", "Pod", "Pod/status", "Deployment", "Gadget", "v1/Gadget", "v2/Gadget", "v3/Gadget", "Namespace"]
WRITES = [("", "v1", name) for name in ("pods", "pods/status", "pods/resize", "events")]
WRITES += [("apps", "v1", "deployments"), ("apps", "v1", "deployments/scale")]
WRITES += [("shop.example", version, "gadgets") for version in ("v1", "v2", "v3")]

NAMES = st.lists(st.sampled_from(list(LABELS)), min_size=1, max_size=2)
PLACES = st.fixed_dictionaries({}, optional={"namespaces": NAMES, "namespaceSelector": SELECTORS})
OPERATIONS = st.sampled_from([[], ["CREATE"], ["UPDATE"]])


def policies_of(home, kinds=KINDS, bodies=BODIES):
    def build(index, kinds, operations, place, excluded, body, failure, timeout):
        rule = {"match": {"resources": {"kinds": kinds, "operations": operations, **place}}, **body}
        rule["exclude"] = {"any": [{"resources": excluded}]} if excluded else None
        spec = {"failurePolicy": failure, "webhookTimeoutSeconds": timeout}
        return policy(f"p{index}", namespace=home, spec=spec, **rule)

    parts = st.tuples(
        st.lists(st.sampled_from(kinds), min_size=1, max_size=2),
        OPERATIONS,
        PLACES,
        PLACES,
        st.sampled_from(bodies),
        st.sampled_from(["Fail", "Fail", "Ignore"]),
        st.sampled_from([5, 25]),
    )
    return st.lists(parts, max_size=3).map(lambda drawn: [build(index, *each) for index, each in enumerate(drawn)])


def rendered(wanted, rules=()):
    webhooks = Webhooks(INSTALLATION, ClusterSettings(), False, 5.0)
    return [hook for phase in ADMISSION_PHASES for hook in webhooks.render(phase, wanted, b"c" * 1200, rules)]


def configured(*documents, resources=RESOURCES):
    return rendered(coverage(*documents, resources=resources), rules_of(*documents))


def traffic(hooks, namespace):
    """Every call that is made for the requests of one namespace, and for Namespaces themselves."""
    attempts = [
        Attempt(*write, operation, namespace, LABELS[namespace], changes_metadata)
        for write, operation in product([*WRITES, ("", "v1", "namespaces")], ("CREATE", "UPDATE", "DELETE"))
        for changes_metadata in (True, False)
    ]
    return [calls_for(hooks, each) for each in attempts]


def test_a_tenants_policy_for_pods_leaves_another_namespace_excluded():
    spared = sparing("p", {"resources": {"namespaceSelector": {"matchLabels": {"stage": "test"}}}})
    hooks = configured(spared, denying(["Pod"], "tenant", "a"))
    assert not calls_for(hooks, Attempt("", "v1", "pods", "CREATE", "b", LABELS["b"]))
    for labels in LABELS.values():
        assert len(calls_for(hooks, Attempt("", "v1", "pods", "CREATE", "a", labels))) == 1


@settings(max_examples=100)
@given(policies_of(""), policies_of("a"), policies_of("b"))
def test_no_policy_of_a_tenant_changes_the_calls_for_another_namespace(of_cluster, of_a, of_b):
    without, with_a = configured(*of_cluster, *of_b), configured(*of_cluster, *of_b, *of_a)
    assert traffic(with_a, "b") == traffic(without, "b")
    assert traffic(with_a, "c") == traffic(without, "c") == traffic(configured(*of_cluster), "c")


@given(policies_of(""), policies_of("a"), policies_of("b"))
def test_what_is_written_reads_back_as_neither_more_nor_less(of_cluster, of_a, of_b):
    earlier, wanted = coverage(*of_cluster, *of_b), coverage(*of_cluster, *of_a)
    stored = read_coverage(rendered(wanted))
    assert not beyond(wanted, stored) and not beyond(stored, wanted)
    both = read_coverage(rendered(widened(wanted, read_coverage(rendered(earlier)))))
    assert not beyond(wanted, both) and not beyond(earlier, both)


GADGETS = [kind for kind in KINDS if "Gadget" in kind]
APPENDING = [policies_of(home, GADGETS, [{"mutate": APPEND}]) for home in ("", "a")]


@given(*APPENDING, st.sampled_from(["v1", "v2", "v3"]), st.sampled_from(list(LABELS)))
def test_each_mutation_runs_in_exactly_one_call(of_cluster, of_a, asked, labelled_like):
    labels, documents = LABELS[labelled_like], [*of_cluster, *of_a]
    hooks, policies = configured(*documents), PolicySet(compiled(*documents))
    stored, ran, due = read_coverage(hooks), [], set()

    def plan(version, lane=None):
        sent = {"apiVersion": f"shop.example/{version}", "kind": "Gadget", "metadata": {"namespace": "a"}}
        request = Request(review(sent)["request"])
        return policies.plan(Phase.MUTATE, request, lane), request.shape

    for call in calls_for(hooks, Attempt("shop.example", asked, "gadgets", "CREATE", "a", labels)):
        lane = FailurePolicy(call.path.rpartition("/")[2])
        steps, shape = plan(call.version, lane)
        if call.version != asked:
            path, write = Path(Phase.MUTATE, lane is FailurePolicy.FAIL), Write("shop.example", "gadgets", "CREATE")
            steps = steps_of_call(steps, shape, asked, stored.versions(path, write, "a", asked))
        ran += [step.rule for step in steps]
    for version in ("v1", "v2", "v3"):
        due |= {step.rule for step in plan(version)[0]}
    # A cluster-scoped rule that selects namespaces by label may be held back by the webhook's selector.
    certain = {rule for rule in due if rule.policy.namespace or b"Selector" not in orjson.dumps(rule.policy.document)}
    assert len(ran) == len(set(ran)) and certain <= set(ran)


CUSTOM = [
    Resource(f"group{n}.operators.example.com", "v1", f"machine{n}s", f"Machine{n}", True, STORED, ("status",))
    for n in range(300)
]
ETCD_LIMIT = 1536 << 10


def tenant(number):
    return f"tenant-{number}".ljust(40, "x")


def test_a_thousand_policies_for_every_kind_share_their_coverage():
    rules = rules_of(*(denying(["*"], namespace=tenant(n)) for n in range(1000)))
    tracemalloc.start()
    try:
        hooks = rendered(Coverer(RESOURCES + CUSTOM, frozenset()).of_rules(rules))
        read_coverage(hooks)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5 << 20 and len(hooks) == 3


@pytest.mark.parametrize("of_cluster", [[], [sparing("p", outside("b"), kinds=["*"], namespaceSelector=LIVE)]])
def test_tenants_that_all_differ_fit_in_etcd_and_spare_the_others(of_cluster):
    def kinds(n):
        return [f"Machine{n}", f"Machine{n % 3}*", f"Machine*{n % 7}/*"] if n % 5 else [f"Machine{n}"]

    documents = [
        policy(lane, kinds=kinds(n), namespace=tenant(n), spec={"failurePolicy": lane}, validate={"deny": {}})
        for n in range(300)
        for lane in ("Fail", "Ignore")
    ]
    hooks = configured(*of_cluster, *documents, resources=RESOURCES + CUSTOM)
    assert len(orjson.dumps(hooks)) < ETCD_LIMIT
    assert traffic(hooks, "c") == traffic(configured(*of_cluster, resources=RESOURCES + CUSTOM), "c")
    for n in range(0, 300, 13):
        made = Attempt(CUSTOM[n].group, "v1", CUSTOM[n].plural, "CREATE", tenant(n), LABELS["ab"[n % 2]])
        assert [call.path for call in calls_for(hooks, made)] == ["/validate/fail", "/validate/ignore"]


def test_the_webhooks_that_tend_notes_list_each_resource_once():
    kinds = [[f"Machine{n % 2}*", f"Machine{n}"] for n in range(8)]
    documents = [policy(kinds=each, namespace=tenant(n), mutate=APPEND) for n, each in enumerate(kinds)]
    documents.append(policy(match={"resources": {"kinds": ["*"], "operations": ["CREATE"]}}, mutate=APPEND))
    begin = next(hook for hook in configured(*documents, resources=CUSTOM) if hook["name"].startswith("mutate.begin"))
    assert sorted(name for rule in begin["rules"] for name in rule["resources"]) == sorted(r.plural for r in CUSTOM)


def test_past_the_bound_a_policy_for_every_kind_still_widens_no_small_tenant():
    small = [denying([f"Machine{n}"], namespace=tenant(n)) for n in range(3 * MOST_EXACT_GROUPS)]
    hooks = configured(*small, denying(["*"], namespace="a"), resources=RESOURCES + CUSTOM)
    assert len(hooks) < 2 * MOST_EXACT_GROUPS
    for n in range(len(small)):
        assert not calls_for(hooks, Attempt("", "v1", "pods", "CREATE", tenant(n)))


def test_edits_that_put_narrowing_off_do_not_grow_the_configuration():
    stored = coverage()
    for n in range(30):
        wanted = coverage(denying([f"Machine{n}"], namespace=tenant(n)), resources=CUSTOM)
        hooks = rendered(widened(wanted, stored))
        stored = read_coverage(hooks)
    assert len(hooks) < 10
    assert calls_for(hooks, Attempt(CUSTOM[0].group, "v1", CUSTOM[0].plural, "CREATE", tenant(0)))
