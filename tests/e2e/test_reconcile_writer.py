"""The writer's own checks, which hold whatever a rule returns."""

import json
import zlib
from base64 import b64encode
from time import time
from unittest.mock import patch

import pytest

from proxy.documents.files import InputError
from proxy.kube.client import KubeClient
from proxy.kube.discovery_poller import DiscoveryPoller
from proxy.kube.errors import ApiError
from proxy.kube.installation import Installation
from proxy.reconcile.delete_budget import DeleteBudget, DeletesPaused
from proxy.reconcile.expiry import expiry_of
from proxy.reconcile.ledger import TENANT_SHARE, Firing, RuleRecord, WriteLedger
from proxy.reconcile.objects import OWNER_ANNOTATION, Locator
from proxy.reconcile.ownership import Proof, proof_of, sign_proof
from proxy.reconcile.served import ServedKinds
from proxy.reconcile.settings import ReconcileSettings
from proxy.reconcile.troubles import Hindrance
from proxy.reconcile.writer import Author, Writer
from tests.support.installed import crd
from tests.support.reconciling import config_map

OPERATOR = Author("ClusterPolicy/p", "")


@pytest.fixture
async def client(cluster):
    client = await KubeClient.connect(cluster.kubeconfig)
    yield client
    await client.close()


@pytest.fixture
async def ledger(client, namespace):
    ledger = WriteLedger(client, Installation("ours", namespace))
    await ledger.load()
    return ledger


@pytest.fixture
async def writer(client, ledger):
    poller = DiscoveryPoller(client, lambda: None)
    await poller.refresh()
    settings = ReconcileSettings(tenant_writes=("ConfigMap", "Namespace"))
    return Writer(client, ServedKinds(poller), settings, "kube-public", DeleteBudget(ledger, 1, 600))


async def test_a_tenant_writes_only_listed_kinds_in_its_own_namespace(writer, cluster, namespace):
    tenant = Author("Policy/p", namespace)
    cluster_scoped = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": f"{namespace}-x"}}
    for refused in (config_map("default", namespace), config_map(namespace, "x", kind="Secret"), cluster_scoped):
        with pytest.raises(Hindrance, match="namespaced polic"):
            await writer.create(tenant, refused)
        assert cluster.get(cluster.path_of(refused)) is None
    with pytest.raises(Hindrance, match="clones only"):
        writer.check_source(tenant, Locator("", "ConfigMap", "default", "x"))
    assert await writer.create(tenant, config_map(namespace, "x"))


async def test_no_policy_writes_in_our_namespace_or_past_a_name(writer, namespace):
    for refused in (config_map("kube-public", namespace), config_map(namespace, "../secrets/x"), config_map("..", "x")):
        with pytest.raises(Hindrance, match=r"our own namespace|valid name"):
            await writer.create(OPERATOR, refused)


async def test_a_delete_spares_a_namesake_and_pauses_at_the_budget(writer, cluster, namespace):
    gone = cluster.apply(config_map(namespace, "x"))
    cluster.delete(gone)
    namesake, other = (cluster.apply(config_map(namespace, name)) for name in "xy")
    with pytest.raises(ApiError):
        await writer.delete(OPERATOR, gone)
    assert cluster.get(cluster.path_of(namesake))
    await writer.delete(OPERATOR, namesake)
    with pytest.raises(DeletesPaused):
        await writer.delete(OPERATOR, other)
    await writer.delete(Author("ClusterPolicy/another", ""), other)


async def test_time_does_not_end_a_pause_while_deletes_wait(ledger):
    now = time()
    with patch("proxy.reconcile.delete_budget.time", lambda: now):
        budget = DeleteBudget(ledger, 1, 600)
        budget.spend("p")
        now += 601
        budget.spend("p")
        for outage in (0, 0, 0, 0, 0, 0, 3600):
            with pytest.raises(DeletesPaused) as pause:
                budget.spend("p")
            now += pause.value.again + outage
        budget = DeleteBudget(ledger, 1, 600)
        with pytest.raises(DeletesPaused):
            budget.spend("p")
        budget.spend("p", 2)
        with pytest.raises(DeletesPaused):
            budget.spend("p", 2)
        now += 601  # The policy has been corrected, and asks no more.
        budget.spend("p")


async def test_what_goes_with_its_namespace_costs_no_budget(writer, cluster, namespace):
    doomed = [cluster.apply(config_map(namespace, name)) for name in "xyz"]
    assert cluster.request("DELETE", f"/api/v1/namespaces/{namespace}").ok
    for each in doomed:
        await writer.delete(OPERATOR, each)
        assert not cluster.get(cluster.path_of(each))


async def test_a_kind_that_is_not_served_has_not_been_deleted(writer, namespace):
    assert await writer.has_gone(Locator("", "ConfigMap", namespace, "x"))
    assert not await writer.has_gone(Locator("absent.example", "Widget", namespace, "x"))


async def test_a_refusal_quotes_nothing_of_the_object(writer, namespace):
    with pytest.raises(Hindrance) as refusal:
        await writer.create(OPERATOR, config_map(namespace, "x", {"marker!": "eA=="}, kind="Secret"))
    assert "marker" not in str(refusal.value) and "422 at data" in str(refusal.value)


async def test_a_proof_holds_for_one_object_alone(ledger, cluster, namespace):
    stored = cluster.apply(config_map(namespace, "x"))
    proof = Proof(Firing("rule", Locator("", "Namespace", "", namespace), "uid"), "epoch", ())

    def bearing(text, **metadata):
        return proof_of(
            ledger, stored | {"metadata": stored["metadata"] | metadata | {"annotations": {OWNER_ANNOTATION: text}}}
        )

    before, after = (sign_proof(ledger, proof, Locator.of(stored), uid) for uid in ("", stored["metadata"]["uid"]))
    assert bearing(before) == bearing(after) == proof
    assert not bearing(before, name="y")
    assert not bearing(before, creationTimestamp="2020-01-01T00:00:00Z")
    assert not bearing(after, uid="another")
    assert not any(map(bearing, (before.replace("rule", "mine"), "", "[]", "[1]", '["é"]', "{}")))


async def test_a_damaged_ledger_is_refused_and_not_replaced(ledger, client, cluster, namespace):
    await ledger.save()
    cluster.request("PATCH", f"/api/v1/namespaces/{namespace}/secrets/ours-ledger", {"data": {"ledger": "eA=="}})
    with pytest.raises(InputError, match="ours-ledger is damaged"):
        await WriteLedger(client, Installation("ours", namespace)).load()


@pytest.mark.parametrize(
    "change", [{"rules": "a"}, {"marks": ["a"]}, {"marks": [{"firing": ["rule", *"abcdef"], "owned": [], "a": 1}]}]
)
async def test_a_ledger_of_the_wrong_shape_is_called_damaged(client, cluster, namespace, change):
    rules = {"rule": dict.fromkeys(("group", "kind", "namespace", "policy", "name"), "")}
    content = json.dumps({"format": 1, "key": "00", "deletes": {}, "rules": rules, "marks": []} | change)
    data = {"ledger": b64encode(zlib.compress(content.encode())).decode()}
    for name in ("ours-ledger", "ours-ledger-0"):
        cluster.apply(config_map(namespace, name, data, kind="Secret"))
    with pytest.raises(InputError, match="is damaged"):
        await WriteLedger(client, Installation("ours", namespace)).load()


async def test_one_namespace_cannot_fill_the_ledger(ledger):
    ledger.rules["rule"] = RuleRecord("kyverno.io", "Policy", "greedy", "p", "r")
    firings = [Firing("rule", Locator("", "Pod", "greedy", "p"), str(uid)) for uid in range(TENANT_SHARE)]
    for firing in firings:
        ledger.mark(firing)
        ledger.keep(firing)
    assert not ledger.has_room_for("greedy") and ledger.has_room_for("other")
    ledger.forget(firings[0])
    assert ledger.has_room_for("greedy")


def test_the_forms_of_a_ttl():
    created = int(time())
    assert [expiry_of(text, created) - created for text in ("5m", "1d", "1w2d3h", "1.5d")] == [
        300,
        86400,
        788400,
        129600,
    ]
    assert [expiry_of(text, created) for text in ("1970-01-02", "1970-01-01T000105Z")] == [86400, 65]
    assert [expiry_of(text, created) for text in ("", "10ay", "5", "1970-1-2", "d")] == [None] * 5


@pytest.fixture
def definition(cluster, namespace):
    stored = cluster.apply(crd(f"{namespace}.example", "Widget", "widgets"))
    yield stored
    cluster.delete(stored)


async def test_an_object_that_goes_with_its_crd_does_not_count_as_deleted(
    definition, client, ledger, cluster, namespace
):
    poller, group = DiscoveryPoller(client, lambda: None), definition["spec"]["group"]
    served, absent = ServedKinds(poller), Locator(group, "Widget", namespace, "absent")
    while not served.at(absent):
        await poller.refresh()
    writer = Writer(client, served, ReconcileSettings(), "kube-public", DeleteBudget(ledger, 1, 600))
    assert await writer.has_gone(absent)
    assert not await writer.has_gone(absent, known_since=0)  # The CRD is newer, so it has been put back.
    metadata = {"name": "held", "namespace": namespace, "finalizers": ["tests.example/hold"]}
    held = cluster.apply({"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": metadata})
    path = cluster.path_of(held)
    cluster.delete(definition)
    try:
        assert not await writer.has_gone(absent)
    finally:
        cluster.request("PATCH", path, {"metadata": {"finalizers": None}})
