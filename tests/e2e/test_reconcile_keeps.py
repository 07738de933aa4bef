"""What must stay as it is, or stay unread, around outages and a switch from Kyverno. Each test has its own process."""

import re
from time import time

import pytest

from proxy.reconcile.objects import created_at, epoch_of
from tests.support.cluster import Cluster
from tests.support.installed import MANIFESTS
from tests.support.reconciling import ECHO, Reconciling, config_map, generating
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

TTL = "cleanup.kyverno.io/ttl"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("keeps")) as cluster:
        cluster.kubectl("create", "-f", MANIFESTS / "crds.yaml")
        yield cluster


def stored(cluster, namespace, name, kind="ConfigMap"):
    return cluster.get(cluster.path_of(config_map(namespace, name, kind=kind)))


def trigger(cluster, namespace, name="t", role=""):
    return cluster.apply(config_map(namespace, name, {"value": "1"}, labels={"role": role or namespace}))


def test_objects_stay_if_their_policy_was_told_so_just_before_it_was_deleted(cluster, namespace):
    edits = {"orphaned": {"orphanDownstreamOnPolicyDelete": True}, "loose": {"synchronize": False}, "plain": {}}

    def policy(name, **edit):
        return generating(f"{namespace}-{name}", namespace, ECHO | {"name": name} | edit)

    with Reconciling(cluster, cluster.new_namespace()) as process:
        for name in edits:
            cluster.apply(policy(name))
        trigger(cluster, namespace)
        eventually(lambda: all(stored(cluster, namespace, name) for name in edits))
        process.stop()
        for name, edit in edits.items():
            cluster.delete(cluster.apply(policy(name, **edit)))
        process.start()
        eventually(lambda: process.metric("reconcile_objects") == 0)
    assert [name for name in edits if stored(cluster, namespace, name)] == ["orphaned", "loose"]


def test_objects_stay_if_the_last_version_of_their_rule_is_unknown(cluster, namespace):
    orphaning = {"orphanDownstreamOnPolicyDelete": True}
    names = ["deleted", "removed", "removed-at-once", "watched", "watched-removed"]

    def policy(name, *, rule="make", **edit):
        made = generating(f"{namespace}-{name}", namespace, ECHO | {"name": name} | edit)
        made["spec"]["rules"][0]["name"] = rule
        return made

    def without_rule(name):
        other = policy(name, rule="other", synchronize=False)
        other["spec"]["rules"][0]["match"]["any"][0]["resources"]["names"] = ["absent"]
        return other

    with Reconciling(cluster, cluster.new_namespace()) as process:
        applied = {name: cluster.apply(policy(name)) for name in names}
        trigger(cluster, namespace)
        eventually(lambda: all(stored(cluster, namespace, name) for name in names))
        process.stop()
        cluster.delete(cluster.apply(policy("deleted", **orphaning)))
        cluster.apply(policy("removed", **orphaning))
        for name in ("removed", "removed-at-once"):
            cluster.apply(without_rule(name))
        cluster.restart_apiserver()  # It forgets the versions that it could have told.
        process.start()
        cluster.delete(applied["watched"])
        cluster.apply(without_rule("watched-removed"))
        eventually(lambda: process.metric("reconcile_objects") == 0)
        assert [name for name in names if stored(cluster, namespace, name)] == ["deleted", "removed"]
        assert len(process.logs("objects are kept, since the last version of their rule is unknown")) == 2


def test_no_policy_copies_the_ledger(cluster, namespace):
    home = cluster.new_namespace()
    cluster.apply(config_map(home, "registry", {"a": "eA=="}, kind="Secret"))
    named = generating(
        "named", namespace, {"kind": "Secret", "clone": {"namespace": home, "name": "admission-proxy-ledger"}}
    )
    listed = generating("listed", namespace, {"cloneList": {"namespace": home, "kinds": ["v1/Secret"]}})
    for key in ("apiVersion", "kind", "name"):
        del listed["spec"]["rules"][0]["generate"][key]
    with Reconciling(cluster, home, policies=[named, listed]) as process:
        trigger(cluster, namespace)
        eventually(lambda: stored(cluster, namespace, "registry", "Secret"))
        process.wait_for_trouble("RuleError")
    copies = cluster.get(f"/api/v1/namespaces/{namespace}/secrets")["items"]
    assert [each["metadata"]["name"] for each in copies] == ["registry"]


def test_the_log_says_why_a_lookup_failed(cluster, namespace):
    home = cluster.new_namespace()
    clone = {"kind": "Secret", "clone": {"namespace": home, "name": "admission-proxy-ledger"}}
    with Reconciling(cluster, home, policies=[generating("named", namespace, clone)]) as process:
        trigger(cluster, namespace)
        retry = process.wait_for_log("work failed")
    assert retry["cause"] == 'lookup "clone" failed (forbidden)'
    assert retry["detail"] == "no policy may read our own Secrets"


def test_labels_are_believed_only_up_to_the_moment_that_the_operator_names(cluster, namespace):
    labels = {"generate.kyverno.io/policy-name": "switch"}
    home, policies = cluster.new_namespace(), [generating("switch", namespace, ECHO)]
    for name in ("early", "late"):
        trigger(cluster, namespace, name)
        cluster.apply(config_map(namespace, f"{name}-ttl", labels={TTL: "1s"} if name == "early" else {}))
        cluster.apply(config_map(namespace, f"{name}-made", {"value": "old"}, labels=labels if name == "early" else {}))
    shown = Reconciling(cluster, home, policies=policies).dry_run()
    assert namespace not in "".join(line for line in shown.stdout.splitlines() if line.startswith("would"))
    late = [
        cluster.apply(config_map(namespace, "late-ttl", labels={TTL: "1s"})),
        cluster.apply(config_map(namespace, "late-made", {"value": "old"}, labels=labels)),
    ]
    flag = re.search(r"--trust-labels-until=\S+", shown.stderr)[0]
    with Reconciling(cluster, home, flag, policies=policies) as process:
        eventually(lambda: stored(cluster, namespace, "early-made")["data"] == {"value": "1"})
        eventually(lambda: not stored(cluster, namespace, "early-ttl"))
        process.wait_for_trouble("Conflict", "late-made exists")
        eventually(lambda: process.logs("not reconciled", object=f"ConfigMap/{namespace}/late-ttl"))
    assert [cluster.get(cluster.path_of(each)) for each in late] == late


def test_a_change_to_the_trigger_itself_is_not_repeated_when_the_ledger_missed_it(cluster, namespace):
    home, policy = cluster.new_namespace(), generating("self", namespace, {})
    rule = policy["spec"]["rules"][0]
    del rule["generate"]
    target = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "namespace": namespace,
        "name": "{{request.object.metadata.name}}",
    }
    rule["mutate"] = {"targets": [target], "patchStrategicMerge": {"data": {"value": "{{target.data.value}}+"}}}
    with Reconciling(cluster, home, policies=[policy]) as process:
        trigger(cluster, namespace)
        eventually(lambda: stored(cluster, namespace, "t")["data"] == {"value": "1+"})
        process.stop()
        # So it is after a kill between the write and the next save.
        assert cluster.request("DELETE", f"/api/v1/namespaces/{home}/secrets/admission-proxy-ledger-0").ok
        process.start()
        assert stored(cluster, namespace, "t")["data"] == {"value": "1+"}
        assert cluster.request("PATCH", cluster.path_of(config_map(namespace, "t")), {"data": {"value": "2"}}).ok
        eventually(lambda: stored(cluster, namespace, "t")["data"] == {"value": "2+"})


def test_a_cleanup_policy_that_is_older_than_the_ledger_waits_for_its_schedule(cluster, namespace):
    kept = trigger(cluster, namespace)
    spec = {"match": {"any": [{"resources": {"kinds": ["ConfigMap"], "namespaces": [namespace]}}]}}
    policy = {"apiVersion": "kyverno.io/v2", "kind": "ClusterCleanupPolicy", "metadata": {"name": namespace}}
    policy = cluster.apply(policy | {"spec": spec | {"schedule": "@every 8s"}})
    born = created_at(policy)
    eventually(lambda: time() > born + 8)
    started = int(time())
    with Reconciling(cluster, cluster.new_namespace()):
        ran = eventually(lambda: cluster.get(cluster.path_of(policy)).get("status", {}).get("lastExecutionTime"))
    cluster.delete(policy)
    assert epoch_of(ran) >= started + 8 and not cluster.get(cluster.path_of(kept))


def test_a_pause_of_ttl_deletes_shows_in_the_metric_that_is_alerted_on(cluster, namespace):
    doomed = [cluster.apply(config_map(namespace, name, labels={TTL: "1s"})) for name in "ab"]
    moment = f"--trust-labels-until={int(time())}-{doomed[-1]['metadata']['resourceVersion']}"
    with Reconciling(cluster, cluster.new_namespace(), moment, "--max-deletes=1", policies=[]) as process:
        eventually(lambda: process.metric("reconcile_troubles", reason="DeletesPaused"))
        eventually(lambda: sum(bool(cluster.get(cluster.path_of(each))) for each in doomed) == 1)
        for each in doomed:
            cluster.delete(each)
        eventually(lambda: not process.metric("reconcile_troubles", reason="DeletesPaused"))


def test_triggers_past_the_memory_budget_are_read_when_they_are_needed(cluster, namespace):
    names = [f"t{number}" for number in range(10)]
    policies = [generating("big", namespace, ECHO)]
    with Reconciling(cluster, cluster.new_namespace(), "--max-memory=128Mi", policies=policies) as process:
        for name in names:
            cluster.apply(
                config_map(namespace, name, {"value": name, "pad": "x" * 900_000}, labels={"role": namespace})
            )
        for name in names:
            assert eventually(lambda name=name: stored(cluster, namespace, f"{name}-made"))["data"] == {"value": name}
        assert 0 < process.metric("memory_used_bytes", use="triggers") < 5_000_000
    assert cluster.request("DELETE", f"/api/v1/namespaces/{namespace}/configmaps").ok
