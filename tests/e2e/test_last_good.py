"""Bad edits and oversized namespaces, with real replicas under the chart's rights."""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import pytest

from proxy.control.webhooks.render import POLICY_HOOK
from proxy.sources.cluster.last_good import LABEL
from tests.support.cluster import Cluster
from tests.support.installed import LEASE, NAME, VALIDATING, Installed, crd, ready_condition
from tests.support.ports import free_port
from tests.support.proxy import COMMAND, Proxy
from tests.support.reviews import config_map, label_policy, message_of, pod, policy
from tests.support.waiting import eventually

RECORDS = f"/apis/apps/v1/namespaces/{NAME}/controllerrevisions"
LIMIT = "--max-namespace-policy-size=1Mi"
UNCALLED = f"--service-port={free_port()}"
"""No call of the API server reaches a replica, so the check at `kubectl apply` fails open."""
OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as own:
        yield own


@pytest.fixture(scope="module")
def installed(cluster):
    with Installed(cluster) as installation:
        # As in Kyverno's CRD, the status has no room for fields of ours.
        status = {"type": "object", "properties": {"conditions": {"type": "array", "items": OPEN}}}
        schema = {"type": "object", "properties": {"spec": OPEN, "status": status}}
        strict = crd("kyverno.io", "ClusterPolicy", "clusterpolicies", scope="Cluster", schema=schema, status=True)
        path = cluster.path_of(strict)
        assert cluster.request("PATCH", path, {"spec": {"versions": strict["spec"]["versions"]}}).ok
        yield installation


@pytest.fixture
def product(installed, cluster):
    if not installed.running:
        installed.start(LIMIT, UNCALLED)
    yield installed
    installed.remove_policies()
    eventually(lambda: not records(cluster))
    for replica in installed.running:
        assert "forbidden" not in replica.log_text() and "Traceback" not in replica.log_text()


def records(cluster):
    return cluster.get(RECORDS)["items"]


def misspelt(document):
    broken = deepcopy(document)
    broken["spec"]["rules"][0]["match"] = {"any": [{"resources": {"knids": ["Pod"]}}]}
    return broken


def wants(replica, namespace="default"):
    """The labels of which each alone gets a Pod admitted."""
    labels = ("none", "one", "two")
    return [label for label in labels if replica.allows(pod(namespace=namespace, labels={label: "a"}))]


def sized(name, namespace, rules):
    document = label_policy("one", name=name, namespace=namespace)
    document["spec"]["rules"] = [document["spec"]["rules"][0] | {"name": f"r{n}"} for n in range(rules)]
    return document


def test_a_bad_edit_leaves_the_last_good_version_on_every_replica_whenever_it_started(product, cluster):
    good = label_policy("one", name="labels")
    # It is past what a ConfigMap holds, and what the small reader below keeps of a watch, so that must read it again.
    good["spec"]["rules"][0]["context"] = [{"name": "bulk", "variable": {"value": "x" * 1_200_000}}]
    entry = {"apiVersion": "kyverno.io/v2", "kind": "GlobalContextEntry", "metadata": {"name": "spaces"}}
    context = [{"name": "spaces", "globalReference": {"name": "spaces", "jmesPath": "length(@)"}}]
    none = {"deny": {"conditions": [{"key": "{{ spaces }}", "operator": "Equals", "value": 0}]}}
    product.enforce(entry | {"spec": {"kubernetesResource": {"version": "v1", "resource": "namespaces"}}})
    product.enforce(policy("reads", kinds=["ConfigMap"], context=context, validate=none))
    product.enforce(good)

    product.stop_all()
    product.store(misspelt(good))
    product.store(entry | {"spec": {"kubernetesResource": {"version": "v1", "resuorce": "namespaces"}}})
    stored = records(cluster)
    reading = (f"--kubeconfig={product.kubeconfig}", "--max-memory=160Mi")
    with ThreadPoolExecutor() as threads:
        starting = threads.submit(product.start, LIMIT, UNCALLED)
        with Proxy(*reading) as reader:
            for replica in (reader, starting.result()):
                assert wants(replica) == ["one"]
                assert replica.allows(config_map())
    assert "last good version" in product.wait_for_status(good, "Invalid")["message"]

    # What changes no verdict causes no write, and nothing of ours is put on the policy.
    assert cluster.request("PATCH", cluster.path_of(good), {"metadata": {"annotations": {"note": "a"}}}).ok
    product.enforce(label_policy(name="later", kinds=["Service"]))
    assert [each for each in records(cluster) if each["data"]["metadata"]["name"] != "later"] == stored
    assert cluster.get(cluster.path_of(good))["metadata"]["annotations"] == {"note": "a"}
    assert all(each["metadata"]["labels"] == {LABEL: NAME} for each in stored)


def test_replicas_that_saw_two_quick_edits_differently_agree(product, cluster):
    product.enforce(label_policy("one", name="labels"))
    leader, follower = product.leader(), product.start(LIMIT, UNCALLED)
    product.leave_lease_to_the_dead(3600)
    eventually(lambda: not leader.metric("leader"))
    leader.kill()
    follower.process.send_signal(signal.SIGSTOP)  # It gets both edits in one go.
    product.store(label_policy("two", name="labels"))
    product.store(misspelt(label_policy("two", name="labels")))
    try:
        late = product.start(LIMIT, UNCALLED)
        assert wants(late) == ["one"]
    finally:
        follower.process.send_signal(signal.SIGCONT)
    eventually(lambda: wants(follower) == wants(late) == ["two"])
    assert cluster.request("PATCH", LEASE, {"spec": {"holderIdentity": ""}}).ok
    eventually(lambda: len(records(cluster)) == 1)
    follower.stop()


def test_a_new_policy_of_an_old_name_inherits_nothing_and_refuses_what_it_cannot_judge(product, cluster):
    good = label_policy("one", name="labels")
    product.enforce(good)
    cluster.delete(good)
    product.store(misspelt(good))
    assert "last good" not in product.wait_for_status(good, "Invalid")["message"]
    assert wants(product.leader()) == []


def test_sidecars_keep_what_they_saw_and_take_no_version_from_their_own_namespace(product, cluster, namespace):
    good = label_policy("one", name="labels", namespace=namespace)
    product.enforce(good)
    flags = (f"--kubeconfig={cluster.kubeconfig}", f"--namespace={namespace}", f"--install-namespace={namespace}")
    (forged,) = records(cluster)
    forged["metadata"] = {"name": "forged", "namespace": namespace, "labels": forged["metadata"]["labels"]}
    forged["data"]["spec"]["validationFailureAction"] = "Audit"
    assert cluster.create(forged | {"apiVersion": "apps/v1", "kind": "ControllerRevision"}).ok
    with Proxy(*flags) as early:
        assert wants(early, namespace) == ["one"]
        product.store(misspelt(good))
        with Proxy(*flags) as late:
            early.wait_for_log("policy object is not ready")
            assert (wants(early, namespace), wants(late, namespace)) == (["one"], [])
    product.wait_for_status(good, "Invalid")
    assert wants(product.leader(), namespace) == ["one"]


def test_a_namespace_is_held_to_its_limit_at_load_and_at_apply(product, cluster, namespace):
    oldest, second, grown = sized("a", namespace, 12), sized("b", namespace, 12), sized("a", namespace, 2000)
    product.enforce(oldest)
    product.store(second)
    product.store(grown)
    product.enforce(label_policy("two", namespace="default"))
    assert "last good version" in product.wait_for_status(grown, "NeedsSetting")["message"]
    message = product.wait_for_status(second, "NeedsSetting")["message"]
    assert "are refused" in message and "1Mi of memory (--max-namespace-policy-size)" in message

    with Proxy(f"--kubeconfig={product.kubeconfig}", LIMIT) as late:
        for replica in (product.leader(), late):
            assert "size limit" in message_of(replica.review(pod(namespace=namespace, labels={"one": "a"})))
            assert replica.allows(config_map(namespace=namespace))
            assert wants(replica) == ["two"]
        assert "--max-namespace-policy-size" in message_of(late.review(sized("c", namespace, 12), "/policies"))
        assert late.allows(sized("c", "default", 12), "/policies")

    cluster.delete(oldest)
    product.wait_for_status(second, "Succeeded")
    assert wants(product.leader(), namespace) == ["one"]


def test_a_new_image_with_no_right_to_store_versions_is_ready_and_enforces(installed, cluster):
    path = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{NAME}/roles/{NAME}"
    rules, good = cluster.get(path)["rules"], label_policy("one", name="labels")
    installed.stop_all()
    fewer = [rule for rule in rules if "controllerrevisions" not in rule["resources"]]
    assert cluster.request("PATCH", path, {"rules": fewer}).ok
    try:
        replica = installed.start(LIMIT, UNCALLED)
        installed.enforce(good)
        installed.store(misspelt(good))
        installed.wait_for_status(good, "Invalid")
        assert wants(replica) == ["one"] and not records(cluster)
    finally:
        installed.stop_all()
        installed.remove_policies()
        assert cluster.request("PATCH", path, {"rules": rules}).ok


def test_exceptions_count_without_cluster_policies(product, cluster):
    product.stop_all()
    unread = label_policy("two")
    product.store(unread)
    spec = {
        "exceptions": [{"policyName": "require-one", "ruleNames": ["*"]}],
        "match": {"any": [{"resources": {"kinds": ["Pod"], "names": ["legacy"]}}]},
    }
    metadata = {"name": "legacy", "namespace": "default"}
    exception = {"apiVersion": "kyverno.io/v2", "kind": "PolicyException", "metadata": metadata, "spec": spec}
    replica = product.start("--no-cluster-policies", "--exception-namespace=default", policies=[label_policy("one")])
    product.enforce(exception)
    assert replica.allows(pod("legacy")) and wants(replica) == ["one"]
    assert ready_condition(cluster.get(cluster.path_of(unread))) == {}

    def checked():
        rules = [
            rule
            for hook in cluster.get(VALIDATING)["webhooks"]
            if hook["name"] == POLICY_HOOK
            for rule in hook["rules"]
        ]
        return {name for rule in rules for name in rule["resources"]}

    eventually(lambda: checked() == {"policyexceptions"})


@pytest.mark.parametrize(
    ("flags", "cause"), [((), "needs a cluster"), (("--namespace=a",), 'a sidecar reads only "a"')]
)
def test_an_exception_namespace_that_can_have_no_effect_is_an_error(flags, cause):
    command = [*COMMAND, "serve", "--exception-namespace=b", "--listen=127.0.0.1:0", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and cause in done.stdout + done.stderr
