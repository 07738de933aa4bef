"""`serve` and `reconcile` together, each under the chart's account, with policies that are stored in the cluster."""

import json
import subprocess
from base64 import b64encode

import pytest

from tests.support.cluster import Cluster
from tests.support.installed import MANIFESTS, MUTATING, NAME, Installed
from tests.support.reconciling import ECHO, Reconciling, config_map, generating
from tests.support.reviews import review
from tests.support.waiting import eventually
from tests.tools.programs import tool

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

TTL = "cleanup.kyverno.io/ttl"
WHO = {"data": {"data": {"by": "{{request.userInfo.username}}"}}, "synchronize": False}
ROLES = "/apis/rbac.authorization.k8s.io/v1/clusterroles"


class Site:
    def __init__(self, cluster, installed):
        self.cluster, self.installed = cluster, installed

    def aggregate(self):
        """The controller manager's work, which is not worth starting it for."""
        found = self.cluster.get(f"{ROLES}?labelSelector=admission-proxy/aggregate-to-reconcile")["items"]
        rules = [rule for role in found for rule in role["rules"]]
        assert self.cluster.request("PATCH", f"{ROLES}/{NAME}:reconcile-writes", {"rules": rules}).ok

    def enforce(self, policy):
        if "rules" in policy["spec"]:
            policy["spec"]["background"] = False
        self.installed.enforce(policy)

    def trouble(self, policy):
        conditions = self.cluster.get(self.cluster.path_of(policy)).get("status", {}).get("conditions", [])
        return next((each for each in conditions if each["type"] == "Reconciled"), None)

    def wait_for(self, namespace, name):
        return eventually(lambda: self.cluster.get(f"/api/v1/namespaces/{namespace}/configmaps/{name}"))

    def exists(self, item):
        return self.cluster.get(self.cluster.path_of(item)) is not None

    def let_alice(self, namespace, *verbs, resource="configmaps"):
        rules = [{"apiGroups": [""], "resources": [resource], "verbs": ["get", *verbs]}]
        kind = {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "metadata": {"namespace": namespace, "name": resource[:4]},
        }
        self.cluster.apply(kind | {"kind": "Role", "rules": rules})
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": resource[:4]}
        self.cluster.apply(
            kind | {"kind": "RoleBinding", "roleRef": role, "subjects": [{"kind": "User", "name": "alice"}]}
        )
        path = f"/api/v1/namespaces/{namespace}/{resource.partition('/')[0]}/none"
        eventually(lambda: "/" in resource or self.cluster.request("GET", path, user="alice").status == 404)


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("installed")) as cluster, Installed(cluster) as installed:
        site = Site(cluster, installed)
        site.serve = installed.start()
        waiting = generating("waits", "waits", ECHO)
        installed.store(waiting)
        assert "reconcile.enabled" in installed.wait_for_status(waiting, "NeedsReconcile")["message"]
        assert not installed.hooks(MUTATING)
        chart = [
            tool("helm"),
            "template",
            NAME,
            MANIFESTS / "chart",
            f"--namespace={NAME}",
            "--set=reconcile.enabled=true",
        ]
        text = subprocess.run(
            [*chart, "--show-only=templates/reconcile.yaml"], check=True, capture_output=True, text=True
        )
        cluster.kubectl("apply", "--server-side", "-f", "-", input=text.stdout)
        site.aggregate()
        account = cluster.kubeconfig_for(NAME, f"{NAME}-reconcile")
        with Reconciling(
            cluster, NAME, "--tenant-writes=ConfigMap", "--max-deletes=3", kubeconfig=account
        ) as site.process:
            installed.wait_for_status(waiting, "Succeeded")
            yield site


@pytest.fixture
def site(installation):
    yield installation
    installation.installed.remove_policies()


@pytest.fixture
def namespace(site):
    return site.cluster.new_namespace()


def test_the_account_of_serve_cannot_write_a_users_object_or_read_the_ledger(site):
    token = json.loads(site.installed.kubeconfig.read_text())["users"][0]["user"]["token"]
    assert site.cluster.create(config_map("default", "x"), user=token).status == 403
    assert site.cluster.request("GET", f"/api/v1/namespaces/{NAME}/secrets/{NAME}-ledger", user=token).status == 403


def test_the_creator_outlasts_an_outage_and_cannot_be_forged(site, namespace):
    cluster = site.cluster
    site.enforce(policy := generating("who", "who", WHO))
    site.let_alice(namespace, "create", "patch")
    site.process.stop()
    by_admin = cluster.create(config_map(namespace, "a", labels={"role": "who"})).body["metadata"]["annotations"]
    forged = config_map(namespace, "t", labels={"role": "who"}, annotations=by_admin)
    own = eventually(lambda: (reply := cluster.create(forged, user="alice")).ok and reply.body)["metadata"][
        "annotations"
    ]
    edited = cluster.request("PATCH", cluster.path_of(forged), {"metadata": {"annotations": by_admin}}, user="alice")
    assert edited.body["metadata"]["annotations"] == own != by_admin
    # While no replica answers, a stamp is stored as the requester wrote it.
    site.installed.stop_all()
    altered = {key: text.replace('"name":"a"', '"name":"altered"') for key, text in by_admin.items()}
    for name, stamp in (("copied", by_admin), ("altered", altered)):
        assert cluster.create(config_map(namespace, name, labels={"role": "who"}, annotations=stamp), user="alice").ok
    site.serve = site.installed.start()
    site.process.start()
    assert site.wait_for(namespace, "t-made")["data"] == {"by": "alice"}
    for name in ("copied", "altered"):
        eventually(
            lambda name=name: (
                f"{namespace}/{name} has no valid stamp" in (site.trouble(policy) or {}).get("message", "")
            )
        )
        assert not site.exists(config_map(namespace, f"{name}-made"))


def test_nothing_is_signed_without_the_token(site, namespace):
    sent = review(config_map(namespace, "t", labels={TTL: "1s"}))
    assert "patch" in site.serve.review(sent, "/stamp/ttl")
    assert site.serve.request("POST", "/stamp/ttl", sent).status != 200


def test_the_right_to_label_is_not_the_right_to_delete(site, namespace):
    cluster = site.cluster
    site.let_alice(namespace, "patch")
    victim = cluster.create(config_map(namespace, "victim", labels={TTL: "2999-01-01"})).body
    path, stamp = cluster.path_of(victim), victim["metadata"]["annotations"]
    reply = cluster.request("PATCH", path, {"metadata": {"labels": {TTL: "1s"}}}, user="alice")
    assert reply.ok and "may not delete" in reply.warnings[0]
    site.process.wait_for_trouble("UnverifiedTTL")
    # Another's write does not vouch for the label, and an old stamp cannot be put back.
    cluster.request("PATCH", path, {"metadata": {"annotations": stamp}, "data": {"a": "b"}})
    old = {"metadata": {"labels": {TTL: "2999-01-01"}, "annotations": stamp}}
    assert "annotations" not in cluster.request("PATCH", path, old, user="alice").body["metadata"]
    cluster.request("PATCH", path, {"metadata": {"labels": {TTL: "1s"}}}, user="alice")
    doomed = config_map(namespace, "", labels={TTL: "2s"})
    doomed["metadata"]["generateName"] = "doomed-"
    doomed = cluster.create(doomed).body
    eventually(lambda: not site.exists(doomed))
    assert site.exists(victim)
    cluster.request("PATCH", path, {"metadata": {"labels": {TTL: "2s"}}})
    eventually(lambda: not site.exists(victim))


def test_who_deleted_and_who_connected_are_handed_over(site, namespace):
    cluster = site.cluster
    deleting, connecting = generating("deleted", "deleted", WHO), generating("connected", "", WHO)
    deleting["spec"]["rules"][0]["match"]["any"][0]["resources"]["operations"] = ["DELETE"]
    rule = connecting["spec"]["rules"][0]
    rule["match"] = {"any": [{"resources": {"kinds": ["Pod/exec"]}}]}
    rule["generate"] |= {"name": "exec-{{request.name}}", "namespace": "{{request.namespace}}"}
    watch_pods = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"]}]
    grant_role(site, "pods", watch_pods)
    for policy in (deleting, connecting):
        site.enforce(policy)
    site.let_alice(namespace, "delete")
    trigger = cluster.apply(config_map(namespace, "t", labels={"role": "deleted"}))
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": namespace, "name": "p"}}
    cluster.apply(pod | {"spec": {"containers": [{"name": "c", "image": "c"}]}})
    cluster.request("POST", f"/api/v1/namespaces/{namespace}/pods/p/exec?command=ls&stdout=true")
    assert site.wait_for(namespace, "exec-p")["data"] == {"by": "admin"}
    assert cluster.request("DELETE", cluster.path_of(trigger), user="alice").ok
    assert site.wait_for(namespace, "t-made")["data"] == {"by": "alice"}


def grant_role(site, name, rules):
    metadata = {"name": name, "labels": {"admission-proxy/aggregate-to-reconcile": "true"}}
    site.cluster.apply(
        {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": metadata, "rules": rules}
    )
    site.aggregate()


def test_a_missing_right_is_named_with_a_role_that_ends_the_trouble(site, namespace):
    cluster, marker = site.cluster, b64encode(b"marker-of-a-secret").decode()
    cluster.apply(config_map(namespace, "source", {"key": marker}, kind="Secret"))
    site.enforce(
        policy := generating("copy", "copy", {"kind": "Secret", "clone": {"namespace": namespace, "name": "source"}})
    )
    cluster.apply(config_map(namespace, "t", labels={"role": "copy"}))
    message = eventually(lambda: (found := site.trouble(policy)) and found["reason"] == "Forbidden" and found)[
        "message"
    ]
    role, _ = json.JSONDecoder().raw_decode(message.partition("ClusterRole: ")[2])
    cluster.apply(role)
    site.aggregate()
    eventually(lambda: site.exists(config_map(namespace, "t-made", kind="Secret")) and not site.trouble(policy))
    seen = json.dumps([cluster.get("/api/v1/events"), cluster.get(cluster.path_of(policy))]) + site.process.log_text()
    assert marker not in seen and "marker-of" not in seen


def test_deletes_pause_at_the_budget_even_across_a_restart(site, namespace):
    cluster = site.cluster
    site.enforce(policy := generating("many", "many", ECHO))
    triggers = [
        cluster.apply(config_map(namespace, f"t{n}", {"value": "1"}, labels={"role": "many"})) for n in range(5)
    ]
    made = [site.wait_for(namespace, f"t{n}-made") for n in range(5)]
    for trigger in triggers:
        cluster.delete(trigger)
    eventually(
        lambda: (site.trouble(policy) or {}).get("reason") == "DeletesPaused" and sum(map(site.exists, made)) == 2
    )
    site.process.stop()
    earlier = len(site.process.logs("not reconciled", reason="DeletesPaused"))
    site.process.start()
    eventually(lambda: len(site.process.logs("not reconciled", reason="DeletesPaused")) >= earlier + 2)
    assert sum(map(site.exists, made)) == 2


def test_a_policys_own_budget_ends_its_pause(site, namespace):
    cluster = site.cluster
    policy = generating("raised", "raised", ECHO)
    policy["metadata"]["annotations"] = {"admission-proxy/max-deletes": "1"}
    site.enforce(policy)
    triggers = [cluster.apply(config_map(namespace, name, {"value": "1"}, labels={"role": "raised"})) for name in "ab"]
    made = [site.wait_for(namespace, f"{name}-made") for name in "ab"]
    for trigger in triggers:
        cluster.delete(trigger)
    eventually(
        lambda: (site.trouble(policy) or {}).get("reason") == "DeletesPaused" and sum(map(site.exists, made)) == 1
    )
    policy["metadata"]["annotations"] = {"admission-proxy/max-deletes": "2"}
    site.enforce(policy)
    eventually(lambda: not any(map(site.exists, made)))


def test_a_renamed_policy_keeps_its_objects_and_a_deleted_one_takes_them_along(site, namespace):
    old, new = (generating(name, "renamed", ECHO | {"generateExisting": True}) for name in ("old", "new"))
    site.installed.enforce(old)
    site.cluster.apply(config_map(namespace, "t", {"value": "1"}, labels={"role": "renamed"}))
    uid = site.wait_for(namespace, "t-made")["metadata"]["uid"]
    site.installed.enforce(new)
    eventually(lambda: (site.trouble(new) or {}).get("reason") == "Conflict")
    site.cluster.delete(old)
    label = "generate.kyverno.io/policy-name"
    made = eventually(
        lambda: (found := site.wait_for(namespace, "t-made"))["metadata"]["labels"][label] == "new" and found
    )
    assert made["metadata"]["uid"] == uid
    site.cluster.delete(new)
    eventually(lambda: not site.exists(made))


def test_a_cleanup_policy_deletes_what_it_matches_on_its_schedule(site, namespace):
    old, young = (site.cluster.apply(config_map(namespace, age, {"age": age})) for age in ("old", "young"))
    conditions = {"all": [{"key": "{{target.data.age}}", "operator": "Equals", "value": "old"}]}
    spec = {
        "match": {"any": [{"resources": {"kinds": ["ConfigMap"]}}]},
        "conditions": conditions,
        "schedule": "@every 1s",
    }
    policy = {"apiVersion": "kyverno.io/v2", "kind": "CleanupPolicy", "metadata": {"namespace": namespace, "name": "c"}}
    site.enforce(policy | {"spec": spec})
    eventually(lambda: not site.exists(old))
    eventually(lambda: "lastExecutionTime" in site.cluster.get(site.cluster.path_of(policy))["status"])
    assert site.exists(young)


def test_kyvernos_objects_are_adopted_once_it_has_stopped(site, namespace):
    cluster = site.cluster
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kyverno"}})
    vouching = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    vouching = cluster.apply(vouching | {"metadata": {"name": "kyverno-policy-validating-webhook-cfg"}})
    template = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "c"}]}}
    controller = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": "kyverno", "name": "kyverno-background-controller"},
    }
    controller = cluster.apply(controller | {"spec": {"selector": {"matchLabels": {"a": "b"}}, "template": template}})
    eventually(lambda: site.process.metric("reconcile_standing_by") and site.process.writes is None)
    made = {}
    for name, value in (("agrees", "1"), ("differs", "other"), ("unwanted", "1")):
        role = "none" if name == "unwanted" else "adopt"
        trigger = cluster.apply(config_map(namespace, name, {"value": "1"}, labels={"role": role}))
        origin = {
            "policy-name": "adopt",
            "policy-namespace": "",
            "rule-name": "make",
            "trigger-uid": trigger["metadata"]["uid"],
        }
        labels = {f"generate.kyverno.io/{key}": text for key, text in origin.items()} | {
            "app.kubernetes.io/managed-by": "kyverno"
        }
        made[name] = cluster.apply(config_map(namespace, f"{name}-made", {"value": value}, labels=labels))
    site.installed.store(policy := generating("adopt", "adopt", ECHO))
    cluster.delete(controller)
    cluster.delete(vouching)
    eventually(lambda: "differs-made exists" in (site.trouble(policy) or {}).get("message", ""))
    assert all(cluster.get(cluster.path_of(each)) == each for each in made.values())
    cluster.apply(config_map(namespace, "agrees", {"value": "2"}, labels={"role": "adopt"}))
    updated = eventually(lambda: (found := site.wait_for(namespace, "agrees-made"))["data"] == {"value": "2"} and found)
    assert updated["metadata"]["uid"] == made["agrees"]["metadata"]["uid"]


def test_to_remove_the_crd_of_a_policy_deletes_nothing(site, namespace):
    cluster = site.cluster
    site.enforce(policy := generating("local", "local", ECHO, namespace=namespace))
    cluster.apply(config_map(namespace, "t", {"value": "1"}, labels={"role": "local"}))
    made = site.wait_for(namespace, "t-made")
    rules = site.process.metric("reconcile_rules")
    definition = cluster.get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/policies.kyverno.io")
    cluster.delete(definition)
    eventually(lambda: not site.exists(definition) and site.process.metric("reconcile_rules") < rules)
    cluster.apply(definition | {"metadata": {"name": "policies.kyverno.io"}})
    # A later policy's whole life shows that the rules have been gone through since.
    site.enforce(later := generating("later", "later", ECHO, namespace=namespace))
    cluster.apply(config_map(namespace, "u", {"value": "1"}, labels={"role": "later"}))
    other = site.wait_for(namespace, "u-made")
    cluster.delete(later)
    eventually(lambda: not site.exists(other))
    assert not site.exists(policy) and site.exists(made)
