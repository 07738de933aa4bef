"""Several files, proxies, plugins and auth providers, with kubectl as the oracle wherever it can run."""

import asyncio
import base64
import json
import os
import pty
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import pytest
import yaml

from proxy.kube import credentials
from proxy.kube.client import KubeClient
from proxy.kube.environment_proxy import proxy_from_environment
from proxy.kube.errors import ApiError, ApiUnreachable, ConfigError
from proxy.kube.kubeconfig import kubectl_files
from tests.e2e.test_api_client import WHO_AM_I, connected, username
from tests.e2e.test_kubeconfig import PLUGIN_VERSION, identity, kubeconfig  # noqa: F401
from tests.support.lookup_rig import recording_server
from tests.support.pki import Authority
from tests.support.relay import _copy
from tests.tools.programs import tool

# ruff: noqa: F811


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)


@pytest.fixture
def eager(monkeypatch):
    """Every call reads the kubeconfig again, as the first call of each minute does."""
    monkeypatch.setattr(credentials, "_LIFETIME", 0)
    monkeypatch.setattr(credentials, "_MIN_LIFETIME", 0)


async def kubectl_username(*flags):
    command = [tool("kubectl"), *flags, "create", "--raw", WHO_AM_I, "-f", "-"]
    done = await asyncio.to_thread(subprocess.run, command, input="{}", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["status"]["userInfo"]["username"]


def script(path, body):
    path.write_text(f"#!{sys.executable}\nimport json, os, sys, time\n{body}\n")
    path.chmod(0o700)


class Plugin:
    """A credential plugin that prints the status that it was last given, and counts its runs."""

    def __init__(self, folder, before="", **fields):
        self._answer, self._runs = folder / "answer", folder / "runs"
        self._runs.touch()
        script(
            folder / "plugin",
            f"open({str(self._runs)!r}, 'a').write('.')\n{before}\nprint(open({str(self._answer)!r}).read())",
        )
        plugin = {"apiVersion": PLUGIN_VERSION, "command": "./plugin", "interactiveMode": "Never", **fields}
        self.user = {"token": None, "exec": plugin}

    def gives(self, *, lasting=None, **status):
        if lasting is not None:
            status["expirationTimestamp"] = f"{datetime.fromtimestamp(time.time() + lasting, UTC):%FT%TZ}"
        self._answer.write_text(json.dumps({"apiVersion": PLUGIN_VERSION, "kind": "ExecCredential", "status": status}))

    @property
    def runs(self):
        return len(self._runs.read_text())


async def test_several_files_are_merged_and_the_first_to_give_a_value_wins(cluster, tmp_path, monkeypatch):
    server = {"server": cluster.server, "certificate-authority": "ca.crt"}
    configs = {
        "empty": {},
        "users": {"current-context": "", "users": [{"name": "u", "user": {"tokenFile": "token"}}]},
        "contexts": {"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}]},
        "later": {
            "current-context": "other",
            "clusters": [{"name": "k", "cluster": server}],
            "users": [{"name": "u", "user": {"token": cluster.tokens["admin"], "as": "mixed-in"}}],
        },
    }
    for name, config in configs.items():
        (tmp_path / name).mkdir()
        encoding = "utf-16" if name == "later" else "utf-8-sig"
        (tmp_path / name / "config").write_text(yaml.safe_dump(config) if config else "", encoding, newline="\r\n")
    (tmp_path / "users" / "token").write_text(cluster.tokens["alice"] + "\r\n")
    (tmp_path / "later" / "ca.crt").write_bytes(cluster.ca_file.read_bytes())
    monkeypatch.setenv("KUBECONFIG", ":".join(["", *(f"{tmp_path}/{name}/config" for name in ("absent", *configs))]))
    async with connected(kubectl_files()) as client:
        assert await username(client) == await kubectl_username() == "alice"


@asynccontextmanager
async def tunnel_to(port, answer=b"200 OK"):
    """A proxy that leads every CONNECT to this port of loopback. Gives its address and the heads that it saw."""
    heads = []

    async def serve(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(b"HTTP/1.1 " + answer + b"\r\n\r\n")
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    try:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", heads
    finally:
        server.close()


async def test_calls_go_through_https_proxy(cluster, kubeconfig, monkeypatch):
    # Go does not count this name as loopback, so it takes the proxy.
    path = kubeconfig(server={"server": f"https://api.localhost:{cluster.port}", "tls-server-name": "localhost"})
    async with tunnel_to(cluster.port) as (address, heads):
        monkeypatch.setenv("HTTPS_PROXY", f"me:se%40same@{address}")
        async with connected(path) as client:
            assert await username(client) == await kubectl_username(f"--kubeconfig={path}") == "admin"
    assert len(heads) == 2
    for head in heads:
        assert head.startswith(f"CONNECT api.localhost:{cluster.port} ") and cluster.tokens["admin"] not in head
        assert f"Proxy-Authorization: Basic {base64.b64encode(b'me:se@same').decode()}" in head


async def test_a_proxy_that_refuses_is_named(cluster, kubeconfig):
    async with (
        tunnel_to(cluster.port, b"407 Who") as (address, _),
        connected(kubeconfig(server={"proxy-url": f"http://{address}"})) as client,
    ):
        with pytest.raises(ApiUnreachable, match="the proxy answered 407"):
            await username(client)


@pytest.mark.parametrize(
    ("host", "direct", "proxied"),
    [
        (
            "api.example.test",
            ["*", "x, EXAMPLE.test", ".example.test", "*.test", "api.example.test:443"],
            ["ample.test"],
        ),
        (
            "example.test:6443",
            ["example.test", "example.test:6443"],
            [".example.test", "example.test:443", "0.0.0.0/0"],
        ),
        ("192.0.2.7", ["192.0.2.0/24", "192.0.2.7", "192.0.2.7:443"], ["2.7", "192.0.3.0/24", "::/0", "a/b", ""]),
        ("[2001:db8::1]", ["2001:db8::/32", "2001:db8:0::1", "[2001:db8::1]:443"], ["[2001:db8::1]:1"]),
        ("localhost", [""], []),
        ("127.0.0.2", [""], []),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(monkeypatch, host, direct, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "upper.test:1")
    monkeypatch.setenv("https_proxy", "lower.test:1")
    for listed in (*direct, *proxied):
        monkeypatch.setenv("no_proxy", listed)
        assert proxy_from_environment(f"https://{host}") == (None if listed in direct else "http://upper.test:1"), (
            listed
        )


def test_a_proxy_of_another_kind_is_refused_and_not_quoted(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "socks5://me:sesame@proxy.test")
    with pytest.raises(ConfigError, match=r"^HTTPS_PROXY must be an http:// or https:// URL$"):
        proxy_from_environment("https://api.test")


async def test_a_plugin_runs_again_only_after_expiry_or_a_refusal(cluster, kubeconfig, tmp_path, eager, monkeypatch):
    plugin = Plugin(tmp_path)
    plugin.gives(token="refused")
    async with connected(kubeconfig(plugin.user)) as client:
        plugin.gives(token=cluster.tokens["alice"], lasting=3600)
        with pytest.raises(ApiError, match="401"):
            await username(client)
        assert await asyncio.gather(*(username(client) for _ in range(3))) == ["alice"] * 3
        plugin.gives(token=cluster.tokens["admin"], lasting=7200)
        assert (await username(client), plugin.runs) == ("alice", 2)
        monkeypatch.setattr(credentials, "time", lambda: time.time() + 3700)
        assert (await username(client), plugin.runs) == ("admin", 3)
        plugin.gives()
        monkeypatch.setattr(credentials, "time", lambda: time.time() + 7300)
        with pytest.raises(ConfigError, match="neither a token"):
            await username(client)


async def test_a_client_certificate_counts_in_each_form_and_is_renewed(cluster, kubeconfig, tmp_path, eager):
    def pair(user):
        return [pem.decode() for pem in cluster.authority.issue(user)]

    certificate, key = pair("carol")
    (tmp_path / "key").write_text(key)
    inline = {"client-certificate-data": base64.b64encode(certificate.encode()).decode(), "client-key": "key"}
    assert (await identity(kubeconfig({"token": None, **inline})))["username"] == "carol"
    plugin = Plugin(tmp_path)
    plugin.gives(clientCertificateData=certificate, clientKeyData=key, lasting=-1)
    async with connected(kubeconfig(plugin.user)) as client:
        assert await username(client) == "carol"
        certificate, key = pair("dave")
        plugin.gives(clientCertificateData=certificate, clientKeyData=key)
        assert await username(client) == "dave"


async def test_a_plugin_may_prompt_at_a_terminal(cluster, kubeconfig, tmp_path, monkeypatch, capfd):
    asks = "print('Code?', file=sys.stderr); assert input() == '42' and 'true' in os.environ['KUBERNETES_EXEC_INFO']"
    plugin = Plugin(tmp_path, asks, interactiveMode="Always")
    plugin.gives(token=cluster.tokens["alice"])
    path = kubeconfig(plugin.user)
    with pytest.raises(ConfigError, match="not a terminal"):
        await KubeClient.connect(path)
    with pytest.raises(AssertionError, match="not a terminal"):
        await kubectl_username(f"--kubeconfig={path}")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"42\n")
    program = "import asyncio, pathlib, sys; from proxy.kube.credentials import Credentials as C\n"
    program += "asyncio.run(C([pathlib.Path(sys.argv[1])], None).read())"
    subprocess.run([sys.executable, "-c", program, path], stdin=terminal, check=True)
    os.close(keyboard), os.close(terminal)
    assert "Code?" in capfd.readouterr().err and plugin.runs == 1


async def test_a_caller_that_gives_up_does_not_end_a_login(cluster, kubeconfig, tmp_path, eager, capfd):
    waits = f"while os.path.exists({str(tmp_path / 'wait')!r}): time.sleep(0.05)"
    plugin = Plugin(tmp_path, f"print('Visit the page', file=sys.stderr)\n{waits}")
    plugin.gives(token=cluster.tokens["alice"], lasting=-1)
    async with connected(kubeconfig(plugin.user)) as client:
        (tmp_path / "wait").touch()
        plugin.gives(token=cluster.tokens["admin"])
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(username(client), 0.2)
        (tmp_path / "wait").unlink()
        assert (await username(client), plugin.runs) == ("admin", 2)
    assert "Visit the page" in capfd.readouterr().err


async def test_a_missing_plugin_is_named_with_its_hint(kubeconfig, tmp_path):
    plugin = Plugin(tmp_path, command="./absent", installHint="Get it from the platform team.")
    with pytest.raises(ConfigError, match=r"absent cannot be run.*\nGet it from"):
        await KubeClient.connect(kubeconfig(plugin.user))


async def sent_authorization(path):
    found = credentials.Credentials([path], None)
    await found.read()
    return dict((await found.identity()).headers)["Authorization"]


def id_token(lasting):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": int(time.time()) + lasting}).encode()).rstrip(b"=")
    return f"e30.{claims.decode()}.c2ln"


async def test_an_expired_oidc_token_is_refreshed_and_saved_as_kubectl_does(kubeconfig):
    fresh = id_token(3600)

    def answer(target):
        if target == "/token":
            return (
                200,
                {"id_token": fresh, "access_token": "a", "refresh_token": "second"},
                {"Content-Type": "application/json"},
            )
        return 200, {"token_endpoint": f"{issuer.url}/token"}

    def stored():
        return yaml.safe_load(path.read_text())["users"][0]["user"]["auth-provider"]["config"]

    with recording_server(answer) as issuer:
        config = {"idp-issuer-url": issuer.url, "client-id": "me", "client-secret": "a b", "refresh-token": "first"}
        user = {"token": None, "auth-provider": {"name": "oidc", "config": config | {"id-token": id_token(-5)}}}
        path = kubeconfig(user)
        with pytest.raises(AssertionError, match="logged in"):  # The API server knows no such issuer.
            await kubectl_username(f"--kubeconfig={path}")
        theirs, (_, their_headers, their_body) = stored(), issuer.seen[-1]
        kubeconfig(user).chmod(0o640)
        issuer.seen.clear()
        assert [await sent_authorization(path) for _ in range(2)] == [f"Bearer {fresh}"] * 2
    _, (_, headers, body) = issuer.seen
    basic = f"Authorization: Basic {base64.b64encode(b'me:a+b').decode()}"
    assert body == their_body and basic in headers and basic in their_headers
    assert stored() == theirs == config | {"id-token": fresh, "refresh-token": "second"}
    assert path.stat().st_mode & 0o777 == 0o640 and [each.name for each in path.parent.iterdir()] == ["config"]


async def test_an_oidc_issuer_must_be_trusted(cluster, kubeconfig):
    config = {"idp-issuer-url": cluster.server, "client-id": "me", "refresh-token": "sesame"}
    config["idp-certificate-authority-data"] = base64.b64encode(Authority("another").pem).decode()
    with pytest.raises(ConfigError, match=r"oidc issuer cannot be reached \(its certificate is not trusted"):
        await KubeClient.connect(kubeconfig({"token": None, "auth-provider": {"name": "oidc", "config": config}}))


async def test_the_gcp_provider_and_a_password_are_sent(kubeconfig, tmp_path):
    script(tmp_path / "helper", "print(json.dumps({'credential': {'access_token': sys.argv[2]}}))")
    config = {"cmd-path": str(tmp_path / "helper"), "cmd-args": "config new", "access-token": "stored"}
    for expiry, token in (("2999-01-01T00:00:00.123456789Z", "stored"), ("2020-01-01T00:00:00Z", "new")):
        provider = {"name": "gcp", "config": config | {"expiry": expiry}}
        assert await sent_authorization(kubeconfig({"token": None, "auth-provider": provider})) == f"Bearer {token}"
    assert await sent_authorization(kubeconfig({"token": None, "username": "a", "password": "b"})) == "Basic YTpi"
