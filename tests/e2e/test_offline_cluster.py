"""`apply --cluster` and `check --cluster` on a real API server."""

import json

import pytest
import yaml

from tests.support.cluster import Cluster
from tests.support.kube_objects import grant
from tests.support.offline import command, counts, exception, needs_team, pod, policy, rule, says, sets_label, write
from tests.support.waiting import eventually


def definition(kind, plural, scope, version):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.kyverno.io"},
        "spec": {
            "group": "kyverno.io",
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": versions,
        },
    }


def test_objects_and_lookups_come_from_the_cluster(cluster, namespace, tmp_path):
    metadata = {"name": "teams", "namespace": namespace}
    cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"allowed": "blue"}})
    for name in ("blue", "red"):
        cluster.apply(pod(name, namespace, team=name))
    context = [{"name": "teams", "configMap": {"name": "teams", "namespace": "{{ request.namespace }}"}}]
    allowed = rule(
        "r", context=context, validate={"pattern": {"metadata": {"labels": {"team": "{{ teams.data.allowed }}"}}}}
    )
    allowed["match"]["any"][0]["resources"]["namespaceSelector"] = {
        "matchLabels": {"kubernetes.io/metadata.name": namespace}
    }
    flags = ["apply", write(tmp_path / "p.yaml", policy("p", allowed)), "--cluster", "--kubeconfig", cluster.kubeconfig]

    done = command(*flags, "-n", namespace)
    assert (done.status, done.last_line) == (1, counts(passed=1, fail=1))
    assert f"resource {namespace}/Pod/red failed" in done.out

    from_file = command(*flags, "-r", write(tmp_path / "r.yaml", pod("new", namespace, team="blue")))
    assert (from_file.status, from_file.last_line) == (0, counts(passed=1))

    forbidden = command(*flags, "--context", "alice")
    assert forbidden.status == 1
    assert "cannot list pods: the API server answered 403" in forbidden.err


def test_a_stored_object_is_validated_as_it_is_stored(cluster, namespace, tmp_path):
    cluster.apply(pod("old", namespace))
    policies = write(tmp_path / "p.yaml", policy("p", needs_team(), sets_label("add", team="none")))
    flags = ["apply", policies, "--cluster", "--kubeconfig", cluster.kubeconfig, "-n", namespace]
    done = command(*flags)
    assert (done.status, done.last_line) == (1, counts(passed=1, fail=1))
    (repaired,) = command(*flags, "-i").documents
    assert repaired["metadata"]["labels"] == {"team": "none"}


@pytest.fixture
def own_cluster(tmp_path):
    """Cluster-wide policies would reach the other tests of a shared one."""
    with Cluster(tmp_path / "cluster") as running:
        yield running


def test_stored_policies(own_cluster, tmp_path):
    own_cluster.apply(definition("ClusterPolicy", "clusterpolicies", "Cluster", "v1"))
    own_cluster.apply(definition("PolicyException", "policyexceptions", "Namespaced", "v2"))
    own_cluster.apply(policy("p", needs_team(), rule("copy", "Namespace", validate={"assert": {"object": {}}})))
    own_cluster.apply(exception("p", "needs-team", "bad"))
    own_cluster.apply(pod("bad", "default"))
    flags = ["--cluster", "--kubeconfig", own_cluster.kubeconfig]
    listing = ["--exception-namespace", "default"]

    def statuses(*more):
        entries = json.loads(command("check", *flags, "-o", "json", *more).out)
        return {each["rule"] or each["name"]: each["setting"] or each["status"] for each in entries}

    rules = {"needs-team": "runs unchanged", "copy": "not supported"}
    eventually(lambda: len(statuses()) == 3)
    assert statuses() == {**rules, "default/excuse": "--exception-namespace default"}
    assert statuses(*listing) == {**rules, "default/excuse": "runs unchanged"}
    assert command("apply", *flags).last_line == counts(fail=1, error=1)
    assert command("apply", *flags, *listing).last_line == counts(skip=1, error=1)
    in_file = write(tmp_path / "p.yaml", policy("p", needs_team()))
    assert command("apply", in_file, *flags).last_line == counts(fail=1)
    assert command("apply", in_file, *flags, *listing).last_line == counts(skip=1)

    # A developer who may read the cluster's policies, and exceptions in only their own namespace.
    reads = {"apiGroups": ["kyverno.io"], "verbs": ["list"]}
    workloads = reads | {"apiGroups": ["", "apps", "batch"], "resources": ["*"]}
    kubeconfig = grant(own_cluster, "default", "developer", reads | {"resources": ["policyexceptions"]}, workloads)
    mine = [
        "apply",
        "--cluster",
        "--kubeconfig",
        kubeconfig,
        "--explain",
        "-r",
        write(tmp_path / "r.yaml", pod("mine")),
    ]
    closed = command(*mine)
    assert "list clusterpolicies.kyverno.io, so those are left out" in closed.err
    assert (closed.status, "you may read no policy" in closed.err) == (1, True)
    own_cluster.kubectl("create", "clusterrole", "reader", "--verb=list", "--resource=clusterpolicies.kyverno.io")
    own_cluster.kubectl(
        "create", "clusterrolebinding", "reader", "--clusterrole=reader", "--serviceaccount=default:developer"
    )
    eventually(lambda: "p/needs-team: fail" in command(*mine).out)
    assert "may not list" not in command(*mine).err

    # Exceptions are read in the namespaces where they count, whichever one the object is in.
    bad = [*mine[:4], "-r", write(tmp_path / "bad.yaml", pod("bad", "shop"))]
    assert command(*bad, *listing).last_line == counts(skip=1, error=1)
    partly = command(*bad, "--exception-namespace=platform", "--exception-namespace=def*")
    assert "you may not list policyexceptions.kyverno.io in def* or platform, so" in partly.err
    assert partly.last_line == counts(fail=1, error=1)

    # Their stored objects are judged too, though they may list exceptions in no other namespace.
    assert command(*mine[:4], "-n", "default", *listing).last_line == counts(skip=1, error=1)

    # The write is their own, in the namespace of their context, and what its rules look up is named if it is closed.
    config = yaml.safe_load(kubeconfig.read_text())
    for context in config["contexts"]:
        context["context"]["namespace"] = "shop"
    write(kubeconfig, config)
    selected, for_others, by_role = needs_team("selected"), needs_team("for-others"), needs_team("by-role")
    selected["match"]["any"][0]["resources"]["namespaceSelector"] = {"matchLabels": {"tier": "prod"}}
    for_others["exclude"] = {"any": [{"subjects": [{"kind": "Group", "name": "system:serviceaccounts"}]}]}
    by_role["match"]["any"][0]["clusterRoles"] = ["edit"]
    lookup = {"name": "found", "apiCall": {"urlPath": "/apis/apps/v1/namespaces/ops/deployments", "default": {}}}
    speaks = says("{{ request.userInfo.username }} in {{ request.namespace }}")
    is_empty = {"key": "{{ found }}", "operator": "Equals", "value": {}}
    looks = {**needs_team("looks"), "context": [lookup], "preconditions": [is_empty]}
    own_cluster.apply(policy("p", selected, for_others, by_role, speaks, looks, background=False))
    done = command(*mine)
    assert "message: system:serviceaccount:default:developer in shop" in done.out
    assert "p/for-others: no result" in done.out and "p/selected: error" in done.out
    assert "you may not read deployments.apps in ops, role bindings, the Namespace shop, so" in done.err
