"""Subresources and forged labels are no way round a rule, and closing them stops no controller."""

from functools import partial

import pytest

from proxy.model.request import NAME_LABEL
from proxy.review.notes import NOTE_PREFIX
from tests.support.cluster import Cluster
from tests.support.installed import MUTATING, Installed, crd
from tests.support.reviews import deployment, label_policy, pod, policy
from tests.support.waiting import eventually

BLOCKED = "blocked due to the following policies"
STRATEGIC = "application/strategic-merge-patch+json"
STAMP = {"patchStrategicMerge": {"metadata": {"labels": {"stamped": "yes"}}}}
TEAM = {"team": "a"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as own:
        yield own


@pytest.fixture(scope="module")
def installed(cluster):
    with Installed(cluster) as installation:
        installation.start("--exception-namespace=default")
        yield installation


@pytest.fixture
def product(installed):
    yield installed
    installed.remove_policies()
    # The next test begins with writes that these policies could refuse.
    eventually(lambda: not installed.running[0].metric("policies") and create_namespace(installed.cluster, name="a").ok)
    assert "Traceback" not in installed.running[0].log_text()


def is_admitted_unseen(product, write):
    calls = product.leader().metric("reviews_total")
    return write().ok and product.leader().metric("reviews_total") == calls


def in_cel(kind, resource, namespace, group="", **spec):
    rule = {"apiGroups": [group], "apiVersions": ["v1"], "resources": [resource], "operations": ["CREATE", "UPDATE"]}
    spec = {"matchConstraints": {"resourceRules": [rule]}, **spec}
    metadata = {"name": "cel", "namespace": namespace}
    return {"apiVersion": "policies.kyverno.io/v1", "kind": f"Namespaced{kind}", "metadata": metadata, "spec": spec}


def validating(resource, namespace, expression, group=""):
    return in_cel("ValidatingPolicy", resource, namespace, group, validations=[{"expression": expression}])


def sized(cpu):
    return {"name": "app", "resources": {"limits": {"cpu": cpu}, "requests": {"cpu": "100m"}}}


def stored_pod(cluster, namespace, name="web", **options):
    document = pod(name, namespace=namespace, containers=[sized("1") | {"image": "web:1"}], **options)
    assert cluster.create(document).ok
    return cluster.path_of(document)


def resize(cluster, path, cpu, **more):
    change = {"spec": {"containers": [sized(cpu)]}, **more}
    return cluster.request("PATCH", f"{path}/resize", change, content_type=STRATEGIC)


def debug(cluster, path, name, image):
    change = {"spec": {"ephemeralContainers": [{"name": name, "image": image}]}}
    return cluster.request("PATCH", f"{path}/ephemeralcontainers", change, content_type=STRATEGIC)


def classic_limit(namespace):
    pattern = {"spec": {"containers": [{"resources": {"limits": {"cpu": "<=2"}}}]}}
    spared = {"policyName": f"{namespace}/limit", "ruleNames": ["check"]}
    match = {"any": [{"resources": {"kinds": ["Pod"], "names": ["spared"]}}]}
    exception = {"apiVersion": "kyverno.io/v2", "spec": {"exceptions": [spared], "match": match}}
    return policy("limit", namespace=namespace, validate={"pattern": pattern}), exception


def cel_limit(namespace):
    within = "object.spec.containers.all(c, quantity(c.resources.limits.cpu).compareTo(quantity('2')) <= 0)"
    spec = {
        "policyRefs": [{"kind": "NamespacedValidatingPolicy", "name": f"{namespace}/cel"}],
        "matchConditions": [{"name": "spared", "expression": "object.metadata.name == 'spared'"}],
    }
    return validating("pods", namespace, within), {"apiVersion": "policies.kyverno.io/v1", "spec": spec}


@pytest.mark.parametrize("limit", [classic_limit, cel_limit])
def test_a_resize_cannot_pass_a_limit_unless_the_pod_has_an_exception(product, cluster, namespace, limit):
    bound, spared = stored_pod(cluster, namespace), stored_pod(cluster, namespace, "spared")
    document, exception = limit(namespace)
    product.enforce(exception | {"kind": "PolicyException", "metadata": {"name": "spared", "namespace": "default"}})
    product.enforce(document)
    assert resize(cluster, bound, "2").ok
    assert BLOCKED in resize(cluster, bound, "64").message
    assert resize(cluster, spared, "64").ok


def test_a_mutation_bounds_a_resize_and_does_not_break_it(product, cluster, namespace):
    path = stored_pod(cluster, namespace)
    clamp = {"containers": [{"name": "app", "resources": {"limits": {"cpu": "2", "memory": "1Gi"}}}]}
    spared = {"resources": {"selector": {"matchLabels": {"spared": "yes"}}}}
    sidecar = '[{"op": "add", "path": "/spec/containers/-", "value": {"name": "logs", "image": "logs:1"}}]'
    product.store(policy("append", namespace=namespace, mutate={"patchesJson6902": sidecar}))
    product.enforce(policy(namespace=namespace, exclude=spared, mutate={"patchStrategicMerge": {"spec": clamp}}))
    reply = resize(cluster, path, "64", metadata={"labels": {"spared": "yes"}})
    assert reply.ok, reply.message
    assert [each["resources"] for each in reply.body["spec"]["containers"]] == [sized("2")["resources"]]


def test_cel_policies_judge_and_mutate_a_new_ephemeral_container(product, cluster, namespace):
    path = stored_pod(cluster, namespace)
    assert debug(cluster, path, "first", "shell:1").ok
    always = "object.spec.ephemeralContainers.map(c, Object.spec.ephemeralContainers{name: c.name, tty: true})"
    apply = {"expression": f"Object{{spec: Object.spec{{ephemeralContainers: {always}}}}}"}
    mutations = [{"patchType": "ApplyConfiguration", "applyConfiguration": apply}]
    product.enforce(in_cel("MutatingPolicy", "pods", namespace, mutations=mutations))
    product.enforce(validating("pods", namespace, "object.spec.ephemeralContainers.all(c, c.image == 'shell:1')"))
    assert BLOCKED in debug(cluster, path, "second", "other:1").message
    reply = debug(cluster, path, "second", "shell:1")
    assert reply.ok, reply.message
    assert {each["name"]: "tty" in each for each in reply.body["spec"]["ephemeralContainers"]} == {
        "first": False,
        "second": True,
    }


def scale(cluster, document, replicas):
    return cluster.request("PATCH", f"{cluster.path_of(document)}/scale", {"spec": {"replicas": replicas}})


@pytest.mark.parametrize("in_classic", [True, False])
def test_scale_cannot_pass_a_replica_limit_and_other_rules_leave_it_alone(product, cluster, namespace, in_classic):
    bound, free = (deployment(pod(name, namespace=namespace)) for name in ("bound", "free"))
    bound["metadata"] = bound["metadata"] | {"labels": {"tier": "small"}}
    assert cluster.create(bound).ok and cluster.create(free).ok
    product.enforce(
        validating("deployments", namespace, "false", "apps") | {"metadata": {"name": "frozen", "namespace": namespace}}
    )
    assert scale(cluster, bound, 2).ok
    if in_classic:
        match = {"resources": {"kinds": ["Deployment"], "selector": {"matchLabels": {"tier": "small"}}}}
        product.enforce(policy(namespace=namespace, match=match, validate={"pattern": {"spec": {"replicas": "<=3"}}}))
    else:
        within = "!has(object.metadata.labels) || object.spec.replicas <= 3"
        product.enforce(validating("deployments", namespace, within, "apps"))
    assert BLOCKED in scale(cluster, bound, 50).message
    assert [scale(cluster, bound, replicas).message for replicas in (3, 0)] == ["", ""]
    assert scale(cluster, free, 50).ok


def test_a_mutation_of_replicas_holds_through_scale(product, cluster, namespace):
    document = deployment(pod(namespace=namespace))
    assert cluster.create(document).ok
    patch = {"metadata": {"labels": TEAM}, "spec": {"replicas": 2}}
    product.enforce(policy(kinds=["Deployment"], namespace=namespace, mutate={"patchStrategicMerge": patch}))
    assert scale(cluster, document, 50).body["spec"] == {"replicas": 2}


def account(cluster, namespace, name, scope):
    """The token of an account that may write the status of Pods, in its namespace or in all."""
    rbac, metadata = "rbac.authorization.k8s.io", {"name": name, "namespace": namespace}
    rule = {"apiGroups": [""], "resources": ["pods/status"], "verbs": ["patch"]}
    role = {"apiGroup": rbac, "kind": f"{scope}Role", "name": name}
    subjects = [{"kind": "ServiceAccount", **metadata}]
    for document in (
        {"apiVersion": "v1", "kind": "ServiceAccount"},
        {"apiVersion": f"{rbac}/v1", "kind": f"{scope}Role", "rules": [rule]},
        {"apiVersion": f"{rbac}/v1", "kind": f"{scope}RoleBinding", "roleRef": role, "subjects": subjects},
    ):
        assert cluster.create(document | {"metadata": metadata}).ok
    tokens = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
    return cluster.request("POST", tokens, {"spec": {}}).body["status"]["token"]


def test_labels_cannot_be_changed_through_status_except_by_controllers(product, cluster, namespace):
    path = f"{stored_pod(cluster, namespace, labels=TEAM)}/status"
    tenant, controller = account(cluster, namespace, "tenant", ""), account(cluster, namespace, "network", "Cluster")
    product.enforce(label_policy())
    unlabel = {"metadata": {"labels": {"team": None}}}
    for user in ("admin", tenant):
        eventually(
            lambda user=user: BLOCKED in cluster.request("PATCH", f"{path}?dryRun=All", unlabel, user=user).message
        )
    assert cluster.request("PATCH", path, {"metadata": {"labels": {"team": "b"}}}, user=tenant).ok
    for user, change in ((tenant, {"status": {"message": "a"}}), (controller, {"metadata": {"annotations": TEAM}})):
        assert is_admitted_unseen(product, partial(cluster.request, "PATCH", path, change, user=user))


def test_a_mutation_of_labels_holds_through_status(product, cluster, namespace):
    product.enforce(policy(namespace=namespace, mutate=STAMP))
    change = {"metadata": {"labels": {"stamped": "no"}}, "status": {"message": "fine"}}
    reply = cluster.request("PATCH", f"{stored_pod(cluster, namespace)}/status", change)
    assert (reply.body["metadata"]["labels"], reply.body["status"]["message"]) == ({"stamped": "yes"}, "fine")


def create_namespace(cluster, **metadata):
    return cluster.request("POST", "/api/v1/namespaces?dryRun=All", {"metadata": metadata})


@pytest.mark.parametrize("forged", ["kube-system", "admission-proxy", "infra"])
def test_a_namespace_with_a_generated_name_cannot_pose_as_an_excluded_one(product, cluster, forged):
    infra = {"resources": {"namespaces": ["infra"]}}
    product.enforce(policy("stamp", kinds=["Namespace"], exclude=infra, mutate=STAMP))
    product.enforce(label_policy(kinds=["Namespace"], exclude=infra))
    reply = create_namespace(cluster, generateName=forged, labels={NAME_LABEL: forged, **TEAM})
    assert reply.body["metadata"]["labels"].get("stamped") == "yes"
    assert BLOCKED in create_namespace(cluster, generateName=forged, labels={NAME_LABEL: forged}).message
    eventually(lambda: is_admitted_unseen(product, lambda: create_namespace(cluster, name="infra")))


@pytest.mark.parametrize("namespaced", [False, True])
def test_a_custom_resource_called_namespaces_cannot_escape_by_its_labels(product, cluster, namespace, namespaced):
    cluster.apply(crd("bus.example", "Hub", "namespaces"))
    product.enforce(label_policy(kinds=["Hub"], namespace=namespace * namespaced))
    metadata = {"name": "hub", "namespace": namespace, "labels": {NAME_LABEL: "kube-system"}}
    hub = {"apiVersion": "bus.example/v1", "kind": "Hub", "metadata": metadata}
    eventually(lambda: BLOCKED in cluster.create(hub, dry_run=True).message)


def test_a_custom_resource_called_namespaces_cannot_bring_the_note_of_a_first_call(product, cluster, namespace):
    cluster.apply(crd("bus.example", "Hub", "namespaces"))
    product.enforce(policy(kinds=["Hub"], mutate=STAMP))
    note = f"{NOTE_PREFIX}a mutation that reads this fails"
    metadata = {"name": "hub", "namespace": namespace, "labels": {NAME_LABEL: "kube-system"}, "selfLink": note}
    hub = {"apiVersion": "bus.example/v1", "kind": "Hub", "metadata": metadata}
    eventually(lambda: "namespaces" in product.resources("mutate.fail.by-name", MUTATING))
    assert cluster.apply(hub)["metadata"]["labels"].get("stamped") == "yes"


def test_a_tenants_policy_neither_ends_an_exclusion_nor_is_lost_to_it(product, cluster):
    spared = {"spared": "yes"}
    bystander, inside, outside = (cluster.new_namespace(labels) for labels in (spared, {}, spared))
    append = '[{"op": "add", "path": "/spec/tolerations/-", "value": {"key": "mine", "operator": "Exists"}}]'
    product.enforce(policy(exclude={"resources": {"namespaceSelector": {"matchLabels": spared}}}, mutate=STAMP))
    for tenant in (inside, outside):
        product.enforce(policy(namespace=tenant, mutate={"patchesJson6902": append}))
        assert [each["key"] for each in product.try_pod(tenant).body["spec"]["tolerations"]].count("mine") == 1
    eventually(lambda: is_admitted_unseen(product, lambda: product.try_pod(bystander)))
