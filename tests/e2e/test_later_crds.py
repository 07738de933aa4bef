"""Kyverno's CRDs in a later version, which fill in a field that we do not know."""

import subprocess
import sys

import pytest

from proxy.kube.client import KubeClient
from tests.support.cluster import Cluster
from tests.support.in_process import in_process
from tests.support.installed import NAME, Installed, crd
from tests.support.reviews import label_policy
from tests.support.waiting import eventually, soon

OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
RECORDS = f"/apis/apps/v1/namespaces/{NAME}/controllerrevisions"


def definition(kind="ClusterPolicy", plural="clusterpolicies", scope="Cluster", **rule_fields):
    rules = {"type": "array", "items": OPEN | {"properties": rule_fields}}
    schema = OPEN | {"properties": {"spec": OPEN | {"properties": {"rules": rules}}}}
    return crd("kyverno.io", kind, plural, scope=scope, schema=schema, status=True)


@pytest.mark.slow
def test_a_default_that_we_do_not_know_breaks_no_policy_and_another_value_is_refused(tmp_path):
    with Cluster(tmp_path) as cluster, Installed(cluster, crds=False) as product:
        cluster.apply(definition())
        product.start()
        earlier = label_policy("earlier", name="earlier")
        product.enforce(earlier)

        cluster.apply(definition(pace={"type": "string", "default": "Brisk"}))
        eventually(lambda: "pace" in cluster.get(cluster.path_of(earlier))["spec"]["rules"][0])
        product.enforce(label_policy("later", name="later"))
        chosen = label_policy(name="chosen")
        chosen["spec"]["rules"][0]["pace"] = "Slow"
        eventually(lambda: 'unknown field "pace"' in cluster.create(chosen, dry_run=True).message)

        product.stop_all()
        replica = product.start()
        assert replica.metric("cluster_policies_not_ready") == 0
        assert replica.logs("a default of the cluster's CRD is not known", field="spec.rules[0].pace")
        eventually(lambda: product.try_pod(labels={"earlier": "a", "later": "a"}).ok)
        product.wait_for_denial("later")
        # The record holds the object as it is stored, or it would never match and be written without end.
        records = [each["data"] for each in cluster.get(RECORDS)["items"]]
        assert [each["spec"]["rules"][0]["pace"] for each in records if each["metadata"]["name"] == "later"] == [
            "Brisk"
        ]

        for command in ("migrate",), ("check", "--cluster"):
            arguments = [sys.executable, "-m", "proxy", *command, f"--kubeconfig={cluster.kubeconfig}"]
            done = subprocess.run(arguments, capture_output=True, text=True)
            assert done.returncode == 0 and "unknown field" not in done.stdout, done.stdout + done.stderr


@pytest.mark.slow
async def test_a_sidecar_passes_over_such_a_default_though_it_may_not_read_crds(tmp_path):
    with Cluster(tmp_path) as cluster:
        cluster.apply(definition("Policy", "policies", "Namespaced", pace={"type": "string", "default": "Brisk"}))
        eventually(lambda: cluster.create(label_policy(namespace="default")).ok)
        cluster.kubectl("create", "role", "reads", "--verb=list,watch", "--resource=policies.kyverno.io")
        cluster.kubectl("create", "rolebinding", "reads", "--role=reads", "--user=alice")
        client = await KubeClient.connect(cluster.kubeconfig, "alice")
        async with in_process(client, sidecar_namespace="default") as sidecar:
            await soon(lambda: sidecar.policies)
            assert [each.problems for each in sidecar.control.snapshot().policies] == [[]]
