"""When discovery is believed, and how seldom an idle replica calls the API server."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from proxy.kube import discovery_poller, informer
from proxy.kube.client import KubeClient
from proxy.kube.discovery_poller import DiscoveryPoller
from proxy.kube.errors import ApiError, ApiUnreachable
from tests.e2e.test_api_client import connected, mirrored
from tests.support.cluster import Cluster
from tests.support.in_process import in_process
from tests.support.installed import Installed
from tests.support.kube_objects import config_map, custom_resource_definition
from tests.support.lookup_rig import kubeconfig_of, recording_server
from tests.support.reviews import label_policy
from tests.support.waiting import eventually, soon


class UnreadyClient(KubeClient):
    """Its API server works, apart from /readyz."""

    async def read(self, method, path, *arguments, **options):
        if path == "/readyz":
            raise self.failure
        return await super().read(method, path, *arguments, **options)


async def believes(cluster, failure):
    client = await UnreadyClient.connect(cluster.kubeconfig)
    client.failure, poller = failure, DiscoveryPoller(client, lambda: None)
    try:
        await poller.refresh()
    except type(failure):
        assert not poller.resources
    finally:
        await client.close()
    return poller.current


@pytest.mark.parametrize(
    ("check", "is_believed"),
    [
        ("etcd-readiness", True),
        ("informer-sync", True),
        ("poststarthook/rbac/bootstrap-roles", True),
        ("poststarthook/crd-informer-synced", False),
        ("poststarthook/apiservice-discovery-controller", False),
        ("autoregister-completion", False),
    ],
)
async def test_only_the_checks_that_fill_discovery_hold_a_replica_back(cluster, monkeypatch, check, is_believed):
    monkeypatch.setattr(discovery_poller, "_LONGEST_DOUBT", 0)
    passing = eventually(lambda: cluster.get("/readyz?verbose"))  # It fails while etcd is slow.
    assert f"[+]{check} ok" in passing
    body = passing.replace(f"[+]{check} ok", f"[-]{check} failed: reason withheld").encode()
    assert await believes(cluster, ApiError(500, body=body)) == is_believed


@pytest.mark.parametrize("failure", [ApiError(502, body=b"Bad gateway"), ApiUnreachable("timed out")])
async def test_a_failure_with_no_reason_holds_it_back_for_a_while(cluster, monkeypatch, failure):
    assert not await believes(cluster, failure)
    monkeypatch.setattr(discovery_poller, "_LONGEST_DOUBT", 0)
    assert await believes(cluster, failure)


async def test_an_error_keeps_a_body_that_is_no_status(tmp_path):
    with recording_server(lambda _: (500, "[-]etcd failed")) as server:
        async with connected(kubeconfig_of(server, tmp_path)) as client:
            with pytest.raises(ApiError) as caught:
                await client.read("GET", "/readyz")
    assert b"[-]etcd failed" in caught.value.body


@asynccontextmanager
async def polling(kubeconfig, context=None, **options):
    async with connected(kubeconfig, context) as client:
        poller = DiscoveryPoller(client, lambda: None, **options)
        task = asyncio.create_task(poller.run())
        try:
            await soon(lambda: poller.current and all(watch.settled.is_set() for watch in poller._watches))
            yield poller
        finally:
            task.cancel()


@pytest.mark.parametrize("user", ["admin", "alice"])
async def test_a_new_kind_is_found_at_once_with_or_without_the_right_to_watch(cluster, namespace, user):
    definition = custom_resource_definition(namespace)
    async with polling(cluster.kubeconfig, user, urgent=True) as poller:
        cluster.apply(definition)
        await soon(lambda: any(each.group == definition["spec"]["group"] for each in poller.resources))
        cluster.delete(definition)
        await soon(lambda: all(each.group != definition["spec"]["group"] for each in poller.resources))


async def test_a_silent_watch_is_made_again_and_stays_synced(cluster, namespace, monkeypatch):
    monkeypatch.setattr(informer, "_LONGEST_SILENCE", 0.1)
    async with connected(cluster.kubeconfig) as client:
        async with mirrored(client, f"/api/v1/namespaces/{namespace}/configmaps") as mirror:
            mirror._on_change = lambda: states.append(mirror.synced)
            states, before = [], client.calls
            await soon(lambda: client.calls > before + 2)
            cluster.apply(config_map(namespace, "late"))
            await soon(lambda: mirror.items)
        assert states == [True]


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_an_idle_replica_calls_less_than_once_in_ten_seconds(tmp_path):
    """For longer than a watch may be silent. Only the leader has more to do: its Lease, the token and its audit."""
    with Cluster(tmp_path) as cluster, Installed(cluster) as installed:
        installed.start("--lease-duration=30s")
        installed.enforce(label_policy())
        clients = [await KubeClient.connect(installed.kubeconfig) for _ in range(2)]
        clients.append(await KubeClient.connect(cluster.kubeconfig, "alice"))
        async with (
            in_process(clients[0], register=True) as follower,
            in_process(clients[1]) as reader,
            in_process(clients[2], sidecar_namespace="default") as sidecar,
        ):
            await soon(lambda: follower.control.ready and reader.control.ready and sidecar.control.ready)
            await asyncio.sleep(15)
            before = [client.calls for client in clients]
            await asyncio.sleep(130)
            calls = [client.calls - first for client, first in zip(clients, before, strict=True)]
            print(f"Calls in 130 s, with --register, without, and of a sidecar with no rights: {calls}")
            assert max(calls) < 13
            # Quiet as it is, the sidecar notices a right that comes later.
            cluster.apply(label_policy("owner", namespace="default"))
            cluster.kubectl("create", "role", "reads", "--verb=list,watch", "--resource=policies.kyverno.io")
            cluster.kubectl("create", "rolebinding", "reads", "--role=reads", "--user=alice")
            await soon(lambda: sidecar.policies == {"require-owner"}, timeout=60)
