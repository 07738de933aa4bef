"""Rolling upgrades from the real code of release 0.1.0, and a rollback to it, under constant writes."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from proxy.control.webhooks.tokens import prefix_of
from tests.support.cluster import Cluster
from tests.support.installed import LEASE, MUTATING, NAME, SECRET, VALIDATING, Installed, ready_condition
from tests.support.reviews import label_policy, pod, policy, review
from tests.support.steady_writes import SteadyWrites
from tests.support.waiting import eventually
from tests.tools.programs import ROOT

RELEASE = "daf49c4"
SWITCH = f"/api/v1/namespaces/{NAME}/configmaps/{NAME}-switch"
FLAGS = ("--shutdown-delay=1s", "--lease-duration=3s")
# A call that a stall holds up for longer than a rotation would be refused.
NEW_FLAGS = (*FLAGS, "--token-rotation=6s")
ROLL_CALL = 4
"""Seconds: the Lease's duration and the shutdown delay."""

RELEASED_READY = "InForce"
MINE = {"key": "mine", "operator": "Exists"}

# The second admits when its call fails. The third is what lets good Pods pass the fourth.
POLICIES = [
    label_policy(),
    label_policy("owner", kinds=["ConfigMap"], spec={"failurePolicy": "Ignore"}),
    policy("stamp", mutate={"patchStrategicMerge": {"metadata": {"labels": {"stamp": "yes"}}}}),
    label_policy("stamp"),
    policy(
        "append", mutate={"patchesJson6902": json.dumps([{"op": "add", "path": "/spec/tolerations/-", "value": MINE}])}
    ),
]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks commit {RELEASE}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.fixture
def product(released, tmp_path):
    """As the release's own manifests install it."""
    with Cluster(tmp_path) as cluster:
        cluster.kubectl("create", "-f", released / "k8s/crds.yaml")
        cluster.kubectl("apply", "--server-side", "-f", released / "k8s/install.yaml")
        with Installed(cluster, crds=False, manifest=False) as installed:
            yield installed


def apply_new_roles(product):
    """The whole manifest but the Service, which stands for the balancer here."""
    documents = (ROOT / "k8s/install.yaml").read_text().split("\n---\n")
    kept = "\n---\n".join(each for each in documents if "\nkind: Service\n" not in f"\n{each}")
    product.cluster.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", input=kept)


def start_two(product, *flags, **options):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda _: product.start(*flags, **options), range(2)))


def enforce_policies(product):
    for each in POLICIES:
        product.enforce(each, RELEASED_READY)
    product.wait_for_denial()
    eventually(lambda: product.try_pod(labels={"team": "a"}).ok)


def prefixes(product):
    return {prefix_of(hook) for path in (VALIDATING, MUTATING) for hook in product.cluster.get(path)["webhooks"]}


def times_appended(cluster):
    return {each["spec"]["tolerations"].count(MINE) for each in cluster.get("/api/v1/pods")["items"]}


def answers_plain(replica):
    return replica.request("POST", "/validate/fail", review(pod())).status == 200


def stays_plain(product):
    """For longer than it takes a leader to conclude that no old replica is left."""
    until = time.monotonic() + ROLL_CALL + 2
    while time.monotonic() < until:
        assert prefixes(product) == {""}
        time.sleep(0.1)


def becomes_closed(product):
    eventually(lambda: "" not in prefixes(product) and not any(map(answers_plain, product.running)), timeout=60)
    assert not any(replica.metric("callers_unchecked") for replica in product.running)


def begin_to_stop(product, writes, replica):
    """A call that a stall holds up past so short a shutdown delay would be lost, so its connections go at once."""
    with writes.turns[0], writes.turns[1]:
        replica.process.terminate()
        replica.wait_for_log("shutting down")
        product.balancer.drop_connections()


def end_well(replicas):
    return not any(replica.process.wait(timeout=60) for replica in replicas)


def errors_of(replica):
    """All but the timeouts that a stall causes under so short a Lease."""
    lines = replica.logs(level="error")
    return [line for line in lines if (line.get("task"), line.get("cause")) != ("lease", repr(TimeoutError()))]


def test_behind_a_service_with_an_old_leader_all_that_was_stored_opens_and_a_rollback_works(product, released):
    cluster, settings = product.cluster, f"--config={released / 'config/admission-proxy.yaml'}"
    old = start_two(product, settings, *FLAGS, cwd=released)
    enforce_policies(product)
    assert cluster.request("PATCH", SWITCH, {"data": {"note": "kept"}}).ok
    old.sort(key=lambda replica: replica.metric("leader"))

    def stored():
        conditions = [ready_condition(cluster.get(cluster.path_of(each))) for each in POLICIES]
        statuses = [each | {"reason": None} for each in conditions]  # It changes, and is checked below.
        uids = [cluster.get(path)["metadata"]["uid"] for path in (SECRET, SWITCH, LEASE, VALIDATING, MUTATING)]
        return cluster.get(SECRET)["data"], cluster.get(SWITCH)["data"], statuses, uids

    before = stored()
    with SteadyWrites(cluster, also_fails_open=True) as writes:
        apply_new_roles(product)
        for replica in old:
            assert answers_plain(product.start(settings, *NEW_FLAGS))
            begin_to_stop(product, writes, replica)
        assert end_well(old)
        becomes_closed(product)
        for each in POLICIES:
            product.wait_for_status(each, "Succeeded")
        after = stored()
        assert all(after[0][key] == value for key, value in before[0].items()) and after[1:] == before[1:]
        assert not any(map(errors_of, product.running))
        assert times_appended(cluster) == {1}

        # The rollback of docs/install.md.
        with_tokens = product.running
        for replica in with_tokens:
            product.start(*NEW_FLAGS, "--no-caller-token")
            begin_to_stop(product, writes, replica)
        assert end_well(with_tokens)
        eventually(lambda: prefixes(product) == {""})
        new = product.running
        rolled_back = product.start(settings, *FLAGS, cwd=released)
        for replica in new:
            begin_to_stop(product, writes, replica)
        assert len(new) == 2 and end_well(new)
        eventually(lambda: rolled_back.metric("leader"))
        product.enforce(label_policy(name="services", kinds=["v1/Service"]), RELEASED_READY)
    assert rolled_back.request("POST", "/t-00000000-1-" + "0" * 32 + "/validate", review(pod())).status == 404


@pytest.mark.slow
def test_behind_a_url_a_new_leader_waits_for_old_replicas_that_show_in_only_one_way(product, released):
    """Under the release's roles, as when only the program is replaced."""
    cluster, url = product.cluster, f"--webhook-url=https://127.0.0.1:{product.balancer.port}"
    first = product.start(url, *FLAGS, cwd=released)
    enforce_policies(product)
    # It looks at the Lease once in an hour, as if it were cut off from the API server.
    absent = product.start(url, *FLAGS, "--lease-duration=10h", cwd=released)
    with SteadyWrites(cluster, also_fails_open=True):
        new = product.start(url, *NEW_FLAGS)
        assert first.stop() == 0
        new.wait_for_log("reviews need no token")
        stays_plain(product)

        # No connection of the leader's reaches this one, as with a balancer that goes by the caller's address.
        hidden = product.start(url, *FLAGS, cwd=released)
        product.balancer.replicas.remove(hidden)
        assert absent.stop() == 0
        hidden.wait_for_log("leading")
        eventually(lambda: not new.metric("leader"))
        assert prefixes(product) == {""}

        assert hidden.stop() == 0
        becomes_closed(product)
    assert times_appended(cluster) == {1}
    eventually(lambda: cluster.get(LEASE)["spec"]["holderIdentity"] == new.logs("leading")[-1]["identity"])

    # A rollback with no preparation fails calls, and mends itself once an old replica leads.
    product.start(url, *FLAGS, cwd=released)
    assert new.stop() == 0
    eventually(lambda: prefixes(product) == {""} and product.try_pod(labels={"team": "a"}).ok)
