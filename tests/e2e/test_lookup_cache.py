"""The resolver on a real API server: what memory answers, and what only a live call may."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from proxy.egress.guard import EgressGuard
from proxy.egress.settings import EgressSettings
from proxy.kube.client import KubeClient
from proxy.lookups.api import freshness
from proxy.lookups.resolver import Lookups
from proxy.lookups.services.client import ServiceClient
from proxy.lookups.settings import LookupSettings
from proxy.model.lookup import ApiCall, GlobalRead, LookupFailure, NamespaceRead, ResourceOfKind, RolesRead
from proxy.model.request import Request
from proxy.model.taint import FROM_SECRET
from proxy.policy.lookups.api_path import parse_api_path
from proxy.policy.lookups.global_entry import compile_global_entry
from proxy.policy.options import CompileOptions
from tests.support.kube_objects import config_map, custom_resource_definition, grant, secret
from tests.support.relay import Relay
from tests.support.waiting import PATIENCE, soon


def admitting(resource="pods"):
    kind = {"group": "", "version": "v1", "kind": "Any"}
    return Request({"uid": "u", "operation": "CREATE", "kind": kind, "resource": {**kind, "resource": resource}})


def call(path, **fields):
    return ApiCall(parse_api_path(path), **fields)


def maps(namespace, rest="", **fields):
    return call(f"/api/v1/namespaces/{namespace}/configmaps{rest}", **fields)


def names(reply):
    return [item["metadata"]["name"] for item in reply.value["items"]]


class Reader:
    def __init__(self, lookups, client):
        self.lookups = lookups
        self.client = client

    async def read(self, lookup, *, live=False, request=None):
        return await self.lookups.load(lookup, request or admitting(), live)

    async def until(self, lookup, holds):
        async with asyncio.timeout(PATIENCE):
            while not holds(reply := await self.read(lookup)):
                await asyncio.sleep(0.01)
        return reply

    async def warm(self, lookup):
        return await self.until(lookup, lambda reply: reply.cached)

    def metric(self, name, **labels):
        return sum(s.value for s in self.lookups.samples() if s.name == name and labels.items() <= s.labels.items())


@pytest.fixture
async def open_reader(cluster):
    async with AsyncExitStack() as stack:

        async def open_one(kubeconfig=cluster.kubeconfig, sidecar_namespace="", **settings):
            client = await KubeClient.connect(kubeconfig)
            services = ServiceClient(EgressGuard(EgressSettings()))
            lookups = Lookups(LookupSettings(**settings), client, services, sidecar_namespace)
            for close in (client.close, services.close, lookups.close):
                stack.push_async_callback(close)
            stack.callback(asyncio.create_task(lookups.run()).cancel)
            return Reader(lookups, client)

        yield open_one


@pytest.fixture
async def reader(open_reader):
    return await open_reader()


async def test_repeated_reads_make_no_calls_and_follow_changes(cluster, namespace, reader):
    cluster.apply(config_map(namespace, "settings", {"mode": "a"}))
    lookup = maps(namespace, "/settings")
    assert not (await reader.read(lookup)).cached
    await reader.warm(lookup)
    calls = reader.client.calls
    assert reader.lookups.peek(lookup, admitting(), False).value["data"] == {"mode": "a"}
    cluster.apply(config_map(namespace, "settings", {"mode": "b"}))
    await reader.until(lookup, lambda reply: reply.value["data"] == {"mode": "b"})
    cluster.delete(config_map(namespace, "settings"))
    assert (await reader.until(lookup, lambda reply: reply.failure)).failure is LookupFailure.NOT_FOUND
    assert reader.client.calls == calls


async def test_memory_answers_as_the_api_server_does(cluster, namespace, reader):
    definition = cluster.apply(custom_resource_definition(namespace))
    group = definition["spec"]["group"]
    collections = [f"/api/v1/namespaces/{namespace}/configmaps", f"/apis/{group}/v1/namespaces/{namespace}/widgets"]

    def add(name, labels):
        item = config_map(namespace, name, labels=labels)
        cluster.apply(item)
        cluster.apply({**item, "apiVersion": f"{group}/v1", "kind": "Widget", "numbers": [[1], [True], [1.5]]})

    add("b", {"app": "web", "tier": "1"})
    for collection in collections:
        await reader.warm(call(collection))
    for name, labels in (("a-b", {"app": "db"}), ("a", {"app": "web"}), ("a.b", {}), ("c", {"tier": "2", "app": ""})):
        add(name, labels)
    selectors = ["app=web", "app!=web", "app in (db, web),!tier", "app notin (web)", "tier", "tier>1", "app=", "no=no"]
    for collection in collections:
        await reader.until(call(collection), lambda reply: len(names(reply)) == 5)
        rests = ["", "/a", "/b", "?fieldSelector=metadata.name!=a", *(f"?labelSelector={s}" for s in selectors)]
        for rest in rests:
            kept, live = (
                await reader.warm(call(collection + rest)),
                await reader.read(call(collection + rest), live=True),
            )
            if "items" in live.value:
                live.value["metadata"]["resourceVersion"] = kept.value["metadata"]["resourceVersion"]
            assert kept.value == live.value, rest
    assert reader.metric("lookup_watches") == 4
    assert (await reader.read(call(f"{collections[0]}?labelSelector=a b"))).failure is LookupFailure.BAD_REPLY
    cluster.delete(definition)


async def test_a_read_of_the_admitted_resource_is_live(cluster, namespace, reader):
    await reader.warm(maps(namespace))
    cluster.apply(config_map(namespace, "just-now"))  # The loop is blocked, so the watch cannot have seen it.
    assert reader.lookups.peek(maps(namespace), admitting("configmaps"), False) is None
    reply = await reader.read(maps(namespace), request=admitting("configmaps"))
    assert (names(reply), reply.cached) == (["just-now"], False)


async def test_secrets_errors_and_reviews_are_not_kept(cluster, namespace, reader):
    cluster.apply(secret(namespace, "s", "text"))
    review = b'{"spec": {"user": "alice", "resourceAttributes": {"verb": "get", "resource": "pods"}}}'
    lookups = [
        call(f"/api/v1/namespaces/{namespace}/secrets/s"),
        call(f"/api/v1/namespaces/{namespace}/secrets", max_age=60),
        call("/apis/no.such.example/v1/things"),
        call("/apis/authorization.k8s.io/v1/subjectaccessreviews", method="POST", body=review),
    ]
    for lookup in lookups * 3:
        assert not (await reader.read(lookup)).cached
    assert (reader.client.calls, reader.metric("lookup_watches"), reader.metric("lookup_cache_bytes")) == (12, 0, 0)


async def test_an_age_overrides_the_defaults(namespace, reader):
    review = b'{"spec": {"user": "alice", "resourceAttributes": {"verb": "get", "resource": "pods"}}}'
    kept = call("/apis/authorization.k8s.io/v1/subjectaccessreviews", method="POST", body=review, max_age=60)
    assert [(await reader.read(kept)).cached for _ in range(2)] == [False, True]
    assert not (await reader.read(kept._replace(body=review.replace(b"alice", b"bob")))).cached
    assert not (await reader.read(kept, live=True)).cached
    brief = kept._replace(max_age=0.01)
    await reader.read(brief)
    await asyncio.sleep(0.02)
    assert not (await reader.read(brief)).cached
    await reader.warm(maps(namespace))
    assert not (await reader.read(maps(namespace, max_age=0))).cached
    assert (await reader.read(maps(namespace, max_age=60), request=admitting("configmaps"))).cached


@pytest.mark.parametrize("rest", ["", "/new"])
async def test_reads_in_flight_are_shared_but_never_with_a_later_request(cluster, namespace, reader, rest):
    lookup, early = maps(namespace, rest), admitting()
    first = [asyncio.create_task(reader.read(lookup, live=True, request=early)) for _ in range(10)]
    while not reader.client.calls:
        await asyncio.sleep(0)
    cluster.apply(config_map(namespace, "new"))
    first[0].cancel()
    late = admitting()
    later = await asyncio.gather(*(reader.read(lookup, live=True, request=late) for _ in range(10)))
    assert all(reply.failure in (None, LookupFailure.NOT_FOUND) for reply in await asyncio.gather(*first[1:]))
    assert all("new" in str(reply.value) for reply in later)
    assert reader.client.calls == 2


@pytest.mark.parametrize("outage", ["closed", "silent"])
async def test_the_last_synced_data_serves_through_an_outage(
    cluster, namespace, open_reader, tmp_path, monkeypatch, outage
):
    cluster.apply(config_map(namespace, "before"))
    async with Relay(cluster, tmp_path) as relay:
        reader = await open_reader(relay.kubeconfig)
        await reader.warm(maps(namespace))
        relay.become(outage)
        await soon(lambda: reader.metric("lookup_watches", state="unsynced"))
        assert names(await reader.read(maps(namespace))) == ["before"]
        assert reader.metric("api_lookups", source="stale") == 1
        relay.become("closed")
        assert (
            await reader.read(maps(namespace), request=admitting("configmaps"))
        ).failure is LookupFailure.UNAVAILABLE
        assert (await reader.read(maps(namespace), live=True)).failure is LookupFailure.UNAVAILABLE
        cluster.apply(config_map(namespace, "during"))
        monkeypatch.setattr(freshness, "_PATIENCE", PATIENCE)  # However slow the live read is, it is waited for.
        relay.become("open")
        assert names(await reader.read(maps(namespace))) == ["before", "during"]


async def test_stale_data_has_an_end(cluster, namespace, open_reader, tmp_path):
    async with Relay(cluster, tmp_path) as relay:
        reader = await open_reader(relay.kubeconfig, max_stale=0.2)
        await reader.warm(maps(namespace))
        relay.become("closed")
        assert (await reader.until(maps(namespace), lambda reply: reply.failure)).failure is LookupFailure.UNAVAILABLE


async def test_an_idle_watch_ends(cluster, namespace, open_reader):
    cluster.apply(config_map(namespace, "one"))
    reader = await open_reader(watch_idle=0.3)
    await reader.warm(maps(namespace))
    assert reader.metric("lookup_cache_bytes") > 0
    await soon(lambda: reader.metric("lookup_watches") == 0)
    assert reader.metric("lookup_cache_bytes") == 0
    assert not (await reader.read(maps(namespace))).cached


async def test_the_cache_can_be_turned_off(namespace, open_reader):
    reader = await open_reader(no_watch_cache=True)
    for _ in range(3):
        assert not (await reader.read(maps(namespace))).cached
    assert reader.client.calls == 3


async def test_watches_widen_with_use(cluster, namespace, reader):
    cluster.apply(config_map(namespace, "last"))
    for number in range(9):
        await reader.warm(maps(namespace, f"/name-{number}"))
    assert reader.metric("lookup_watches") == 1
    for number in range(8):
        await reader.warm(maps(f"{namespace}-{number}"))
    assert reader.metric("lookup_watches") == 1
    calls = reader.client.calls
    assert names(await reader.read(maps(namespace))) == ["last"]
    assert names(await reader.read(maps(namespace[:-1]))) == []
    assert (await reader.read(maps("default", "/last"))).failure is LookupFailure.NOT_FOUND
    assert reader.client.calls == calls


async def test_a_tenant_is_never_answered_from_anothers_watch(namespace, reader):
    await reader.warm(maps(namespace))
    assert not (await reader.read(maps(namespace, tenant=namespace))).cached


async def test_one_tenant_cannot_use_up_the_cache(cluster, namespace, open_reader):
    reader = await open_reader(max_tenant_cache_size=50_000, max_tenant_watches=2)
    other = cluster.new_namespace()
    quiet = maps(other, tenant=other)
    await reader.warm(quiet)
    for number in range(6):
        await reader.read(maps(namespace, f"?fieldSelector=metadata.name!=n{number}", tenant=namespace))
    await soon(lambda: reader.metric("lookup_watches", state="synced") >= 3)
    assert reader.metric("lookup_watches") == 3
    cluster.apply(config_map(namespace, "large", {"text": "x" * 60_000}))
    await soon(lambda: reader.metric("lookup_watches") == 1)
    assert (await reader.read(maps(namespace, tenant=namespace))).failure is LookupFailure.PAST_CACHE_SIZE
    assert (await reader.read(quiet)).cached
    assert names(await reader.warm(maps(namespace))) == ["large"]


async def test_a_role_for_one_object_is_enough_to_watch_it(cluster, namespace, open_reader):
    cluster.apply(config_map(namespace, "mine"))
    rule = {
        "apiGroups": [""],
        "resources": ["configmaps"],
        "resourceNames": ["mine"],
        "verbs": ["get", "list", "watch"],
    }
    reader = await open_reader(grant(cluster, namespace, "narrow", rule))
    assert (await reader.warm(maps(namespace, "/mine"))).value["kind"] == "ConfigMap"
    assert (await reader.read(maps(namespace, "/other"))).failure is LookupFailure.FORBIDDEN


@pytest.mark.parametrize("verbs", [["get"], ["get", "list"]])
async def test_without_the_right_to_watch_it_reads_live(cluster, namespace, open_reader, verbs):
    cluster.apply(config_map(namespace, "mine"))
    rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": verbs}
    reader = await open_reader(grant(cluster, namespace, "narrow", rule))
    await reader.until(maps(namespace, "/mine"), lambda reply: not reply.failure)
    await soon(lambda: reader.metric("lookup_watches") == 0)
    calls = reader.client.calls
    for name in ("mine", "other", "mine"):
        assert not (await reader.read(maps(namespace, f"/{name}"))).cached
    await asyncio.sleep(0)
    assert (reader.client.calls, reader.metric("lookup_watches")) == (calls + 3, 0)


async def test_a_sidecar_stays_in_its_namespace(namespace, open_reader):
    reader = await open_reader(sidecar_namespace=namespace)
    assert (await reader.read(NamespaceRead(namespace))).value["metadata"]["name"] == namespace
    for outside in (NamespaceRead("default"), RolesRead("alice", ())):
        assert (await reader.read(outside)).failure is LookupFailure.FORBIDDEN
    assert (reader.client.calls, reader.metric("lookup_watches")) == (1, 0)


async def test_a_namespace_is_found_the_moment_it_exists(cluster, namespace, reader):
    await reader.warm(call("/api/v1/namespaces"))
    assert (await reader.read(NamespaceRead(namespace))).cached
    new = f"{namespace}-new"
    await reader.warm(call(f"/api/v1/namespaces/{new}"))
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": new, "labels": {"team": "a"}}})
    assert (await reader.read(NamespaceRead(new))).value["metadata"]["labels"]["team"] == "a"
    for bad in ("", "..", "default/secrets"):
        assert (await reader.read(NamespaceRead(bad))).failure is LookupFailure.NOT_FOUND


async def test_roles_come_from_bindings(cluster, namespace, reader):
    account = RolesRead(f"system:serviceaccount:{namespace}:worker", ("system:masters",))
    assert (await reader.warm(account)).value == {"roles": [], "clusterRoles": ["cluster-admin"]}
    grant(cluster, namespace, "worker")
    await reader.until(account, lambda reply: reply.value["roles"] == [f"{namespace}:worker"])
    assert (await reader.read(RolesRead("system:masters", ()))).value == {"roles": [], "clusterRoles": []}


async def test_a_cluster_role_is_held_only_where_it_is_bound(cluster, namespace, reader):
    rbac = "rbac.authorization.k8s.io"
    binding = {"apiVersion": f"{rbac}/v1", "kind": "RoleBinding", "metadata": {"name": "own", "namespace": namespace}}
    role = {"apiGroup": rbac, "kind": "ClusterRole", "name": "admin"}
    cluster.apply({**binding, "roleRef": role, "subjects": [{"kind": "User", "name": "tenant"}]})
    await reader.until(RolesRead("tenant", (), namespace), lambda reply: reply.value["clusterRoles"] == ["admin"])
    for elsewhere in ("default", ""):
        assert (await reader.read(RolesRead("tenant", (), elsewhere))).value["clusterRoles"] == []


async def test_a_kind_is_resolved_by_discovery(reader):
    found = await reader.read(ResourceOfKind("networking.k8s.io/v1", "Ingress"))
    assert found.value == {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "resource": "ingresses",
        "namespaced": True,
    }
    assert (await reader.read(ResourceOfKind("v1", "Nothing"))).failure is LookupFailure.NOT_FOUND


def global_entry(name, **spec):
    entry = compile_global_entry({"metadata": {"name": name}, "spec": spec}, CompileOptions())
    assert not entry.problems
    return entry


async def test_global_entries_in_both_forms(cluster, namespace, reader):
    cluster.apply(config_map(namespace, "one"))
    cluster.apply(secret(namespace, "s", "text"))
    resource = {"version": "v1", "resource": "configmaps", "namespace": namespace}
    reader.lookups.set_global_entries(
        [
            global_entry("maps", kubernetesResource=resource),
            global_entry("secrets", kubernetesResource={**resource, "resource": "secrets"}),
            global_entry("secret", apiCall={"urlPath": f"/api/v1/namespaces/{namespace}/secrets/s"}),
            global_entry("version", apiCall={"urlPath": "/version", "refreshInterval": "1m"}),
        ]
    )
    assert [item["kind"] for item in (await reader.warm(GlobalRead("maps"))).value] == ["ConfigMap"]
    cluster.apply(config_map(namespace, "two"))
    await reader.until(GlobalRead("maps"), lambda reply: len(reply.value) == 2)
    assert (await reader.warm(GlobalRead("version"))).value["major"] == "1"
    for name in ("secrets", "secret") * 2:
        reply = await reader.read(GlobalRead(name))
        assert (reply.taint, reply.cached) == (FROM_SECRET, False)
    for missing in (GlobalRead("other"), GlobalRead("maps", "other")):
        assert (await reader.read(missing)).failure is LookupFailure.NOT_FOUND
    reader.lookups.set_global_entries([])
    assert (await reader.read(GlobalRead("maps"))).failure is LookupFailure.NOT_FOUND
