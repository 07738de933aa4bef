"""The client, the mirror and discovery, on a real API server."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from proxy.kube import credentials
from proxy.kube.client import KubeClient
from proxy.kube.discovery import Discovery
from proxy.kube.errors import ApiError, ApiUnreachable, ConfigError
from proxy.kube.informer import Informer
from tests.support.kube_objects import config_map, custom_resource_definition
from tests.support.relay import Relay
from tests.support.waiting import PATIENCE, soon

WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


@asynccontextmanager
async def connected(kubeconfig, context=None):
    client = await KubeClient.connect(kubeconfig, context)
    try:
        yield client
    finally:
        await client.close()


@asynccontextmanager
async def mirrored(client, path):
    informer = Informer(client, path)
    task = asyncio.create_task(informer.run())
    try:
        await informer.settled.wait()
        yield informer
    finally:
        task.cancel()


@pytest.fixture
async def client(cluster):
    async with connected(cluster.kubeconfig) as client:
        yield client


async def username(client):
    return (await client.request("POST", WHO_AM_I, body={}))["status"]["userInfo"]["username"]


async def test_an_error_keeps_the_servers_text_out_of_its_own(client):
    with pytest.raises(ApiError) as caught:
        await client.request("GET", "/api/v1/namespaces/default/configmaps/marker")
    assert (caught.value.status, caught.value.reason) == (404, "NotFound")
    assert "marker" in caught.value.message
    assert "marker" not in repr(caught.value)


async def test_dot_segments_are_sent_as_they_are(client):
    with pytest.raises(ApiError):
        await client.request("GET", "/api/v1/namespaces/default/configmaps/%2e%2e/%2e%2e/kube-system")


async def test_a_proxy_in_the_environment_is_not_used_for_loopback(cluster, monkeypatch):
    connections = []
    async with await asyncio.start_server(lambda _, w: (connections.append(w), w.close()), "127.0.0.1", 0) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        for name in ("NO_PROXY", "no_proxy", "https_proxy"):
            monkeypatch.delenv(name, raising=False)
        async with connected(cluster.kubeconfig) as client:
            assert await username(client) == "admin"
    assert not connections


async def test_a_service_accounts_token_is_read_again_after_rotation(cluster, tmp_path, monkeypatch):
    (tmp_path / "ca.crt").write_bytes(cluster.ca_file.read_bytes())
    (tmp_path / "token").write_text("expired\n")
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setattr(credentials, "_MIN_LIFETIME", 0)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.port))
    assert credentials.in_cluster()
    async with connected(None) as client:
        with pytest.raises(ApiError, match="401"):
            await username(client)
        (tmp_path / "token").write_text(cluster.tokens["alice"] + "\n")
        assert await username(client) == "alice"


async def test_a_server_with_another_certificate_is_not_trusted(cluster, tmp_path):
    config = json.loads(cluster.kubeconfig.read_text())
    del config["clusters"][0]["cluster"]["certificate-authority"]
    (tmp_path / "config").write_text(json.dumps(config))
    async with connected(tmp_path / "config") as client:
        with pytest.raises(ApiUnreachable, match="not trusted: unable to get local issuer"):
            await username(client)


@pytest.mark.parametrize("text", [None, "", "token: [sesame", "users: [{name: a, user: {token: sesame}}]", "- sesame"])
async def test_a_bad_kubeconfig_is_named_and_not_quoted(tmp_path, text):
    path = tmp_path / "config"
    if text is not None:
        path.write_text(text)
    with pytest.raises(ConfigError, match=str(path)) as caught:
        await KubeClient.connect(path)
    assert "sesame" not in str(caught.value)


async def test_a_list_comes_in_pages(cluster, namespace, client):
    path = f"/api/v1/namespaces/{namespace}/configmaps"
    await asyncio.gather(*(client.request("POST", path, body=config_map(namespace, f"m{n:03}")) for n in range(110)))
    pages = [page async for page in client.list_pages(path)]
    assert len(pages) == 2
    assert [item["metadata"]["name"] for page in pages for item in page["items"]] == [f"m{n:03}" for n in range(110)]


async def test_a_page_of_large_objects_is_asked_for_again_in_parts(cluster, namespace, client):
    for name in "abc":
        cluster.apply(config_map(namespace, name, {"text": "x" * 900_000}))
    pages = [page async for page in client.list_pages(f"/api/v1/namespaces/{namespace}/configmaps")]
    assert [[item["metadata"]["name"] for item in page["items"]] for page in pages] == [["a"], ["b"], ["c"]]
    cluster.request("DELETE", f"/api/v1/namespaces/{namespace}/configmaps")


async def test_a_mirror_follows_writes_of_any_size(cluster, namespace, client):
    cluster.apply(config_map(namespace, "before"))
    async with mirrored(client, f"/api/v1/namespaces/{namespace}/configmaps") as informer:
        assert informer.synced
        assert informer.items[namespace, "before"]["kind"] == "ConfigMap"
        large = config_map(namespace, "large", {"text": "<" * 900_000})
        await client.request("POST", informer.path, body=large)
        cluster.delete(config_map(namespace, "before"))
        await soon(lambda: list(informer.items) == [(namespace, "large")])
        assert informer.items[namespace, "large"]["data"] == large["data"]


async def test_a_mirror_catches_up_after_an_outage(cluster, namespace, tmp_path):
    cluster.apply(config_map(namespace, "old"))
    async with (
        Relay(cluster, tmp_path) as relay,
        connected(relay.kubeconfig) as client,
        mirrored(client, f"/api/v1/namespaces/{namespace}/configmaps") as informer,
    ):
        relay.become("closed")
        await soon(lambda: not informer.synced)
        cluster.delete(config_map(namespace, "old"))
        cluster.apply(config_map(namespace, "new"))
        assert list(informer.items) == [(namespace, "old")]
        relay.become("open")
        await soon(lambda: informer.synced)
        assert list(informer.items) == [(namespace, "new")]


async def test_a_mirror_lists_again_after_a_410(cluster, namespace, client):
    class Behind(Informer):
        lists = 0

        def _listed(self):
            self.lists += 1
            if self.lists == 1:
                self.version = "1"  # From before this resource's watch cache began.
            super()._listed()

    definition = cluster.apply(custom_resource_definition(namespace))
    informer = Behind(client, f"/apis/{definition['spec']['group']}/v1/widgets")
    task = asyncio.create_task(informer.run())
    await soon(lambda: informer.lists > 1 and informer.synced)
    task.cancel()
    cluster.delete(definition)


async def test_a_mirror_and_discovery_find_a_resource_that_comes_later(cluster, namespace, client):
    definition, discovery = custom_resource_definition(namespace), Discovery(client)
    group = definition["spec"]["group"]
    await discovery.refresh()
    assert discovery.find("v1", "Pod")[:5] == ("", "v1", "pods", "Pod", True)
    assert "scale" in discovery.find("apps/v1", "Deployment").subresources
    assert discovery.find(f"{group}/v1", "Widget") is None
    async with mirrored(client, f"/apis/{group}/v1/widgets") as informer:
        assert informer.synced and informer.missing
        cluster.apply(definition)
        cluster.apply(
            {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": {"name": "w", "namespace": namespace}}
        )
        await soon(lambda: list(informer.items) == [(namespace, "w")] and not informer.missing)
    async with asyncio.timeout(PATIENCE):  # Discovery lists a kind a moment after it is served.
        while not (await discovery.refresh() and discovery.find(f"{group}/v1", "Widget")):
            await asyncio.sleep(0.02)
    assert discovery.find(f"{group}/v1", "Widget").plural == "widgets"
    accept = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
    _, etag = await client.get_if_changed("/api", accept, "")
    assert await client.get_if_changed("/api", accept, etag) is None
    cluster.delete(definition)


async def test_a_forbidden_mirror_says_so(cluster):
    async with connected(cluster.kubeconfig, "alice") as client, mirrored(client, "/api/v1/configmaps") as informer:
        assert not informer.synced
        assert informer.error.status == 403
