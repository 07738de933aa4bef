"""One replica under the chart's ServiceAccount, called by a real API server."""

import asyncio
import subprocess
import threading

import pytest

from proxy.control.policy_conditions import Trouble, TroubleCondition
from proxy.control.webhooks.render import POLICY_HOOK
from proxy.kube.client import KubeClient
from proxy.values.kubernetes.virtual_resources import VIRTUAL_RESOURCES
from tests.support.cluster import Cluster
from tests.support.installed import LEASE, MUTATING, NAME, VALIDATING, Installed, crd, ready_condition
from tests.support.proxy import COMMAND
from tests.support.reviews import config_map, deployment, label_policy, pod, policy
from tests.support.stored_policies import as_stored
from tests.support.waiting import eventually

# Tests compare whole webhooks, and the token is part of them.
FLAGS = ("--exception-namespace=default", "--token-rotation=1h")
TEAM = {"team": "a"}
DENY = {"message": "nothing is allowed", "deny": {}}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as own:
        yield own


@pytest.fixture(scope="module")
def installed(cluster):
    with Installed(cluster) as installation:
        yield installation


@pytest.fixture
def product(installed):
    if not installed.running:
        installed.start(*FLAGS)
    eventually(lambda: "cannot be used" in installed.cluster.create(policy(validat={}), dry_run=True).message)
    yield installed
    installed.remove_policies()
    eventually(lambda: not any(replica.metric("policies") for replica in installed.running))
    # Far quicker than waiting for the leader to narrow them, which has its own tests.
    for path in (VALIDATING, MUTATING):
        eventually(lambda path=path: is_cleared(installed, path))
    for replica in installed.running:
        assert "forbidden" not in replica.log_text() and "Traceback" not in replica.log_text()


def is_cleared(installed, path):
    if not installed.hooks(path):
        return True
    kept = [hook for hook in installed.cluster.get(path)["webhooks"] if hook["name"] == POLICY_HOOK]
    installed.cluster.request("PATCH", path, {"webhooks": kept})
    return False


def exception(namespace="default", **metadata):
    spec = {
        "exceptions": [{"policyName": "require-team", "ruleNames": ["*"]}],
        "match": {"any": [{"resources": {"kinds": ["Pod"], "names": ["legacy"]}}]},
    }
    metadata = {"name": "legacy", "namespace": namespace, **metadata}
    return {"apiVersion": "kyverno.io/v2", "kind": "PolicyException", "metadata": metadata, "spec": spec}


def unregister(cluster, *flags):
    command = [*COMMAND, "unregister", f"--kubeconfig={cluster.kubeconfig}", *flags]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_policy_is_applied_edited_and_deleted(product, cluster):
    assert product.try_pod().ok
    first = label_policy("team", name="labels")
    product.enforce(first)
    product.wait_for_denial("team")
    assert product.try_pod(labels=TEAM).ok
    assert "blocked" in cluster.create(deployment(pod()), dry_run=True).message
    assert {"pods", "pods/ephemeralcontainers", "deployments", "cronjobs"} <= product.resources()
    assert not {"configmaps", "replicasets", "pods/status"} & product.resources()
    assert list(product.hooks()) == ["validate.fail", "validate.fail.metadata"]

    second = label_policy("owner", name="labels")
    product.enforce(second)
    assert "owner" in product.try_pod(labels=TEAM).message
    assert product.try_pod(labels={"owner": "b"}).ok
    stored = cluster.get(cluster.path_of(second))
    assert (stored["spec"], stored["metadata"]["generation"]) == (second["spec"], 2)

    cluster.delete(second)
    eventually(lambda: not product.hooks())
    assert product.try_pod().ok


def test_rules_that_cannot_deny_sit_on_the_webhook_that_fails_open(product):
    product.enforce(label_policy(name="audited", kinds=["ConfigMap"], action="Audit"))
    product.enforce(label_policy(name="lenient", kinds=["Secret"], spec={"failurePolicy": "Ignore"}))
    product.enforce(label_policy(name="strict", kinds=["v1/Service"]))
    assert product.resources("validate.ignore") == {"configmaps", "secrets"}
    assert product.resources("validate.fail") == {"services"}
    assert {name: hook["failurePolicy"] for name, hook in product.hooks().items()} == {
        "validate.fail": "Fail",
        "validate.fail.metadata": "Fail",
        "validate.ignore": "Ignore",
    }


def test_a_tenants_policy_reaches_only_its_namespace(product, cluster, namespace):
    product.enforce(policy(kinds=["*"], namespace=namespace, validate=DENY))
    product.wait_for_denial(namespace=namespace)
    assert list(product.hooks()) == ["validate.fail.metadata.namespaced", "validate.fail.namespaced"]
    selector = product.hooks()["validate.fail.namespaced"]["namespaceSelector"]["matchExpressions"]
    assert {"key": "kubernetes.io/metadata.name", "operator": "In", "values": [namespace]} in selector
    assert "namespaces" not in product.resources("validate.fail.namespaced")
    assert product.try_pod().ok


def test_a_namespace_that_no_rule_selects_is_not_sent_until_one_does(product, cluster, namespace):
    guarded = cluster.new_namespace({"guarded": "yes"})
    match = {"resources": {"kinds": ["Pod"], "namespaceSelector": {"matchLabels": {"guarded": "yes"}}}}
    product.enforce(label_policy(match=match))
    product.wait_for_denial(namespace=guarded)
    calls = product.leader().metric("reviews_total")
    assert product.try_pod(namespace).ok and product.leader().metric("reviews_total") == calls

    product.enforce(label_policy("owner"))
    product.wait_for_denial("owner", namespace)


def test_a_mutation_is_registered_and_an_append_happens_once(product):
    product.enforce(policy("label", mutate={"patchStrategicMerge": {"metadata": {"labels": TEAM}}}))
    assert product.hooks(MUTATING)["mutate.fail"]["reinvocationPolicy"] == "IfNeeded"
    patch = '[{"op": "add", "path": "/spec/containers/-", "value": {"name": "logs", "image": "logs:1"}}]'
    product.enforce(policy(mutate={"patchesJson6902": patch}))
    eventually(lambda: [each["name"] for each in product.try_pod().body["spec"]["containers"]][1:] == ["logs"])
    assert not product.hooks()


def test_an_ephemeral_container_is_no_way_round_a_rule_for_pods(product, cluster, namespace):
    running = pod(namespace=namespace)
    assert cluster.create(running).ok
    pattern = {"spec": {"=(ephemeralContainers)": [{"image": "registry.example/*"}]}}
    product.enforce(policy(validate={"pattern": pattern}))
    path = f"{cluster.path_of(running)}/ephemeralcontainers?dryRun=All"

    def debug(image):
        return cluster.request("PATCH", path, {"spec": {"ephemeralContainers": [{"name": "debug", "image": image}]}})

    eventually(lambda: "blocked" in debug("busybox").message)
    assert debug("registry.example/tools").ok


def test_another_version_is_no_way_round_a_rule_and_each_rule_sees_its_own(product, cluster):
    def scaler(version, **spec):
        target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
        spec = {"scaleTargetRef": target, "maxReplicas": 3, **spec}
        document = {"apiVersion": f"autoscaling/{version}", "kind": "HorizontalPodAutoscaler", "spec": spec}
        return cluster.create(document | {"metadata": {"name": "web"}}, dry_run=True)

    def cpu(percent):
        target = {"type": "Utilization", "averageUtilization": percent}
        return [{"type": "Resource", "resource": {"name": "cpu", "target": target}}]

    gentle = {"pattern": {"spec": {"targetCPUUtilizationPercentage": "<=70"}}}
    product.enforce(policy("old", kinds=["autoscaling/v1/HorizontalPodAutoscaler"], validate=gentle))
    eventually(lambda: "blocked" in scaler("v2", metrics=cpu(90)).message)

    # This one is written for v2, and would refuse the v1 form of any object.
    has_metrics = {"pattern": {"spec": {"metrics": [{"type": "Resource"}]}}}
    product.enforce(policy("any", kinds=["HorizontalPodAutoscaler"], validate=has_metrics))
    assert "validate.fail.to-v1" in product.hooks()
    assert "targetCPUUtilizationPercentage" in scaler("v2", metrics=cpu(90)).message
    assert scaler("v2", metrics=cpu(50)).ok


def test_no_bad_pod_gets_in_while_a_policy_changes_its_failure_policy(product):
    product.enforce(label_policy())
    product.wait_for_denial()
    done, replies = threading.Event(), []

    def write():
        while not done.is_set():
            replies.append(product.try_pod())

    writer = threading.Thread(target=write)
    writer.start()
    try:
        for mode in ("Ignore", "Fail"):
            product.enforce(label_policy(spec={"failurePolicy": mode}))
            eventually(lambda mode=mode: {name.split(".")[1] for name in product.hooks()} == {mode.lower()})
    finally:
        done.set()
        writer.join()
    assert replies and all("blocked" in reply.message for reply in replies)


def test_wildcards_follow_new_crds_and_a_named_kind_is_covered_before_its_crd_exists(product, cluster):
    product.enforce(label_policy(name="named", kinds=["Gadget"]))
    product.enforce(label_policy(name="wild", kinds=["tools.example/*/*"]))
    assert product.resources() == {"gadgets"}
    assert "does not serve Gadget" in product.wait_for_status(label_policy(name="named"), "Succeeded")["message"]
    cluster.apply(crd("shop.example", "Gadget", "gadgets"))
    gadget = {"apiVersion": "shop.example/v1", "kind": "Gadget", "metadata": {"name": "one"}}
    assert "blocked" in cluster.create(gadget, dry_run=True).message

    cluster.apply(crd("tools.example", "Mouse", "mice"))
    mouse = {"apiVersion": "tools.example/v1", "kind": "Mouse", "metadata": {"name": "one"}}
    eventually(lambda: "blocked" in cluster.create(mouse, dry_run=True).message)


def test_a_deleted_or_edited_configuration_is_repaired(product, cluster):
    product.enforce(label_policy())
    good = cluster.get(VALIDATING)["webhooks"]
    everything = [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": ["*"]}]
    for change in ({"failurePolicy": "Ignore"}, {"rules": []}, {"rules": everything}, {"name": "other.hook.example"}):
        assert cluster.request("PATCH", VALIDATING, {"webhooks": [good[0], good[1] | change]}).ok
        eventually(lambda: cluster.get(VALIDATING)["webhooks"] == good)
    assert cluster.request("DELETE", VALIDATING).ok
    restored = eventually(lambda: cluster.get(VALIDATING))
    assert restored["webhooks"] == good
    assert [(each["kind"], each["name"]) for each in restored["metadata"]["ownerReferences"]] == [("ClusterRole", NAME)]
    product.wait_for_denial()


@pytest.mark.parametrize(
    ("document", "reason"),
    [
        (policy(validate={"patern": {}}), 'did you mean "pattern"'),
        (policy(validate={"assert": {"object": {}}}), "not supported"),
        (
            policy(
                namespace="default",
                context=[{"name": "all", "apiCall": {"urlPath": "/api/v1/namespaces/kube-system/secrets"}}],
                validate=DENY,
            ),
            "unsafe",
        ),
        (exception("elsewhere"), "--exception-namespace"),
        (exception(annotations={"admission-proxy/expires": "2020-01-01T00:00:00Z"}), "expired"),
    ],
)
def test_what_would_not_work_is_refused_with_the_reason(product, cluster, document, reason):
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "elsewhere"}})
    assert reason in cluster.create(document).message


def test_an_exception_counts_only_in_a_listed_namespace(product):
    product.enforce(label_policy(name="require-team"))
    product.store(exception("kube-public"))  # Our webhook does not see this namespace, so it gets in.
    product.wait_for_status(exception("kube-public"), "NeedsSetting")
    assert "blocked" in product.try_pod(name="legacy").message
    product.enforce(exception())
    assert product.try_pod(name="legacy").ok
    assert "blocked" in product.try_pod(name="other").message


def test_a_policy_that_no_webhook_may_serve_says_so(product):
    reviews = policy(kinds=["SubjectAccessReview"], validate=DENY)
    product.store(reviews)
    assert product.wait_for_status(reviews, "NeverCalled")["status"] == "False"
    assert not product.hooks()


def test_a_cel_policy_is_watched_and_gets_its_status(product, cluster):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}
    document = {
        "apiVersion": "policies.kyverno.io/v1beta1",
        "kind": "ValidatingPolicy",
        "metadata": {"name": "has-data"},
        "spec": {
            "validationActions": ["Deny"],
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [{"expression": "has(object.data)", "message": "it is empty"}],
        },
    }
    product.enforce(document)
    assert product.resources() == {"configmaps"}
    eventually(lambda: "it is empty" in cluster.create(config_map(), dry_run=True).message)
    assert cluster.create(config_map(data={"a": "b"}), dry_run=True).ok
    assert cluster.get(cluster.path_of(document))["status"]["conditionStatus"]["ready"] is True


def test_violations_become_events_once_and_never_for_a_dry_run(product, cluster, namespace):
    product.enforce(label_policy(name="evented"))
    product.wait_for_denial(namespace=namespace)
    for name in ("first", "first", "first", "last"):
        assert not cluster.create(pod(name, namespace=namespace)).ok

    def events(where, kind):
        return cluster.get(f"/api/v1/namespaces/{where}/events?fieldSelector=involvedObject.kind={kind}")["items"]

    eventually(lambda: any("last" in event["message"] for event in events("default", "ClusterPolicy")))
    on_pods = events(namespace, "Pod")
    assert sorted(event["involvedObject"]["name"] for event in on_pods) == ["first", "last"]
    assert all(event["reason"] == "PolicyViolation" and "evented" in event["message"] for event in on_pods)


def test_a_policy_that_denies_everything_locks_nobody_out(product, cluster, namespace):
    # The second policy has policies themselves sent to us, which must not put them within the wildcard's reach.
    product.enforce(
        policy(
            "watch-policies",
            kinds=["ClusterPolicy"],
            validate={"deny": {"conditions": {"all": [{"key": 1, "operator": "Equals", "value": 2}]}}},
        )
    )
    deny_all = policy("deny-all", kinds=["*", "*/*"], exclude={"resources": {"namespaces": [namespace]}}, validate=DENY)
    product.enforce(deny_all)
    product.wait_for_denial("nothing is allowed")
    assert not cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "new"}}).ok
    assert not {"events", "nodes", *(each.plural for each in VIRTUAL_RESOURCES)} & product.resources()
    assert not any("*" in name for name in product.resources())

    def essentials_work():
        service = {"metadata": {"generateName": "dns-"}, "spec": {"ports": [{"port": 53}]}}
        access = {"spec": {"user": "alice", "resourceAttributes": {"verb": "get", "resource": "pods"}}}
        own_pod = cluster.get(f"/apis/apps/v1/namespaces/{NAME}/deployments/{NAME}")["spec"]["template"]
        for reply in (
            product.try_pod(namespace),
            cluster.create(config_map(namespace="kube-system"), dry_run=True),
            cluster.request("POST", "/api/v1/namespaces/kube-system/services", service),
            cluster.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", access),
            cluster.request("POST", "/apis/authentication.k8s.io/v1/tokenreviews", {"spec": {"token": "none"}}),
            cluster.request(
                "POST", f"/api/v1/namespaces/{NAME}/pods?dryRun=All", own_pod | {"metadata": {"name": "p"}}
            ),
            cluster.request("DELETE", f"/apis/rbac.authorization.k8s.io/v1/clusterroles/{NAME}?dryRun=All"),
            cluster.request("DELETE", f"{cluster.path_of(deny_all)}?dryRun=All"),
        ):
            assert reply.ok, reply.message

    essentials_work()
    assert not cluster.request("DELETE", "/apis/rbac.authorization.k8s.io/v1/clusterroles/view?dryRun=All").ok
    renewed = cluster.get(LEASE)["spec"]["renewTime"]
    eventually(lambda: cluster.get(LEASE)["spec"]["renewTime"] != renewed)

    cluster.delete(policy("watch-policies"))
    eventually(lambda: "clusterpolicies" not in product.resources())
    product.leader().kill()
    assert "failed calling webhook" in product.try_pod().message
    essentials_work()
    cluster.delete(deny_all)
    product.leave_lease_to_the_dead(1)


def test_what_got_in_while_no_replica_ran_is_marked_and_still_enforces(product, cluster):
    product.stop_all()
    mixed = label_policy(name="mixed")
    broken = policy(kinds=["ConfigMap"], validate={"patern": {}})["spec"]["rules"][0] | {"name": "broken"}
    mixed["spec"]["rules"].append(broken)
    product.store(mixed)
    product.start(*FLAGS)
    assert "patern" in product.wait_for_status(mixed, "Invalid")["message"]
    product.wait_for_denial("team")
    assert product.try_pod(labels=TEAM).ok
    assert "broken" in cluster.create(config_map(), dry_run=True).message
    assert cluster.request("PATCH", cluster.path_of(mixed), {"metadata": {"labels": TEAM}}).ok


def test_unregister_holds_until_it_is_undone(product, cluster):
    good = label_policy()
    product.enforce(good)
    done = unregister(cluster)
    assert done.returncode == 0 and "--undo" in done.stdout, done.stderr
    product.wait_for_status(good, "Unregistered")
    assert product.leader().metric("unregistered") == 1

    # Nothing checks policies now, so a bad edit gets in. A new policy does not bring the webhooks back.
    product.store(policy(good["metadata"]["name"], kinds=["Pod"], validate={"patern": {}}))
    assert "last good version" in product.wait_for_status(good, "Invalid")["message"]
    expired = exception(annotations={"admission-proxy/expires": "2020-01-01T00:00:00Z"})
    product.store(expired)
    product.wait_for_status(expired, "Expired")
    assert cluster.get(VALIDATING) is None and cluster.get(MUTATING) is None
    assert product.try_pod().ok

    assert unregister(cluster, "--undo").returncode == 0
    product.wait_for_denial("team")
    assert product.try_pod(labels=TEAM).ok
    assert ready_condition(cluster.get(cluster.path_of(good)))["status"] == "False"
    again = unregister(cluster, "--undo")
    assert again.returncode == 1 and "not switched off" in again.stderr
    misspelt = unregister(cluster, "--install-name=admision-proxy")
    assert misspelt.returncode == 1 and "nothing named" in misspelt.stderr


def conditions(cluster, document):
    status = cluster.get(cluster.path_of(document)).get("status", {})
    return {each["type"]: each for each in status.get("conditionStatus", status).get("conditions", [])}


def test_a_lookup_that_our_account_may_not_make_shows_in_the_status_until_it_is_granted(product, cluster):
    reads = "resource.List('v1', 'limitranges', 'default').items.size() >= 0"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": reads}]}
    document = {"apiVersion": "policies.kyverno.io/v1", "kind": "ValidatingPolicy", "metadata": {"name": "reads"}}
    product.enforce(document | {"spec": spec})
    found = conditions(cluster, document)
    assert [(each["type"], each["reason"]) for each in found.values()] == [
        ("WebhookConfigured", "Succeeded"),
        ("RBACPermissionsGranted", "Failed"),
    ]
    assert "may not list limitranges in default" in found["RBACPermissionsGranted"]["message"]
    assert cluster.get(cluster.path_of(document))["status"]["conditionStatus"]["ready"] is False

    cluster.kubectl("create", "role", "limits", "--verb=list", "--resource=limitranges")
    cluster.kubectl("create", "rolebinding", "limits", "--role=limits", f"--serviceaccount={NAME}:{NAME}")
    eventually(lambda: cluster.get(cluster.path_of(document))["status"]["conditionStatus"]["ready"])
    assert conditions(cluster, document)["RBACPermissionsGranted"]["reason"] == "Succeeded"


def test_a_global_context_entry_shows_the_right_that_it_lacks(product, cluster):
    spec = {"kubernetesResource": {"version": "v1", "resource": "resourcequotas"}}
    entry = {"apiVersion": "kyverno.io/v2", "kind": "GlobalContextEntry", "metadata": {"name": "quotas"}, "spec": spec}
    product.enforce(entry)
    assert "may not list resourcequotas in" in conditions(cluster, entry)["RBACPermissionsGranted"]["message"]


async def test_writers_of_status_keep_each_others_conditions_and_write_only_changes(product, cluster):
    document, client = label_policy(), await KubeClient.connect(cluster.kubeconfig)
    product.enforce(document)
    path = cluster.path_of(document)
    uid = cluster.get(path)["metadata"]["uid"]

    async def report(kind, troubles):
        """Returns the number of calls that it took."""
        writer, before = TroubleCondition(client, as_stored(cluster.get(path)), kind), client.calls
        writer.report(troubles)
        await writer.write()
        return client.calls - before

    try:
        trouble = {uid: Trouble("Forbidden", "may not list pods")}
        await asyncio.gather(report("Scanned", trouble), report("Reconciled", trouble))
        for kind in ("Scanned", "Reconciled"):
            await report(kind, trouble)  # One of the two has lost the race.
        assert await report("Scanned", trouble) == 0

        product.enforce(label_policy(kinds=["Pod", "ConfigMap"]))
        assert sorted(conditions(cluster, document)) == ["Ready", "Reconciled", "Scanned"]
        await report("Scanned", {})
        assert list(conditions(cluster, document)) == ["Ready", "Reconciled"]

        version = cluster.get(path)["metadata"]["resourceVersion"]
        product.enforce(label_policy(name="later"))
        assert cluster.get(path)["metadata"]["resourceVersion"] == version
    finally:
        await client.close()


def test_applying_a_policy_warns_about_what_cannot_exist_in_this_cluster(product):
    def warnings(kind, pattern):
        reply = product.cluster.create(policy(kinds=[kind], validate={"pattern": pattern}), dry_run=True)
        assert reply.ok
        return " ".join(reply.warnings)

    assert warnings("Pod", {"spec": {"=(hostPID)": False}}) == ""
    # On a starved machine the warnings may be given up, so that the write does not time out.
    eventually(lambda: "did you mean" in warnings("Pod", {"spec": {"=(hostPid)": False}}))
    eventually(lambda: "there is no kind" in warnings("Gizmo", {"spec": {"size": 1}}))
    spec = {"type": "object", "properties": {"size": {"type": "integer"}}}
    product.cluster.apply(
        crd("example.com", "Gizmo", "gizmos", schema={"type": "object", "properties": {"spec": spec}})
    )
    eventually(lambda: warnings("Gizmo", {"spec": {"size": 1}}) == "")
    eventually(lambda: "Gizmo.spec has no field" in warnings("Gizmo", {"spec": {"sise": 1}}))
