"""Several replicas behind a balancer, while things are killed, rotated and restarted."""

import asyncio
import signal
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import pytest

from proxy.control.certificates.issue import CLOCK_SKEW
from proxy.kube import informer
from proxy.kube.client import KubeClient
from tests.support.cluster import Cluster
from tests.support.in_process import in_process
from tests.support.installed import LEASE, NAME, SECRET, VALIDATING, Installed
from tests.support.reviews import config_map, label_policy, pod, review
from tests.support.steady_writes import SteadyWrites
from tests.support.waiting import eventually, soon

# A call that a stall holds up for longer than the shutdown delay would be lost.
FLAGS = ("--shutdown-delay=6s", "--certificate-overlap=2s")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as own:
        yield own


@pytest.fixture(scope="module")
def product(cluster):
    with Installed(cluster) as installed:
        with ThreadPoolExecutor() as pool:  # Both at once, so that they race for the Lease and the Secret.
            list(pool.map(lambda _: installed.start(*FLAGS), range(2)))
        installed.enforce(label_policy())
        eventually(lambda: not any(replica.allows(pod()) for replica in installed.running))
        installed.wait_for_denial()
        yield installed


def authorities(cluster):
    bundles = {hook["clientConfig"]["caBundle"] for hook in cluster.get(VALIDATING)["webhooks"]}
    return {part for bundle in bundles for part in b64decode(bundle).split(b"-----BEGIN") if part}


def test_one_replica_leads_and_it_alone_writes(product, cluster):
    leader = product.leader()
    (other,) = set(product.running) - {leader}
    assert other.metric("leader") == 0 and other.metric("webhook_writes_total") == 0
    assert cluster.get(LEASE)["spec"]["holderIdentity"] == leader.logs("leading")[-1]["identity"]


def test_killing_the_leader_fails_no_write_and_a_new_replica_needs_no_leader(product, cluster):
    leader = product.leader()
    with SteadyWrites(cluster) as writes:
        # The API server never retries a call, so one that is inside a process as it dies is lost whatever we do.
        with writes.turns[0], writes.turns[1]:
            leader.kill()
            product.balancer.drop_connections()
        product.leave_lease_to_the_dead(3600)
        before = cluster.get(VALIDATING)["metadata"]["generation"]
        newcomer = product.start(*FLAGS)
        assert not newcomer.allows(pod()) and newcomer.allows(pod(labels={"team": "a"}))
        product.store(label_policy(name="services", kinds=["v1/Service"]))
        for replica in product.running:
            eventually(lambda replica=replica: replica.metric("webhooks_out_of_date") == 1)
            assert replica.metric("leader") == 0
        assert cluster.get(VALIDATING)["metadata"]["generation"] == before

        product.leave_lease_to_the_dead(1)
        product.wait_for_status(label_policy(name="services"), "Succeeded")
    assert {"pods", "services"} <= product.resources()
    assert sum(replica.metric("webhook_writes_total") for replica in product.running) == 1


@pytest.mark.parametrize("cause", ["annotation", "deletion"])
def test_rotating_the_ca_fails_no_write(product, cluster, cause):
    old = authorities(cluster)
    installed = {replica: len(replica.logs("certificate in use")) for replica in product.running}
    with SteadyWrites(cluster) as writes:
        if cause == "annotation":
            assert cluster.request("PATCH", SECRET, {"metadata": {"annotations": {"admission-proxy/rotate": ""}}}).ok
        else:
            assert cluster.request("DELETE", SECRET).ok

        def old_authority_is_gone():
            with writes.turns[0], writes.turns[1]:  # Only a new connection shows whether the certificate is trusted.
                product.balancer.drop_connections()
            writes.go_on(2)
            return old.isdisjoint(authorities(cluster))

        eventually(old_authority_is_gone)
    eventually(lambda: all(len(each.logs("certificate in use")) == count + 1 for each, count in installed.items()))
    assert set(cluster.get(SECRET)["data"]) == {"ca.crt", "tls.crt", "tls.key"}
    assert 0 <= product.leader().metric("serving_certificate_age_seconds") - CLOCK_SKEW.total_seconds() < 600


def test_restarting_each_replica_in_turn_fails_no_write(product, cluster):
    before, old = product.token(), product.running
    with SteadyWrites(cluster) as writes:
        for replica in old:
            replica.process.terminate()
            product.start(*FLAGS)
        for replica in old:
            assert replica.process.wait(timeout=60) == 0
            writes.go_on()
    eventually(lambda: product.leader().metric("token_writes_total") and product.token() != before)
    assert not any(replica.metric("webhook_writes_total") for replica in product.running)


class ResumingClient(KubeClient):
    """Its watches of policies are short, and the next one waits while `may_resume` is clear."""

    def __init__(self, credentials):
        super().__init__(credentials)
        self.may_resume = asyncio.Event()
        self.may_resume.set()
        self.waiting = False
        self.received = b""

    @asynccontextmanager
    async def watch(self, path, version, *, seconds, **options):
        if path.endswith("/clusterpolicies"):
            seconds, self.waiting = 2, not self.may_resume.is_set()
            await self.may_resume.wait()
        async with super().watch(path, version, seconds=seconds, **options) as lines:
            yield self._noted(lines) if path.endswith("/clusterpolicies") else lines

    async def _noted(self, lines):
        async for line in lines:
            self.received += line
            yield line


async def test_nothing_is_missed_across_an_api_server_restart_and_a_410(product, cluster, monkeypatch):
    monkeypatch.setattr(informer, "_LONGEST_OPENING", 600)  # A watch is held back for all of the restart.
    early, late = label_policy(name="early", kinds=["Secret"]), label_policy(name="late", kinds=["Secret"])
    product.store(early)
    client = await ResumingClient.connect(product.kubeconfig)
    async with in_process(client) as resuming:
        await soon(lambda: "early" in resuming.policies)
        client.may_resume.clear()
        await soon(lambda: client.waiting)
        cluster.delete(early)  # The restart leaves no history in which its next watch could find this.
        product.enforce(late)
        cluster.stop_apiserver()
        replicas, product.balancer.replicas = product.running, []
        try:
            for replica in replicas:
                eventually(lambda replica=replica: replica.metric("cluster_stale") == 1)
                assert replica.ready and not replica.allows(pod())
                replica.process.send_signal(signal.SIGSTOP)
            await asyncio.to_thread(cluster.start_apiserver)
            # These changes come while no replica watches. With none to reach, the policy check fails open at once.
            cluster.delete(late)
            product.store(label_policy("owner", kinds=["ConfigMap"]))
        finally:
            for replica in replicas:
                replica.process.send_signal(signal.SIGCONT)
            product.balancer.replicas = replicas
        assert "early" in resuming.policies and b'"code":410' not in client.received
        client.may_resume.set()
        await soon(lambda: "require-owner" in resuming.policies)
        assert b'"code":410' in client.received and not {"early", "late"} & resuming.policies
    for replica in product.running:
        eventually(lambda replica=replica: not replica.allows(config_map()) and replica.metric("cluster_stale") == 0)
    eventually(lambda: "owner" in cluster.create(config_map(), dry_run=True).message)
    eventually(lambda: "secrets" not in product.resources())
    assert "blocked" in product.try_pod().message


def test_a_replica_that_cannot_read_policies_stays_unready_and_never_leads(product, cluster):
    role = f"/apis/rbac.authorization.k8s.io/v1/clusterroles/{NAME}"
    ask = ("auth", "can-i", "list", "clusterpolicies.kyverno.io", f"--as=system:serviceaccount:{NAME}:{NAME}")
    product.stop_all()
    rules, registered = cluster.get(role)["rules"], cluster.get(VALIDATING)["webhooks"]
    assert cluster.request("PATCH", role, {"rules": [r for r in rules if "kyverno.io" not in r["apiGroups"]]}).ok
    eventually(lambda: cluster.kubectl(*ask, check=False).stdout.startswith("no"))
    replica = product.start(*FLAGS, wait=False)
    replica.wait_for_log("watch failed", resource="/apis/kyverno.io/v1/clusterpolicies")
    replica.wait_for_log("certificate in use")
    assert not replica.ready and replica.metric("leader") == 0
    assert replica.request("POST", product.token() + "/validate/fail", review(pod())).status == 503
    assert cluster.get(VALIDATING)["webhooks"] == registered

    assert cluster.request("PATCH", role, {"rules": rules}).ok
    product.wait_for_denial()
