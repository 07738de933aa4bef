"""Lookups within the memory budget, against a server that pages its lists as the API server does."""

import asyncio
import random
import threading
from contextlib import asynccontextmanager
from urllib.parse import parse_qs, urlsplit

import orjson
import pytest

from proxy.lookups.api import backoff, live
from proxy.lookups.api.memory import ApiMemory
from proxy.lookups.api.watch import Extent, Watch
from proxy.lookups.settings import LookupSettings
from proxy.model.lookup import ApiCall, GlobalRead, LookupFailure, ServiceCall
from proxy.model.memory_budget import Holding, MemoryBudget, Tenure
from proxy.model.request import Request
from proxy.policy.lookups.api_path import parse_api_path
from tests.support.engine import load
from tests.support.kube_objects import stored_pod
from tests.support.lookup_rig import deny_when, kubeconfig_of, recording_server, rig_for
from tests.support.reviews import pod, policy, review
from tests.support.waiting import skip_ahead, soon

MIB = 1 << 20
INGRESSES = "/apis/networking.k8s.io/v1/ingresses"


def ingress(number, note=""):
    metadata = {"name": f"i{number}", "namespace": "tenant", "annotations": {"note": f"{number}{note}"}}
    return {"metadata": metadata, "spec": {"rules": [{"host": f"host-{number}"}]}}


class Listing:
    """Serves the items at every path. `before_page(start)` may hold a page back."""

    def __init__(self, items):
        self.store(items)
        self.lists = 0
        self.before_page = lambda start: None
        self.closed = threading.Event()

    def store(self, items):
        self.texts = [
            orjson.dumps(item | {"metadata": item["metadata"] | {"uid": f"u{number}", "resourceVersion": "1"}})
            for number, item in enumerate(items)
        ]

    def __call__(self, target):
        query = {key: values[0] for key, values in parse_qs(urlsplit(target).query).items()}
        if "watch" in query:
            return 200, b"", {"Content-Length": "1"}  # The byte never comes, so the watch stays open.
        if "limit" not in query:
            return 200, self.texts[0]
        start = int(query.get("continue", 0))
        end = start + int(query["limit"])
        self.lists += not start
        self.before_page(start)
        metadata = orjson.dumps({"resourceVersion": "1"} | ({"continue": str(end)} if end < len(self.texts) else {}))
        return 200, b'{"kind":"ThingList","metadata":%s,"items":[%s]}' % (metadata, b",".join(self.texts[start:end]))


@pytest.fixture
def serving(tmp_path):
    @asynccontextmanager
    async def serve(items, **settings):
        listing = Listing(items)
        with recording_server(listing) as server:
            async with rig_for(kubeconfig_of(server, tmp_path), allow_egress=(server.url,), **settings) as rig:
                rig.listing, rig.url = listing, server.url
                try:
                    yield rig
                finally:
                    listing.closed.set()

    return serve


def unique_host(timeout="25s", key="{{ request.object.spec.value }}", hosts="{{ hosts }}"):
    call = {"urlPath": INGRESSES, "jmesPath": "items[].spec.rules[].host", "default": []}
    return policy(
        context=[{"name": "hosts", "apiCall": call}],
        validate=deny_when(key, "AnyIn", hosts, "the host is taken"),
        spec={"failurePolicy": "Ignore"},
        annotations={"admission-proxy/timeout": timeout, "admission-proxy/cache": "hosts=0s"},
    )


def read(rig, lookup, namespace="default", live=True):
    return rig.lookups.load(lookup, Request(review(pod(namespace=namespace))["request"]), live)


def call(path, **fields):
    return ApiCall(parse_api_path(path), **fields)


def metric(rig, name):
    return sum(sample.value for sample in rig.lookups.samples() if sample.name == name)


async def test_braces_in_an_annotation_weigh_as_text(serving):
    async with serving([ingress(number, "{" * 250_000) for number in range(20)]) as rig:
        rig.use(unique_host())
        assert "the host is taken" in (await rig.decide(pod(value="host-3"))).message
        free = await rig.decide(pod(value="free"))
        assert free.allowed and not free.warnings


@pytest.mark.parametrize("hosts", ["{{ hosts }}", "{{ hosts || `[]` }}"])
async def test_a_list_that_a_tenant_made_too_large_admits_nothing_under_ignore(serving, hosts):
    async with serving([ingress(number, "x" * 250_000) for number in range(20)], max_cache_size=2 * MIB) as rig:
        rig.use(unique_host(hosts=hosts))
        assert "max-cache-size" in (await rig.decide(pod(value="host-3"))).message


@pytest.mark.parametrize(("size", "allowed"), [(100_000, False), (10_000, True)])
async def test_ignore_covers_a_late_list_only_if_its_objects_are_of_a_usual_size(serving, monkeypatch, size, allowed):
    add_page = live.Collection.add_page

    async def and_then_the_time_is_up(*arguments):
        async for kept in add_page(*arguments):
            yield kept
        skip_ahead(monkeypatch, 9)

    monkeypatch.setattr(live.Collection, "add_page", and_then_the_time_is_up)
    monkeypatch.setattr(live, "_OVERSIZED_LIST", 200_000)
    async with serving([ingress(number, "x" * size) for number in range(110)]) as rig:
        rig.listing.before_page = lambda start: start and rig.listing.closed.wait(30)
        rig.use(unique_host("9s"))  # Less than the client allows a page.
        decision = await rig.decide(pod(value="host-3"))
        assert decision.allowed is allowed
        assert allowed or "list too large to read in time" in decision.message


async def test_a_list_that_cannot_fit_is_fetched_again_only_after_a_pause(serving, monkeypatch):
    async with serving([ingress(number, "x" * 10_000) for number in range(300)], max_cache_size=2 * MIB) as rig:
        for namespace in "abc":
            assert (await read(rig, call(INGRESSES), namespace, live=False)).failure is LookupFailure.PAST_CACHE_SIZE
        assert (rig.listing.lists, metric(rig, "lookup_cache_bytes")) == (1, 0)
        rig.listing.store([ingress(1)])
        later = backoff.monotonic() + 16
        monkeypatch.setattr(backoff, "monotonic", lambda: later)
        assert (await read(rig, call(INGRESSES))).failure is None


async def test_a_long_list_outlasts_its_rule_to_find_that_it_cannot_fit(serving, monkeypatch):
    monkeypatch.setattr(live, "_MANY_PAGES", 1)
    add_page, page_is_read, go_on = live.Collection.add_page, asyncio.Event(), threading.Event()

    # The next page is asked for ahead, so the server cannot tell when the first has been read.
    async def and_say_so(*arguments):
        async for kept in add_page(*arguments):
            yield kept
        page_is_read.set()

    monkeypatch.setattr(live.Collection, "add_page", and_say_so)
    async with serving([ingress(number, "x" * 10_000) for number in range(300)], max_cache_size=2 * MIB) as rig:
        rig.listing.before_page = lambda start: start and go_on.wait(30)
        first = asyncio.create_task(read(rig, call(INGRESSES)))
        await soon(page_is_read.is_set)
        first.cancel()
        go_on.set()
        await soon(lambda: metric(rig, "lookup_cache_bytes") == 0)
        assert (await read(rig, call(INGRESSES))).failure is LookupFailure.PAST_CACHE_SIZE
        assert rig.listing.lists == 1


@pytest.mark.parametrize("kind", ["tenant", "cluster", "service"])
async def test_namespaces_that_hold_all_they_can_leave_room_for_another(serving, kind):
    budget = MemoryBudget(8 * MIB)
    settings = {"max_cache_size": 4 * MIB, "max_tenant_cache_size": MIB // 4, "budget": budget}
    async with serving([ingress(0, "x" * 50_000)], **settings) as rig:

        def lookup(namespace):
            if kind == "service":
                return ServiceCall(rig.url, True)
            return call(f"/api/v1/namespaces/{namespace}/configmaps/a", tenant=namespace * (kind == "tenant"))

        held = []
        for namespace in "abcdefgh":
            while not (reply := await read(rig, lookup(namespace), namespace)).failure:
                held.append(reply)
        assert budget.common <= sum(len(orjson.dumps(each.value)) + 4096 for each in held) < budget.total
        assert (await read(rig, lookup("quiet"), "quiet")).failure is None
        held.clear()
        await soon(lambda: budget.used == 0)


async def test_a_shared_call_does_not_fail_on_the_share_of_the_namespace_that_began_it(serving):
    budget = MemoryBudget(8 * MIB)
    greedy = Holding(budget.account("other", Tenure.LIVE), "greedy")
    assert greedy.grow(budget.common)
    async with serving([ingress(0)], budget=budget) as rig:
        for lookup in (call(INGRESSES), ServiceCall(rig.url, True)):
            replies = await asyncio.gather(read(rig, lookup, "greedy"), read(rig, lookup, "quiet"))
            assert [reply.failure for reply in replies] == [LookupFailure.PAST_CACHE_SIZE, None]


async def test_a_watch_and_live_lists_hold_one_copy_that_counts_until_the_last_lets_go(serving):
    """Also the 20,000-Pod list in small: a twentieth of the Pods, with a twentieth of the memory."""
    budget, pods = MemoryBudget((512 * MIB) // 20), call("/api/v1/pods", max_age=600)
    items = [stored_pod("default", number) for number in range(1000)]
    async with serving(items, budget=budget, max_cache_size=(256 * MIB) // 20) as rig:
        held = [await read(rig, pods, live=False)]
        once = budget.used
        await soon(lambda: any(s.labels.get("state") == "synced" and s.value for s in rig.lookups.samples()))
        held += [await read(rig, pods, live=live) for live in (False, True, True, True)]
        assert [len(reply.value["items"]) for reply in held] == [1000] * 5
        assert held[1].cached and budget.used < 1.1 * once
        await rig.lookups.close()
        assert budget.used >= 0.9 * once
        held.clear()
        await soon(lambda: budget.used == 0)


async def test_a_watch_does_not_grow_as_its_objects_change():
    budget, choices = MemoryBudget(), random.Random(1)
    memory = ApiMemory(LookupSettings(), budget, lambda _: None)
    watch = Watch(None, Extent("", parse_api_path("/api/v1/pods")), memory, lambda _: None, lambda *_: None)
    stored = {}

    def write(number, version):
        item = stored[number] = stored_pod("default", number)
        item["metadata"] |= {"name": f"pod-{number:04}", "uid": f"u{number}", "resourceVersion": str(version)}
        watch._apply(orjson.loads(orjson.dumps({"type": "MODIFIED", "object": item})))

    for number in range(500):
        write(number, 1)
    at_first = budget.used
    for version in range(2, 1500):
        write(choices.randrange(500), version)
        assert budget.used < 1.6 * at_first
    assert (await watch.select("", None)).value["items"] == list(stored.values())


async def test_every_cache_gives_way_to_live_work(serving):
    budget = MemoryBudget(8 * MIB)
    resource = {"kubernetesResource": {"group": "networking.k8s.io", "version": "v1", "resource": "ingresses"}}
    entry = {"apiVersion": "kyverno.io/v2alpha1", "kind": "GlobalContextEntry", "metadata": {"name": "all"}}
    async with serving([ingress(number, "x" * 10_000) for number in range(150)], budget=budget) as rig:
        rig.lookups.set_global_entries(load(entry | {"spec": resource}).global_entries)
        for lookup in (GlobalRead("all"), ServiceCall(rig.url, True, max_age=600), call("/version", max_age=600)):
            async with asyncio.timeout(30):
                while not (await read(rig, lookup, live=False)).cached:
                    await asyncio.sleep(0.01)
        await asyncio.sleep(0)
        assert budget.used > 1_500_000
        assert Holding(budget.account("other", Tenure.LIVE), "busy").grow(budget.common)
        assert budget.used == 0
        assert len((await read(rig, GlobalRead("all"), live=False)).value) == 150


async def test_the_next_page_is_fetched_while_this_one_is_compacted(serving, monkeypatch):
    asked, add_page = threading.Event(), live.Collection.add_page

    async def after_the_next_is_asked_for(*arguments):
        async with asyncio.timeout(10):
            await soon(asked.is_set)
        async for kept in add_page(*arguments):
            yield kept

    monkeypatch.setattr(live.Collection, "add_page", after_the_next_is_asked_for)
    async with serving([ingress(number) for number in range(150)]) as rig:
        rig.listing.before_page = lambda start: start and asked.set()
        assert len((await read(rig, call(INGRESSES))).value["items"]) == 150
