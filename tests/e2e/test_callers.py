"""Who gets an answer from a registered proxy."""

import asyncio
import json
import subprocess
from base64 import b64encode

import pytest

from proxy.control.webhooks.tokens import Keyring, prefix_of
from tests.support.cluster import Cluster
from tests.support.installed import MUTATING, NAME, VALIDATING, Installed
from tests.support.pki import Authority
from tests.support.proxy import COMMAND
from tests.support.relay import Relay
from tests.support.reviews import config_map, label_policy, pod, policy, review
from tests.support.steady_writes import SteadyWrites
from tests.support.waiting import eventually

PATHS = [f"/{phase}{lane}" for phase in ("validate", "mutate") for lane in ("", "/fail", "/ignore")]
PATHS += ["/policies", "/own/validate", "/own/mutate"]

COPIES_DATA = policy(
    "copy",
    context=[{"name": "settings", "configMap": {"name": "settings", "namespace": "default"}}],
    mutate={"patchStrategicMerge": {"metadata": {"annotations": {"copied": "{{ settings.data.value }}"}}}},
)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster, Installed(cluster) as product:
        cluster.apply(config_map(data={"value": "private"}))
        for each in (label_policy(), label_policy("owner", kinds=["ConfigMap"], spec={"failurePolicy": "Ignore"})):
            product.store(each)
        product.store(COPIES_DATA)
        yield product


@pytest.fixture
def product(installed):
    """With nothing registered yet."""
    yield installed
    installed.stop_all()
    for path in (VALIDATING, MUTATING):
        assert installed.cluster.request("DELETE", path).ok
    eventually(lambda: installed.try_pod().ok)


def registered_token(product):
    return prefix_of(product.cluster.get(VALIDATING)["webhooks"][0])


def status_for(replica, prefix, path="/validate"):
    return replica.request("POST", prefix + path, review(pod("forged"), user="forged")).status


def wait_until_enforced(product):
    product.wait_for_denial()
    eventually(lambda: "copied" in json.dumps(product.try_pod(labels={"team": "a"}).body))


@pytest.mark.parametrize("variant", ["own CA", "files, by URL", "cert-manager, in shadow"])
def test_a_forged_review_gets_no_verdict_and_leaves_no_trace(product, tmp_path, variant):
    cluster, flags = product.cluster, ["--log-level=debug"]
    if variant != "own CA":
        ca, certificate, key = Authority().write(tmp_path, f"{NAME}.{NAME}.svc", "127.0.0.1")
        flags += [f"--tls-cert={certificate}", f"--tls-key={key}"]
        by_url = [f"--webhook-ca={ca}", f"--webhook-url=https://127.0.0.1:{product.balancer.port}"]
        flags += by_url if variant == "files, by URL" else [f"--inject-ca-from={NAME}/serving", "--shadow"]
    replica = product.start(*flags, wait=False)

    def is_refused_for_good():
        status = status_for(replica, "")
        assert status != 200 or pytest.fail("a fresh install answered a plain path")
        return status == 403

    if variant == "own CA":
        replica.wait_for_log("certificate in use")
    eventually(is_refused_for_good)
    token = eventually(lambda: cluster.get(VALIDATING) and cluster.get(MUTATING) and registered_token(product))
    head, serial, digest = token.rsplit("-", 2)
    wrong = ["", token[:-1], f"{head}-{serial}-{digest[::-1]}", f"{head}-{int(serial) + 1}-{digest}", token.upper()]
    assert {status_for(replica, prefix, path) for prefix in wrong for path in PATHS} == {403}
    assert replica.request("POST", "/validate", b"{ not JSON").status == 403
    assert replica.metric("callers_refused_total") > len(wrong) * len(PATHS)
    assert not replica.metric("reviews_total") and replica.request("GET", "/healthz").status == 200

    if "--shadow" in flags:
        configuration = cluster.get(VALIDATING)
        for hook in configuration["webhooks"]:
            hook["clientConfig"]["caBundle"] = b64encode(ca.read_bytes()).decode()
        assert cluster.request("PUT", VALIDATING, configuration).ok
        eventually(lambda: product.try_pod().ok and replica.logs("denied"))
    else:
        wait_until_enforced(product)
    assert {replica.request("POST", token + path, review(pod())).status for path in PATHS} == {200}
    assert "forged" not in replica.log_text() + json.dumps(cluster.get("/api/v1/events"))


async def test_the_token_changes_and_no_write_fails_even_on_a_replica_that_is_cut_off(product, tmp_path):
    cluster, flags = product.cluster, ("--token-rotation=2s", "--log-level=debug")
    tokens = []

    def exercise(relay, cut_off):
        # A stall of this process holds calls up in the balancer. It must hold up the end of their tokens too.
        leader = product.start(*flags, f"--kubeconfig={steady.kubeconfig}")
        wait_until_enforced(product)
        stranded = product.start(*flags, f"--kubeconfig={relay.kubeconfig}")
        assert stranded.allows(pod(labels={"team": "a"}), "/mutate")
        # It goes on answering that lookup only from a watch.
        eventually(lambda: stranded.metric("lookup_watches", state="synced") == 1)
        tokens.append(registered_token(product))
        cut_off()
        eventually(lambda: stranded.metric("cluster_stale"))
        writes_before = leader.metric("webhook_writes_total")
        with SteadyWrites(cluster, also_fails_open=True):

            def status_of_the_last_token():
                """An API server that lags behind still sends it. False if a stall let it end before we asked."""
                last = Keyring.of(cluster.get(VALIDATING))
                tokens.append(eventually(lambda: (now := registered_token(product)) != last.prefix and now))
                status = status_for(leader, last.prefix)
                keyrings = [Keyring.of(cluster.get(path)) for path in (VALIDATING, MUTATING)]
                return all(keyring.oldest <= last.serial for keyring in keyrings) and status

            assert eventually(status_of_the_last_token) == 200

            def first_token_has_ended():
                assert status_for(stranded, registered_token(product)) == 200
                return status_for(leader, tokens[0]) == status_for(stranded, tokens[0]) == 403

            eventually(first_token_has_ended)
        assert leader.metric("webhook_writes_total") == writes_before and leader.metric("token_writes_total") >= 4
        return leader, stranded

    async with Relay(cluster, tmp_path) as relay, Relay(cluster, tmp_path) as steady:
        loop = asyncio.get_running_loop()
        replicas = await asyncio.to_thread(exercise, relay, lambda: loop.call_soon_threadsafe(relay.become, "closed"))
    doctor = [*COMMAND, "doctor", f"--kubeconfig={cluster.kubeconfig}", "--no-probe", "--output=json"]
    shown = subprocess.run(doctor, capture_output=True, text=True, check=False).stdout
    assert json.loads(shown)
    shown += "".join(replica.log_text() + replica.get("/metrics").text for replica in replicas)
    shown += json.dumps([cluster.get("/apis/kyverno.io/v1/clusterpolicies"), cluster.get("/api/v1/events")])
    secrets = [token[-32:] for token in tokens] + Keyring.of(cluster.get(VALIDATING)).keys
    assert not [secret for secret in secrets if secret in shown]


def test_the_token_that_an_outage_showed_to_users_is_replaced_at_once(product):
    product.start()
    wait_until_enforced(product)
    product.stop_all()
    shown = registered_token(product)
    assert shown in product.try_pod().message
    replica = product.start()
    eventually(lambda: registered_token(product) != shown)
    # It has just started, and still knows the token of an API server that lags behind.
    assert status_for(replica, shown) == 200 and status_for(replica, "") == 403
