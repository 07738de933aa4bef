"""Service calls and the egress listener of a running `serve`. Every address here is a server of the test's own."""

import asyncio
import os
import subprocess
import sys
import time

import pytest

from proxy.app.api_server_addresses import forbid_advertised_addresses
from proxy.egress.guard import EgressRefused
from proxy.egress.rules.origins import Trust
from proxy.egress.rules.url import parse_origin
from proxy.kube.client import KubeClient
from tests.support.neighbour import answering
from tests.support.pki import Authority
from tests.support.ports import free_port
from tests.support.proxy import COMMAND, PATIENT, Proxy, write_documents
from tests.support.reviews import config_map, message_of, policy
from tests.support.services import PaperNetwork, Service
from tests.support.waiting import eventually, soon

DENY_UNLESS_OK = {"deny": {"conditions": [{"key": "{{ reply.ok }}", "operator": "NotEquals", "value": True}]}}


def calling(url, name="calls", **options):
    context = [{"name": "reply", "apiCall": {"service": {"url": url}}}]
    match = {"any": [{"resources": {"kinds": ["ConfigMap"], "names": [name]}}]}
    return policy(name, match=match, context=context, validate=DENY_UNLESS_OK, **options)


BY_HOST = calling("http://{{ request.object.data.host }}/")


def test_a_variable_host_is_refused_at_load(tmp_path):
    write_documents(tmp_path / "policy.yaml", [BY_HOST])
    for command in (["check"], ["serve", "--listen=127.0.0.1:0", "--policies"]):
        done = subprocess.run([*COMMAND, *command, tmp_path], capture_output=True, text=True, timeout=60)
        assert done.returncode == 1
        assert "--allow-egress" in done.stdout + done.stderr


def test_with_one_origin_allowed_no_other_host_opens_a_connection():
    with Service() as allowed, Service() as other, Service(answering()) as upstream:
        flags = ["--allow-egress", allowed.url, "--upstream", upstream.url]
        proxied = dict.fromkeys(("HTTP_PROXY", "http_proxy"), other.url)
        with Proxy(*flags, policies=[BY_HOST], env=proxied) as proxy:
            assert proxy.allows(config_map("calls", {"host": allowed.host}))
            spellings = ["localhost", "2130706433", "127.1", "0x7f000001", "[::ffff:127.0.0.1]"]
            hosts = [f"{host}:{port}" for host in spellings for port in (allowed.port, other.port)]
            hosts += [other.host, upstream.host, f"127.0.0.1:{proxy.metrics_port}", f"{allowed.host}@{other.host}"]
            hosts += [f"{other.host}#{allowed.host}", f"{allowed.host}/admin", f"{allowed.host}?a="]
            for host in hosts:
                response = proxy.review(config_map("calls", {"host": host}))
                assert 'lookup "reply" was refused' in message_of(response), host
            assert proxy.metric("egress_dials_total") == 2
    assert (len(allowed.requests), other.connections, len(upstream.requests)) == (1, 0, 1)


def test_a_hanging_service_ends_at_the_rules_deadline_under_its_failure_policy():
    with Service(lambda call: call.hang()) as service:
        policies = [
            calling(
                service.url,
                mode.lower(),
                annotations={"admission-proxy/timeout": "300ms"},
                spec={"failurePolicy": mode},
            )
            for mode in ("Fail", "Ignore")
        ]
        with Proxy(*PATIENT, "--allow-egress", service.url, policies=policies) as proxy:
            began = time.monotonic()
            assert "deadline of 0.3s" in message_of(proxy.review(config_map("fail")))
            assert proxy.allows(config_map("ignore"))
            # The words would be the same if the review's own deadline had ended the wait.
            assert time.monotonic() - began < 50


URLLIB = """
import sys, urllib.request
try:
    print(urllib.request.urlopen(sys.argv[1], b"sent").read().decode())
except OSError as error:
    print(error)
"""

CLIENTS = {
    "curl": ["curl", "--silent", "--show-error", "--fail", "--data", "sent"],
    "curl, always tunnelled": ["curl", "--silent", "--show-error", "--fail", "--data", "sent", "--proxytunnel"],
    "urllib": [sys.executable, "-c", URLLIB],
}


@pytest.fixture(scope="module")
def through_listener(tmp_path_factory):
    """Gives a function that runs a client, the two allowed services, and one that is not allowed."""
    authority, ca_file = Authority(), tmp_path_factory.mktemp("egress") / "ca.crt"
    ca_file.write_bytes(authority.pem)

    def echo(call):
        call.reply(b"got " + call.body)

    with (
        Service(echo) as plain,
        Service(echo, authority=authority) as secure,
        Service(echo) as other,
        Proxy("--egress-listen=127.0.0.1:0", "--allow-egress", plain.url, "--allow-egress", secure.url) as proxy,
    ):
        listener = f"http://{proxy.started['egress_listen']}"
        env = {"PATH": os.environ["PATH"], "http_proxy": listener, "https_proxy": listener}
        env |= {"SSL_CERT_FILE": str(ca_file), "CURL_CA_BUNDLE": str(ca_file)}

        def fetch(client, url):
            done = subprocess.run([*CLIENTS[client], url], env=env, capture_output=True, text=True, timeout=60)
            return (done.stdout + done.stderr).strip()

        yield fetch, proxy, (plain, secure), other


@pytest.mark.parametrize("client", CLIENTS)
def test_clients_reach_only_allowed_origins_through_the_listener(through_listener, client):
    fetch, proxy, allowed, other = through_listener
    before = proxy.metric("egress_listener_requests_total", result="passed") or 0
    assert [fetch(client, service.url) for service in allowed] == ["got sent"] * 2
    assert proxy.metric("egress_listener_requests_total", result="passed") == before + 2
    for scheme in ("http", "https"):
        assert "403" in fetch(client, f"{scheme}://{other.host}/")
    assert other.connections == 0
    assert "loopback" in proxy.wait_for_log("egress refused", origin=f"https://{other.host}")["reason"]


async def test_the_address_that_the_api_server_advertises_is_forbidden(cluster):
    guard, origin = PaperNetwork().guard(cluster.server), parse_origin(cluster.server)
    guard.check(origin, Trust.AUTHOR)

    def is_refused():
        try:
            guard.check(origin, Trust.AUTHOR)
        except EgressRefused as error:
            return "API server" in str(error)
        return False

    client = await KubeClient.connect(cluster.kubeconfig)
    learning = asyncio.create_task(forbid_advertised_addresses(client, guard))
    try:
        await soon(is_refused)
    finally:
        learning.cancel()
        await client.close()


def test_serve_keeps_policies_from_the_api_server_and_from_itself(cluster):
    metrics = f"127.0.0.1:{free_port()}"
    targets = {"api": cluster.server, "metrics": f"http://{metrics}"}
    flags = [f"--kubeconfig={cluster.kubeconfig}", "--no-cluster-policies", f"--metrics-listen={metrics}"]
    flags += [f"--allow-egress={origin}" for origin in targets.values()]
    with Proxy(*flags, policies=[calling(origin, name) for name, origin in targets.items()]) as proxy:
        for name in targets:
            response = proxy.review(config_map(name))
            assert 'lookup "reply" was refused' in message_of(response)
            assert "API server or one of our own" in eventually(lambda r=response: str(proxy.logs(uid=r["uid"]) or ""))
        assert proxy.metric("egress_dials_total") == 0
