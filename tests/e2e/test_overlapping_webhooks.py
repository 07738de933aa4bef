"""Writes that several of our webhooks match, and policies that ask more of a configuration than it can hold."""

import json

import pytest

from proxy.review.notes import NOTE_PREFIX
from tests.support.cluster import Cluster
from tests.support.installed import Installed, crd
from tests.support.reviews import label_policy, pod, policy
from tests.support.waiting import eventually

BLOCKED = "blocked due to the following policies"
STAMP = {"patchStrategicMerge": {"metadata": {"labels": {"stamped": "yes"}}}}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as own:
        yield own


@pytest.fixture(scope="module")
def installed(cluster):
    with Installed(cluster) as installation:
        installation.start()
        yield installation


@pytest.fixture
def product(installed):
    yield installed
    installed.remove_policies()
    assert "Traceback" not in installed.running[0].log_text()


def appending(path, value):
    return {"patchesJson6902": json.dumps([{"op": "add", "path": f"{path}/-", "value": value}])}


@pytest.mark.parametrize("query", ["", "?dryRun=All"])
def test_a_mutation_that_names_a_status_runs_once_beside_a_rule_for_its_object(product, cluster, namespace, query):
    document = pod(namespace=namespace)
    assert cluster.create(document).ok
    product.enforce(policy("stamp", mutate=STAMP))
    mark = appending("/status/conditions", {"type": "Seen", "status": "True"})
    product.enforce(policy("mark", kinds=["Pod/status"], namespace=namespace, mutate=mark))
    change = {"metadata": {"labels": {"a": "b"}}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    stored = cluster.request("PATCH", f"{cluster.path_of(document)}/status{query}", change).body
    assert [each["type"] for each in stored["status"]["conditions"]] == ["Ready", "Seen"]
    assert stored["metadata"]["labels"]["stamped"] == "yes" and "selfLink" not in stored["metadata"]


@pytest.mark.parametrize("note", ["", "[", '{"FAIL/v1": []}', '{"FAIL/v1": ["u", "s", 0, [], "", {}]}'])
def test_a_note_that_comes_with_an_update_counts_for_nothing(product, cluster, namespace, note):
    document = pod(namespace=namespace)
    assert cluster.create(document).ok
    product.enforce(policy(namespace=namespace, mutate=appending("/metadata/finalizers", "a.example/kept")))
    change = {"metadata": {"selfLink": NOTE_PREFIX + note, "finalizers": ["a.example/mine"]}}
    metadata = cluster.request("PATCH", cluster.path_of(document), change).body["metadata"]
    assert metadata["finalizers"] == ["a.example/mine", "a.example/kept"] and "selfLink" not in metadata


def refusing(version, namespace):
    rule = {"apiGroups": ["shop.example"], "apiVersions": [version], "resources": ["tills"], "operations": ["CREATE"]}
    validation = {"expression": f"object.metadata.name != 'refused-by-{version}'"}
    return {
        "apiVersion": "policies.kyverno.io/v1",
        "kind": "NamespacedValidatingPolicy" if namespace else "ValidatingPolicy",
        "metadata": {"name": version} | ({"namespace": namespace} if namespace else {}),
        "spec": {"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]},
    }


@pytest.mark.parametrize("namespaced", [False, True])
def test_a_cel_policy_cannot_be_dodged_in_a_version_that_another_names(product, cluster, namespace, namespaced):
    versions = ("v1", "v2", "v3")
    cluster.apply(crd("shop.example", "Till", "tills", versions))
    product.enforce(refusing("v1", ""))
    product.enforce(refusing("v2", namespace * namespaced))

    def admitted():
        tills = [
            {"apiVersion": f"shop.example/{sent}", "kind": "Till", "metadata": {"name": name, "namespace": namespace}}
            for sent in versions
            for name in ("refused-by-v1", "refused-by-v2", "other")
        ]
        return [till["metadata"]["name"] for till in tills if cluster.create(till, dry_run=True).ok]

    eventually(lambda: admitted() == ["other"] * 3)


def test_more_namespaces_than_a_configuration_holds_stop_no_registration(product, cluster, namespace):
    """Each name is written once for Pods, and again for the metadata that comes with their status."""
    names = [f"{index:063}" for index in range(14_000)]
    listing = {"resources": {"kinds": ["Pod"], "namespaces": [*names, namespace]}}
    product.store(label_policy(match=listing))
    eventually(lambda: BLOCKED in product.try_pod(namespace).message, timeout=90)
    assert product.try_pod().ok and product.leader().logs("webhooks widened to fit in etcd")
