"""We are the user that kubectl would be with the same kubeconfig, or we say which field is in the way."""

import asyncio
import json
import subprocess
import sys

import pytest

from proxy.kube import credentials
from proxy.kube.client import KubeClient
from proxy.kube.errors import ApiUnreachable, ConfigError
from tests.e2e.test_api_client import WHO_AM_I, connected, username
from tests.support.kube_objects import config_map
from tests.support.lookup_rig import reading, recording_server, rig_for
from tests.support.reviews import pod
from tests.tools.programs import tool

PLUGIN_VERSION = "client.authentication.k8s.io/v1"


@pytest.fixture
def kubeconfig(cluster, tmp_path):
    """Writes the administrator's kubeconfig with some fields changed."""

    def write(user=None, server=None, context=None):
        config = json.loads(cluster.kubeconfig.read_text())
        config["users"][0]["user"] |= user or {}
        config["clusters"][0]["cluster"] |= server or {}
        config["contexts"][0]["context"] |= context or {}
        (tmp_path / "config").write_text(json.dumps(config))
        return tmp_path / "config"

    return write


async def identity(path):
    """Who the API server takes us for, which must be who it takes kubectl for."""
    async with connected(path) as client:
        ours = (await client.request("POST", WHO_AM_I, body={}))["status"]["userInfo"]
    command = [tool("kubectl"), f"--kubeconfig={path}", "create", "--raw", WHO_AM_I, "-f", "-"]
    theirs = json.loads(subprocess.run(command, input=b"{}", capture_output=True, check=True).stdout)
    assert ours == theirs["status"]["userInfo"]
    return ours


def plugin(folder, token_expression):
    """A credential plugin beside the kubeconfig. `spec` is what it was told."""
    (folder / "plugin").write_text(
        f"#!{sys.executable}\nimport json, os\nspec = json.loads(os.environ['KUBERNETES_EXEC_INFO'])['spec']\n"
        f"status = {{'token': {token_expression}}}\n"
        f"print(json.dumps({{'apiVersion': '{PLUGIN_VERSION}', 'kind': 'ExecCredential', 'status': status}}))\n"
    )
    (folder / "plugin").chmod(0o700)
    return {"apiVersion": PLUGIN_VERSION, "command": "./plugin", "interactiveMode": "Never"}


async def test_every_impersonation_field_is_sent(kubeconfig):
    extra = {"example.com/scopes": ["read", "write"]}
    path = kubeconfig({"as": "zoë", "as-uid": "7", "as-groups": ["a", "b, c"], "as-user-extra": extra})
    groups = ["a", "b, c", "system:authenticated"]
    assert await identity(path) == {"username": "zoë", "uid": "7", "groups": groups, "extra": extra}


async def test_a_lookup_has_only_the_rights_of_the_impersonated_user(cluster, namespace, kubeconfig):
    cluster.apply(config_map(namespace, "private"))
    async with rig_for(kubeconfig({"as": "nobody"})) as rig:
        rig.use(reading({"configMap": {"name": "private", "namespace": namespace}}))
        assert "forbidden" in (await rig.decide(pod())).message


async def test_credentials_rank_as_in_kubectl(cluster, kubeconfig, tmp_path):
    (tmp_path / "token").write_text(cluster.tokens["alice"])
    for token in (cluster.tokens["admin"], ""):
        assert (await identity(kubeconfig({"token": token, "tokenFile": "token"})))["username"] == "alice"
    path = kubeconfig({"token": cluster.tokens["alice"], "exec": plugin(tmp_path, repr(cluster.tokens["admin"]))})
    assert (await identity(path))["username"] == "alice"


async def test_a_plugin_is_found_beside_the_kubeconfig_and_told_the_cluster(cluster, kubeconfig, tmp_path):
    chosen = plugin(tmp_path, "spec['cluster']['config']['token']") | {"provideClusterInfo": True}
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"token": cluster.tokens["alice"]}}
    path = kubeconfig({"token": None, "exec": chosen}, {"extensions": [extension]})
    assert (await identity(path))["username"] == "alice"
    with pytest.raises(ConfigError, match="neither a token"):
        await KubeClient.connect(kubeconfig({"token": None, "exec": plugin(tmp_path, "''")}))


async def test_an_empty_field_does_not_replace_the_certificate_authority(kubeconfig):
    assert (await identity(kubeconfig(server={"certificate-authority-data": ""})))["username"] == "admin"


async def test_the_certificate_must_be_for_the_tls_server_name(kubeconfig):
    async with connected(kubeconfig(server={"tls-server-name": "other.example"})) as client:
        with pytest.raises(ApiUnreachable, match="not trusted: Hostname mismatch"):
            await username(client)


async def test_calls_go_through_the_proxy_url(cluster, kubeconfig):
    seen = []

    async def refuse(reader, writer):
        seen.append(await reader.readline())
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as proxy:
        url = f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        async with connected(kubeconfig(server={"proxy-url": url})) as client:
            with pytest.raises(ApiUnreachable):
                await username(client)
    assert seen[0].startswith(f"CONNECT 127.0.0.1:{cluster.port} ".encode())


async def test_a_token_is_not_sent_in_the_clear(kubeconfig):
    with recording_server(lambda _: (200, {})) as server:
        async with connected(kubeconfig({"as": "zoe"}, {"server": server.url})) as client:
            await client.request("GET", "/version")
    ((_, headers, _),) = server.seen
    assert "Impersonate-User: zoe" in headers and "Authorization" not in headers


async def test_a_running_client_keeps_its_context_and_its_server(cluster, kubeconfig, monkeypatch):
    for lifetime in ("_LIFETIME", "_MIN_LIFETIME"):
        monkeypatch.setattr(credentials, lifetime, 0)
    path = kubeconfig({"token": cluster.tokens["alice"]})
    async with connected(path) as client:
        config = json.loads(path.read_text())
        config["users"][1]["user"]["token"] = cluster.tokens["admin"]
        path.write_text(json.dumps(config | {"current-context": config["contexts"][1]["name"]}))
        assert await username(client) == "alice"
        kubeconfig(server={"server": f"{cluster.server}/other"})
        assert await username(client) == "alice"
        kubeconfig()
        assert await username(client) == "admin"


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"user": {"as-groups": ["a"]}}, '"as-groups"'),
        ({"user": {"as": "a", "as-groups": "b"}}, '"as-groups"'),
        ({"user": {"as": "a", "as-user-extra": {"k": "v"}}}, '"as-user-extra"'),
        ({"user": {"as": "a\r\nImpersonate-Group: system:masters"}}, '"as"'),
        ({"user": {"as": " "}}, '"as"'),
        ({"user": {"act-as": "a"}}, '"act-as"'),
        ({"user": {"token:sesame": None}}, '"token"'),
        ({"user": {"username": "a"}}, '"username"'),
        ({"user": {"token": None, "auth-provider": {"name": "azure"}}}, '"auth-provider"'),
        ({"context": {"user": "absent"}}, 'no user named "absent"'),
        ({"context": {"as": "a"}}, '"as"'),
        ({"server": {"insecure-skip-tls-verify": "false"}}, '"insecure-skip-tls-verify"'),
        ({"server": {"insecure-skip-tls-verify": True}}, '"insecure-skip-tls-verify"'),
        ({"server": {"proxy-url": "socks5://127.0.0.1:1"}}, '"proxy-url"'),
    ],
)
async def test_a_field_that_cannot_be_honoured_is_refused_by_name(kubeconfig, changes, named):
    with pytest.raises(ConfigError, match=named) as caught:
        await KubeClient.connect(kubeconfig(**changes))
    assert "sesame" not in str(caught.value)
