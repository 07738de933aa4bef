"""Generating and changing objects on a real API server. One process serves the whole file."""

from base64 import b64encode

import pytest

from tests.support.reconciling import ECHO, Reconciling, config_map, generating
from tests.support.waiting import eventually

OWN = "{{request.object.metadata.namespace}}"
APPEND = {
    "apiVersion": "kyverno.io/v1",
    "kind": "ClusterPolicy",
    "metadata": {"name": "append"},
    "spec": {
        "rules": [
            {
                "name": "append",
                "match": {"resources": {"kinds": ["ConfigMap"], "selector": {"matchLabels": {"role": "append"}}}},
                "mutate": {
                    "targets": [{"apiVersion": "v1", "kind": "ConfigMap", "namespace": OWN, "name": "log"}],
                    "patchStrategicMerge": {
                        "data": {
                            "log": "{{target.data.log}} {{request.oldObject.data.value || ''}}>"
                            "{{request.object.data.value}}"
                        }
                    },
                },
            }
        ]
    },
}
SELF = {"data": {"metadata": {"labels": {"role": "loop"}}}}
DENY = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"], "egress": [{"ports": [{"port": 53}]}]}
NETWORK = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"}
BOUND = {"match": {"resources": {"kinds": ["Pod/binding"], "names": ["bound-*"]}}}
SPREAD = APPEND["spec"]["rules"][0] | {
    "match": {"resources": {"kinds": ["ConfigMap"], "selector": {"matchLabels": {"spread": "yes"}}, "names": ["t"]}},
    "mutate": {
        "targets": APPEND["spec"]["rules"][0]["mutate"]["targets"],
        "patchStrategicMerge": {"metadata": {"labels": "{{request.object.metadata.labels}}"}},
    },
}
POLICIES = [
    APPEND | {"metadata": {"name": "spread"}, "spec": {"rules": [SPREAD]}},
    generating("network", "network", NETWORK | {"data": {"spec": DENY}}),
    generating("bound", "", {"data": {"data": {"node": "{{request.object.target.name}}"}}}, **BOUND),
    generating("echo", "echo", ECHO),
    generating("once", "once", ECHO | {"synchronize": False}),
    generating("clone", "clone", {"kind": "Secret", "clone": {"namespace": OWN, "name": "source"}}),
    generating("first", "both", {"data": {"data": {"by": "first"}}}),
    generating("second", "both", {"data": {"data": {"by": "second"}}}),
    generating("loop", "loop", SELF, skipBackgroundRequests=False),
    generating("random", "random", {"name": "r-{{random('[a-z]{8}')}}", "data": {"data": {"a": "b"}}}),
    APPEND,
]


@pytest.fixture(scope="module")
def process(cluster):
    with Reconciling(cluster, cluster.new_namespace(), "--lease-duration=15s", policies=POLICIES) as running:
        yield running


class Tenant:
    def __init__(self, cluster, namespace):
        self.cluster, self.namespace = cluster, namespace
        self.maps = f"/api/v1/namespaces/{namespace}/configmaps"

    def trigger(self, role, value="1", name="t"):
        return self.cluster.apply(config_map(self.namespace, name, {"value": value}, labels={"role": role}))

    def get(self, name="t-made"):
        return self.cluster.get(f"{self.maps}/{name}")

    def names(self):
        return {each["metadata"]["name"] for each in self.cluster.get(self.maps)["items"]}

    def wait_for(self, data, name="t-made"):
        return eventually(lambda: (found := self.get(name)) and found.get("data") == data and found)

    def settle(self, role):
        """Returns once the process has seen all that was written before, by a later trigger of the same rule."""
        self.trigger(role, name="later")
        self.wait_for({"value": "1"}, "later-made")


@pytest.fixture
def tenant(process, cluster, namespace):
    return Tenant(cluster, namespace)


def test_a_synchronized_object_follows_its_trigger_in_place(tenant, cluster):
    trigger = tenant.trigger("echo")
    made = tenant.wait_for({"value": "1"})
    assert made["metadata"]["labels"]["generate.kyverno.io/trigger-uid"] == trigger["metadata"]["uid"]
    tenant.trigger("echo", "2")
    assert tenant.wait_for({"value": "2"})["metadata"]["uid"] == made["metadata"]["uid"]
    # Taking our labels and signature away does not set it free.
    assert cluster.request("PUT", f"{tenant.maps}/t-made", config_map(tenant.namespace, "t-made", {"x": "y"})).ok
    assert tenant.wait_for({"value": "2"})["metadata"]["labels"] == made["metadata"]["labels"]
    cluster.delete(made)
    tenant.wait_for({"value": "2"})
    tenant.trigger("none")
    eventually(lambda: not tenant.get())
    tenant.trigger("echo")
    tenant.wait_for({"value": "1"})
    cluster.delete(trigger)
    eventually(lambda: not tenant.get())


def test_a_clone_follows_a_source_that_comes_changes_and_goes(tenant, cluster, process):
    path = f"/api/v1/namespaces/{tenant.namespace}/secrets/t-made"
    tenant.trigger("clone")
    for text in (b"marker-one", b"marker-two"):
        data = {"key": b64encode(text).decode()}
        source = cluster.apply(config_map(tenant.namespace, "source", data, kind="Secret"))
        eventually(lambda data=data: (cluster.get(path) or {}).get("data") == data)
    assert cluster.get(cluster.path_of(source)) == source
    cluster.delete(source)
    eventually(lambda: not cluster.get(path))
    assert "marker" not in process.log_text() and data["key"] not in process.log_text()


def test_labels_and_a_copied_signature_do_not_make_an_object_ours(tenant, cluster, process):
    tenant.trigger("echo", name="other")
    metadata = tenant.wait_for({"value": "1"}, "other-made")["metadata"]
    victim = config_map(
        tenant.namespace, "t-made", {"mine": "yes"}, **{k: metadata[k] for k in ("labels", "annotations")}
    )
    victim = cluster.apply(victim)
    trigger = tenant.trigger("echo")
    process.wait_for_trouble("Conflict", f"{tenant.namespace}/t-made exists")
    cluster.delete(trigger)
    tenant.settle("echo")
    assert tenant.get() == victim


def test_an_object_is_adopted_despite_defaults_but_not_with_additions(tenant, cluster, process):
    stored, labels = {}, {"generate.kyverno.io/policy-name": "network"}
    for name, spec in (("same", DENY), ("wider", DENY | {"ingress": [{}]})):
        metadata = {"namespace": tenant.namespace, "name": f"{name}-made", "labels": labels}
        stored[name] = cluster.apply(NETWORK | {"metadata": metadata, "spec": spec})
    objects = process.metric("reconcile_objects")
    triggers = [tenant.trigger("network", name=name) for name in stored]
    process.wait_for_trouble("Conflict", f"{tenant.namespace}/wider-made")
    eventually(lambda: process.metric("reconcile_objects") > objects)
    assert all(cluster.get(cluster.path_of(each)) == each for each in stored.values())
    for trigger in reversed(triggers):
        cluster.delete(trigger)
    eventually(lambda: not cluster.get(cluster.path_of(stored["same"])))
    assert cluster.get(cluster.path_of(stored["wider"])) == stored["wider"]


def test_an_immutable_object_with_additions_does_not_pass_for_agreeing(tenant, cluster, process):
    labels = {"generate.kyverno.io/policy-name": "echo"}
    victim = config_map(tenant.namespace, "t-made", {"value": "1", "mine": "yes"}, labels=labels)
    victim = cluster.apply(victim | {"immutable": True})
    trigger = tenant.trigger("echo")
    process.wait_for_trouble("Conflict", f"{tenant.namespace}/t-made exists")
    cluster.delete(trigger)
    tenant.settle("echo")
    assert tenant.get() == victim


def test_a_rule_that_copies_labels_does_not_pass_a_ttl_on(tenant, cluster):
    cluster.apply(config_map(tenant.namespace, "log"))
    cluster.apply(config_map(tenant.namespace, "t", labels={"spread": "yes", "cleanup.kyverno.io/ttl": "1s"}))
    assert eventually(lambda: tenant.get("log")["metadata"].get("labels")) == {"spread": "yes"}


def test_a_binding_is_made_up_from_the_pod(tenant, cluster):
    metadata = {"namespace": tenant.namespace, "name": "bound-p"}
    spec = {"containers": [{"name": "c", "image": "c"}]}
    pod = cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    binding = {"metadata": metadata, "target": {"kind": "Node", "name": "n1"}}
    assert cluster.request("POST", f"{cluster.path_of(pod)}/binding", binding).ok
    tenant.wait_for({"node": "n1"}, "bound-p-made")


def test_a_dry_run_or_refused_create_generates_nothing(tenant, cluster):
    trigger = config_map(tenant.namespace, "t", {"value": "1"}, labels={"role": "echo"})
    assert cluster.create(trigger, dry_run=True).ok
    cluster.apply(config_map(tenant.namespace, "t"))
    assert cluster.create(trigger).status == 409
    tenant.settle("echo")
    assert not tenant.get()


def test_two_policies_that_want_one_object_are_reported(tenant, process):
    tenant.trigger("both")
    process.wait_for_trouble("Conflict", f"{tenant.namespace}/t-made is also wanted")
    made = eventually(tenant.get)
    tenant.settle("echo")
    assert tenant.get() == made


def test_a_policy_that_triggers_itself_is_reported_and_stops(tenant, process):
    tenant.trigger("loop")
    process.wait_for_trouble("Loop", tenant.namespace)
    assert tenant.names() == {"t", "t-made"}


def test_what_a_rule_made_under_another_name_stays(tenant, cluster, process):
    def renamed(suffix):
        target = ECHO | {"name": "{{request.object.metadata.name}}-" + suffix}
        process.set_policies([*POLICIES, generating("renamed", "renamed", target)])

    rules = process.metric("reconcile_rules")
    renamed("old")
    eventually(lambda: process.metric("reconcile_rules") > rules)
    trigger = tenant.trigger("renamed")
    tenant.wait_for({"value": "1"}, "t-old")
    renamed("new")
    tenant.wait_for({"value": "1"}, "t-new")
    cluster.delete(trigger)
    eventually(lambda: tenant.names() == {"t-old"})
    eventually(lambda: "generate.kyverno.io/policy-name" not in tenant.get("t-old")["metadata"]["labels"])


def test_an_error_makes_nothing_unwanted_and_holds_up_no_other_trigger(tenant, cluster, process):
    tenant.trigger("echo")
    made = tenant.wait_for({"value": "1"})
    broken = cluster.apply(config_map(tenant.namespace, "t", labels={"role": "echo"}))
    process.wait_for_trouble("RuleError", f"{tenant.namespace}/t:")
    tenant.settle("echo")
    assert tenant.get() == made
    cluster.delete(broken)


def test_a_kill_loses_nothing_and_repeats_nothing(tenant, cluster, process):
    cluster.apply(config_map(tenant.namespace, "log", {"log": "start"}))
    tenant.trigger("append", "a", name="edited")
    tenant.wait_for({"log": "start >a"}, "log")
    tenant.trigger("append", "b", name="edited")
    tenant.wait_for({"log": "start >a a>b"}, "log")
    tenant.trigger("once", name="done")
    done = tenant.wait_for({"value": "1"}, "done-made")
    eventually(lambda: process.metric("queue_depth") == 0)  # It has heard that the object was made.
    cluster.delete(done)
    assert process.stop() == 0
    process.start()
    assert process.writes == 0
    leaving = tenant.trigger("echo", name="leaving")
    tenant.trigger("random", name="random")
    eventually(lambda: tenant.get("leaving-made") and any(name.startswith("r-") for name in tenant.names()))
    process.crash()
    before = tenant.names()
    cluster.delete(leaving)
    tenant.trigger("once", name="missed")
    shown = process.dry_run().stdout
    assert f"would delete ConfigMap/{tenant.namespace}/leaving-made for ClusterPolicy/echo" in shown
    assert f"would create ConfigMap/{tenant.namespace}/missed-made for ClusterPolicy/once" in shown
    assert shown.count("would ") == 2 and tenant.names() == before - {"leaving"} | {"missed"}
    process.start()
    eventually(lambda: tenant.names() == before - {"leaving", "leaving-made"} | {"missed", "missed-made"})
    assert "done-made" not in before and tenant.get("log")["data"] == {"log": "start >a a>b"}
