"""Installing and removing, by both methods, on a real control plane with its controllers."""

import json
import subprocess

import pytest
import yaml

from tests.support.cluster import Cluster
from tests.support.installed import LEASE, MANIFESTS, MUTATING, NAME, SECRET, VALIDATING, Installed, crd
from tests.support.proxy import COMMAND
from tests.support.reviews import label_policy, policy
from tests.support.waiting import eventually
from tests.tools.manifests import CHART, helm, render

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
DEPLOYMENT = f"/apis/apps/v1/namespaces/{NAME}/deployments/{NAME}"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), controllers=True) as running:
        yield running


@pytest.fixture(scope="module")
def theirs(cluster):
    """A function that reads what was there before us: two CRDs, as Kyverno's chart leaves them, and their policies."""
    definitions = [
        crd("kyverno.io", "ClusterPolicy", "clusterpolicies", scope="Cluster", status=True),
        crd("kyverno.io", "Policy", "policies", status=True),
    ]
    for each in definitions:
        cluster.kubectl("apply", "--server-side", "--field-manager=helm", "-f-", input=json.dumps(each))
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAME}})
    in_the_way = policy("keep-roles", kinds=["ClusterRole", "ClusterRoleBinding"], validate={"deny": {}})
    in_the_way["spec"]["rules"][0]["match"]["any"][0]["resources"]["operations"] = ["DELETE"]
    policies = [label_policy(), label_policy(namespace=NAME), in_the_way]
    for each in policies:
        cluster.apply(each)

    def read():
        stored = [cluster.get(cluster.path_of(each)) for each in (*definitions, *policies)]
        kept = ("uid", "generation", "labels", "annotations", "deletionTimestamp")
        return [(each["spec"], *map(each["metadata"].get, kept)) for each in stored]

    return read


def with_helm(cluster, command, *flags):
    chart = () if command == "uninstall" else (CHART,)
    return helm(command, NAME, *chart, f"--namespace={NAME}", f"--kubeconfig={cluster.kubeconfig}", *flags)


def unregister(installed):
    subprocess.run([*COMMAND, "unregister", f"--kubeconfig={installed.kubeconfig}"], check=True)


def assert_gone_for_good(cluster, installed, replica):
    """While a replica still runs, as a Pod does through its grace period."""
    errors = replica.metric("control_errors_total")
    eventually(lambda: replica.metric("control_errors_total") > errors)
    eventually(lambda: cluster.get(VALIDATING) is None and cluster.get(MUTATING) is None)
    eventually(lambda: installed.try_pod().ok)
    assert NAME not in cluster.kubectl("get", "clusterroles,clusterrolebindings", "-o", "name").stdout
    shipped = {each["metadata"]["name"] for each in yaml.safe_load_all((MANIFESTS / "crds.yaml").read_text())}
    assert {each["metadata"]["name"] for each in cluster.get(CRDS)["items"]} == shipped


@pytest.mark.parametrize("hook_runs", [False, True])
def test_helm_installs_upgrades_and_removes(cluster, theirs, hook_runs):
    before = theirs()
    with_helm(cluster, "install", "--set=ports.webhook=8443")  # As release 0.1.0 did.
    with Installed(cluster, crds=False, manifest=False) as installed:
        replica = installed.start()
        installed.wait_for_denial()
        # What a replica makes anew must stand in the way of no upgrade, removal or later install.
        for path in (VALIDATING, SECRET, LEASE):
            cluster.request("DELETE", path)
        eventually(lambda: installed.resources() and cluster.get(SECRET) and cluster.get(LEASE))
        if hook_runs:
            cluster.kubectl("scale", f"--namespace={NAME}", f"deployment/{NAME}", "--replicas=4")
            with_helm(cluster, "upgrade", "--set=image.tag=next")
            assert cluster.get(DEPLOYMENT)["spec"]["replicas"] == 4
            assert "--listen=:8443" in cluster.get(DEPLOYMENT)["spec"]["template"]["spec"]["containers"][0]["args"]
            assert "pods" in installed.resources()
            unregister(installed)  # The hook's command. No Pod runs here.
        with_helm(cluster, "uninstall", "--no-hooks")
        assert_gone_for_good(cluster, installed, replica)
    assert theirs() == before


def test_kubectl_installs_upgrades_and_removes(cluster, theirs):
    before = theirs()
    assert "AlreadyExists" in cluster.kubectl("create", "-f", MANIFESTS / "crds.yaml", check=False).stderr
    with Installed(cluster, crds=False) as installed:
        replica = installed.start()
        installed.wait_for_denial()

        # The Namespace enforces Restricted, so the two replicas and the Pod of scan passed it.
        pods = f"/api/v1/namespaces/{NAME}/pods"
        eventually(
            lambda: len([p for p in cluster.get(pods)["items"] if "deletionTimestamp" not in p["metadata"]]) == 3
        )
        [job] = [each for each in render() if each["kind"] == "Job"]
        assert cluster.create(job, dry_run=True)[::2] == (201, [])

        def may(*words):
            account = f"--as=system:serviceaccount:{NAME}:{NAME}"
            return cluster.kubectl("auth", "can-i", account, *words, check=False).returncode == 0

        eventually(lambda: may("list", "ingresses", "--all-namespaces"))
        assert not may("get", "secrets", f"--namespace={NAME}")

        upgraded = (
            (MANIFESTS / "install.yaml").read_text().replace(f"image: {NAME}:", f"image: registry.example/{NAME}:")
        )
        cluster.kubectl("apply", "--server-side", "--force-conflicts", "-f-", input=upgraded)
        assert "pods" in installed.resources()
        cluster.kubectl("delete", "-f", MANIFESTS / "install.yaml", "-l", f"app.kubernetes.io/name={NAME}")
        assert_gone_for_good(cluster, installed, replica)
    assert theirs() == before
