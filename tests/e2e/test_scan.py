"""`scan` on a real API server, with policies from a file. Each test keeps to its own namespace and policies."""

import json
import secrets
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import reviews
from tests.support.background import BackgroundProcess
from tests.support.cluster import Cluster
from tests.support.installed import crd
from tests.support.kube_objects import config_map, secret
from tests.support.lookup_rig import deny_when
from tests.support.pki import new_key
from tests.support.proxy import COMMAND, write_documents
from tests.support.registry import Registry, cosign_key, image_policy, verifying, with_key
from tests.support.reports import WG_POLICY, findings_in, reports_in, scanned, wants_label
from tests.support.waiting import eventually

MARKER = "marker-4f1c9"


@pytest.fixture(scope="module")
def scan(cluster):
    # The cap leaves room for the report that a Pod has for a moment when its controller is seen late.
    flags = (f"--kubeconfig={cluster.kubeconfig}", "--install-namespace=scan-tests", "--max-namespace-reports=8")
    with BackgroundProcess("scan", *flags, "--lease-duration=15s", policies=[]) as process:
        process.wait_for_log("pass complete")
        yield process


def within(namespace, *kinds, **resources):
    return {"any": [{"resources": {"kinds": kinds or ["ConfigMap"], "namespaces": [namespace], **resources}}]}


def becomes(cluster, namespace, expected):
    def check():
        assert findings_in(cluster, namespace) == expected
        return True

    eventually(check)


def settled(scan):
    """The writes so far, once none is waiting."""
    eventually(lambda: scan.metric("queue_depth") == 0)
    return scan.metric("report_writes_total")


def controlled_by(owner, document):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    return document | {"metadata": document["metadata"] | {"ownerReferences": [reference]}}


def exception(namespace, policy, name, **annotations):
    return {
        "apiVersion": "kyverno.io/v2",
        "kind": "PolicyException",
        "metadata": {"name": "excused", "namespace": namespace, "annotations": annotations},
        "spec": {"exceptions": [{"policyName": policy, "ruleNames": ["*"]}], "match": within(namespace, names=[name])},
    }


def once(cluster, folder, policies, *flags, kubeconfig=None):
    write_documents(folder / "policies.yaml", policies)
    given = (f"--kubeconfig={kubeconfig or cluster.kubeconfig}", f"--policies={folder / 'policies.yaml'}", *flags)
    return subprocess.run([*COMMAND, "scan", "--once", *given], capture_output=True, text=True, timeout=120)


def test_a_report_follows_its_object_and_its_policy(cluster, namespace, scan):
    bad = cluster.apply(config_map(namespace, "bad"))
    cluster.apply(config_map(namespace, "good", labels={"team": "a", "tier": "b"}))
    notes = {"policies.kyverno.io/severity": "high", "policies.kyverno.io/category": "Labels"}
    team = wants_label(match=within(namespace), annotations=notes, reportProperties={"object": "{{ request.name }}"})
    scan.set_policies([team])
    becomes(cluster, namespace, {"ConfigMap/bad": ["require-team fail"]})

    report = reports_in(cluster, namespace)["ConfigMap/bad"]
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "bad", "uid": bad["metadata"]["uid"]}
    assert (report["metadata"]["ownerReferences"], report["scope"]) == ([owner], owner | {"namespace": namespace})
    assert report["summary"] == {"pass": 0, "fail": 1, "warn": 0, "error": 0, "skip": 0}
    [first] = report["results"]
    assert (first["rule"], first["severity"], first["category"], first["scored"]) == ("check", "high", "Labels", True)
    assert first["properties"] == {"object": "bad", "process": "background scan"}
    assert "label team is required" in first["message"]
    eventually(lambda: scan.metric("scan_results", policy="require-team", result="pass") == 1)
    assert scan.metric("scan_violating_objects", object_namespace=namespace) == 1

    writes, judged = settled(scan), scan.metric("scan_judgements_total")
    cluster.apply(config_map(namespace, "bad", {"key": "changed"}))
    eventually(lambda: scan.metric("scan_judgements_total") > judged)
    assert settled(scan) == writes

    unscored = wants_label("tier", match=within(namespace), annotations={"policies.kyverno.io/scored": "false"})
    scan.set_policies([team, unscored])
    becomes(cluster, namespace, {"ConfigMap/bad": ["require-team fail", "require-tier warn"]})
    assert reports_in(cluster, namespace)["ConfigMap/bad"]["results"][0] == first

    cluster.apply(config_map(namespace, "bad", labels={"team": "a", "tier": "b"}))
    cluster.apply(config_map(namespace, "new", labels={"tier": "b"}))
    becomes(cluster, namespace, {"ConfigMap/new": ["require-team fail"]})
    cluster.delete(config_map(namespace, "new"))
    cluster.apply(config_map(namespace, "last", labels={"tier": "b"}))
    becomes(cluster, namespace, {"ConfigMap/last": ["require-team fail"]})
    scan.set_policies([])
    becomes(cluster, namespace, {})


def test_a_controllers_pods_do_not_repeat_its_finding(cluster, namespace, scan):
    controllers = {"pod-policies.kyverno.io/autogen-controllers": "Deployment,ReplicaSet"}
    match = within(namespace, "Pod")
    scan.set_policies([wants_label(label, match=match, annotations=controllers) for label in ("team", "tier")])
    labels = {"app": "web", "tier": "front"}
    web = cluster.apply(reviews.deployment(reviews.pod(namespace=namespace, labels=labels)))
    replicas = reviews.deployment(reviews.pod("web-1", namespace=namespace, labels=labels)) | {"kind": "ReplicaSet"}
    stored = cluster.apply(controlled_by(web, replicas))
    cluster.apply(controlled_by(stored, reviews.pod("web-1-a", namespace=namespace, labels=labels)))
    cluster.apply(controlled_by(stored, reviews.pod("web-1-b", namespace=namespace)))
    becomes(cluster, namespace, {"Deployment/web": ["require-team fail"], "Pod/web-1-b": ["require-tier fail"]})

    # The old Pods still run after the Deployment is fixed.
    fixed = {"spec": {"template": {"metadata": {"labels": {"team": "a"}}}}}
    assert cluster.request("PATCH", cluster.path_of(web), fixed).ok
    becomes(cluster, namespace, {"ReplicaSet/web-1": ["require-team fail"], "Pod/web-1-b": ["require-tier fail"]})

    # A ReplicaSet that is kept for a rollback has no report, and so cannot speak for a Pod.
    cluster.delete(reviews.pod("web-1-b", namespace=namespace))
    assert cluster.request("PATCH", cluster.path_of(stored), {"spec": {"replicas": 0}}).ok
    becomes(cluster, namespace, {"Pod/web-1-a": ["require-team fail"]})


@pytest.mark.slow
def test_an_exception_shows_as_a_skip_until_it_expires(cluster, namespace, scan):
    cluster.apply(config_map(namespace, "legacy"))
    policy = wants_label(match=within(namespace))
    scan.set_policies([policy, exception(namespace, "require-team", "legacy")])
    becomes(cluster, namespace, {"ConfigMap/legacy": ["require-team skip"]})
    assert reports_in(cluster, namespace)["ConfigMap/legacy"]["results"][0]["properties"]["exceptions"] == "excused"
    soon = {"admission-proxy/expires": (datetime.now(UTC) + timedelta(seconds=3)).isoformat()}
    scan.set_policies([policy, exception(namespace, "require-team", "legacy", **soon)])
    becomes(cluster, namespace, {"ConfigMap/legacy": ["require-team fail"]})


def test_an_object_does_not_collide_with_itself_and_a_pass_shares_its_lookups(cluster, namespace, scan):
    for number in range(30):
        cluster.apply(config_map(namespace, f"host-{number}", {"host": f"h{number % 29}"}))
    call = {"urlPath": "/api/v1/namespaces/{{ request.namespace }}/configmaps", "jmesPath": "items[].data.host"}
    unique = reviews.policy(
        "unique",
        match=within(namespace),
        context=[{"name": "hosts", "apiCall": call}],
        validate=deny_when("{{ request.object.data.host }}", "AnyIn", "{{ hosts }}"),
    )
    before = scan.metric("api_lookup_calls_total")
    scan.set_policies([scanned(unique)])
    becomes(cluster, namespace, {"ConfigMap/host-0": ["unique fail"], "ConfigMap/host-29": ["unique fail"]})
    assert scan.metric("api_lookup_calls_total") - before == 1


@pytest.mark.slow
def test_an_object_whose_lookup_failed_is_tried_again(cluster, namespace, scan):
    cluster.apply(config_map(namespace, "app"))
    context = [{"name": "limits", "configMap": {"name": "limits", "namespace": namespace}}]
    validate = deny_when("{{ limits.data.key }}", "Equals", "closed")
    scan.set_policies(
        [scanned(reviews.policy("limits", match=within(namespace, names=["app"]), context=context, validate=validate))]
    )
    becomes(cluster, namespace, {"ConfigMap/app": ["limits error"]})
    cluster.apply(config_map(namespace, "limits"))
    becomes(cluster, namespace, {})


@pytest.mark.slow
def test_a_namespace_that_is_relabelled_is_judged_again(cluster, namespace, scan):
    cluster.apply(config_map(namespace, "bad"))
    scan.set_policies([wants_label(match=within(namespace, namespaceSelector={"matchLabels": {"watched": "yes"}}))])
    for value, expected in (("yes", {"ConfigMap/bad": ["require-team fail"]}), ("no", {})):
        cluster.request("PATCH", f"/api/v1/namespaces/{namespace}", {"metadata": {"labels": {"watched": value}}})
        becomes(cluster, namespace, expected)


def test_our_reports_are_restored_and_others_are_left_alone(cluster, namespace, scan):
    bad = cluster.apply(config_map(namespace, "bad"))
    metadata = {"name": bad["metadata"]["uid"], "namespace": namespace}
    metadata["labels"] = {"app.kubernetes.io/managed-by": "kyverno"}
    theirs = cluster.apply({"apiVersion": "wgpolicyk8s.io/v1alpha2", "kind": "PolicyReport", "metadata": metadata})
    scan.set_policies([wants_label(match=within(namespace))])
    expected = {"ConfigMap/bad": ["require-team fail"]}
    becomes(cluster, namespace, expected)
    path = cluster.path_of(reports_in(cluster, namespace)["ConfigMap/bad"])
    for method, body in (("DELETE", None), ("PATCH", {"results": []})):
        settled(scan)
        assert cluster.request(method, path, body).ok
        becomes(cluster, namespace, expected)
    scan.set_policies([])
    becomes(cluster, namespace, {})
    assert cluster.get(cluster.path_of(theirs)) == theirs


def test_reports_past_a_cap_are_counted(cluster, namespace, scan):
    for number in range(10):
        cluster.apply(config_map(namespace, f"bad-{number}"))
    scan.set_policies([wants_label(match=within(namespace))])
    eventually(lambda: scan.metric("scan_violating_objects", object_namespace=namespace) == 10)
    settled(scan)
    assert len(reports_in(cluster, namespace)) == 8
    assert (scan.metric("reports_missing"), scan.metric("reports_dropped_total", limit="max-namespace-reports")) == (
        2,
        2,
    )


def test_once_writes_only_what_changed_and_shows_no_secret(cluster, namespace, tmp_path):
    cluster.apply(secret(namespace, "token", MARKER))
    cluster.apply(config_map(namespace, "settings"))
    leak = "{{ base64_decode(request.object.data.key) }} {{ request.object.data.key }}"
    read = {"urlPath": f"/api/v1/namespaces/{namespace}/secrets/token", "jmesPath": "base64_decode(data.key)"}
    policies = [
        reviews.policy(
            "quotes",
            match=within(namespace, "Secret"),
            validate={"message": leak, "deny": {}},
            reportProperties={"p": leak},
        ),
        reviews.policy(
            "fetches",
            match=within(namespace),
            context=[{"name": "key", "apiCall": read}],
            validate={"message": "it is {{ key }}", "deny": {}},
            reportProperties={"p": "{{ key }}"},
        ),
    ]
    policies = [*map(scanned, policies), reviews.label_policy(match=within(namespace))]
    own = (f"--install-name=once-{secrets.token_hex(3)}", "--install-namespace=scan-tests")
    first = once(cluster, tmp_path, policies, *own, "-o", "html")
    assert first.returncode == 0, first.stderr
    assert findings_in(cluster, namespace) == {"Secret/token": ["quotes fail"], "ConfigMap/settings": ["fetches fail"]}
    written = reports_in(cluster, namespace)
    assert "it is [redacted]" in first.stdout
    for text in (json.dumps(written), first.stdout, first.stderr):
        assert MARKER not in text
        assert cluster.get(f"/api/v1/namespaces/{namespace}/secrets/token")["data"]["key"] not in text

    second = once(cluster, tmp_path, policies, *own)
    assert "Reports: 0 created, 0 updated, 0 deleted." in second.stdout
    assert "turn background off: require-team." in second.stdout
    assert reports_in(cluster, namespace) == written


@pytest.mark.slow
def test_once_leaves_the_reports_to_a_scan_that_runs(cluster, namespace, scan, tmp_path):
    cluster.apply(config_map(namespace, "bad"))
    done = once(cluster, tmp_path, [wants_label(match=within(namespace))], "--install-namespace=scan-tests", "-ojson")
    printed = json.loads(done.stdout)
    assert (done.returncode, [each["name"] for each in printed["findings"]]) == (0, ["bad"])
    assert "Another scan holds the Lease" in printed["notes"][0]
    assert reports_in(cluster, namespace) == {}


@pytest.mark.slow
def test_a_change_of_format_moves_the_reports(cluster, namespace, tmp_path):
    cluster.apply(config_map(namespace, "bad"))
    cluster.apply(config_map(namespace, "good", labels={"team": "a"}))
    policies, own = [wants_label(match=within(namespace))], ("--install-name=moved", "--install-namespace=scan-tests")
    assert once(cluster, tmp_path, policies, *own, "--report-passes").returncode == 0
    assert findings_in(cluster, namespace) == {
        "ConfigMap/bad": ["require-team fail"],
        "ConfigMap/good": ["require-team pass"],
    }
    assert (
        once(cluster, tmp_path, policies, *own, "--report-format=openreports.io", "--report-source=ours").returncode
        == 0
    )
    [report] = cluster.get(f"/apis/openreports.io/v1alpha1/namespaces/{namespace}/reports")["items"]
    assert (report["scope"]["name"], report["source"], report["results"][0]["source"]) == ("bad", "ours", "ours")
    assert cluster.get(f"{WG_POLICY}/namespaces/{namespace}/policyreports")["items"] == []


@pytest.mark.slow
def test_the_images_of_stored_pods_are_verified(cluster, namespace, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "none"))
    key = new_key()
    with Registry() as registry:
        digests = {"signed": registry.signed("signed", key), "unsigned": registry.push("unsigned")}
        for name, digest in digests.items():
            cluster.apply(reviews.pod(name, namespace=namespace, image=f"{registry.host}/{name}:v1@{digest}"))
        pattern, options = f"{registry.host}/*", {"match": within(namespace, "Pod")}
        policies = [
            scanned(verifying(pattern, with_key(key), policy=options)),
            image_policy(pattern, {"ci": cosign_key(key)}),
        ]
        done = once(cluster, tmp_path, policies, "--no-reports", "-ojson", f"--allow-egress={registry.url}")
    found = [(each["name"], each["policy"], each["result"]) for each in json.loads(done.stdout)["findings"]]
    assert found == [("unsigned", "images", "fail"), ("unsigned", "rules", "fail")]


def test_a_pod_cannot_hide_behind_a_controller_that_did_not_make_it(cluster, namespace, scan):
    baseline = {"podSecurity": {"level": "baseline", "version": "latest"}}
    controllers = {"pod-policies.kyverno.io/autogen-controllers": "Deployment,ReplicaSet"}
    match = within(namespace, "Pod")
    scan.set_policies([scanned(reviews.policy("baseline", match=match, validate=baseline, annotations=controllers))])

    def pod(name, **more):
        made = reviews.pod(name, namespace=namespace, labels={"app": "web", "pod-template-hash": "1"})
        return made | {"spec": made["spec"] | {"hostPID": True} | more}

    web = cluster.apply(reviews.deployment(pod("web")))
    replicas = cluster.apply(controlled_by(web, reviews.deployment(pod("web-1")) | {"kind": "ReplicaSet"}))
    cluster.apply(controlled_by(replicas, pod("honest")))
    cluster.apply(controlled_by(replicas, pod("worse", volumes=[{"name": "root", "hostPath": {"path": "/"}}])))
    cluster.apply(controlled_by(web, pod("wrong-kind")))
    cluster.apply(controlled_by(replicas | {"metadata": {"name": "web-1", "uid": "other"}}, pod("wrong-uid")))
    subjects = ("Deployment/web", "Pod/worse", "Pod/wrong-kind", "Pod/wrong-uid")
    becomes(cluster, namespace, {subject: ["baseline fail"] for subject in subjects})

    # What a deleted controller spoke for is about to go too, and gets no report meanwhile.
    cluster.delete(web)
    eventually(lambda: "Deployment/web" not in reports_in(cluster, namespace))
    cluster.apply(controlled_by(web, pod("later")))  # It waits for its missing controller as the ReplicaSet would.
    eventually(lambda: "Pod/later" in reports_in(cluster, namespace))
    settled(scan)
    assert "ReplicaSet/web-1" not in reports_in(cluster, namespace)


def test_a_report_that_another_makes_in_our_name_is_deleted(cluster, namespace, scan):
    good = cluster.apply(config_map(namespace, "good", labels={"team": "a"}))
    cluster.apply(config_map(namespace, "bad"))
    scan.set_policies([wants_label(match=within(namespace))])
    becomes(cluster, namespace, {"ConfigMap/bad": ["require-team fail"]})
    real, uid = reports_in(cluster, namespace)["ConfigMap/bad"], good["metadata"]["uid"]
    for name in (f"admission-proxy-{uid}", "made-up"):
        metadata = {"name": name, "namespace": namespace, "labels": real["metadata"]["labels"]}
        assert cluster.create(real | {"metadata": metadata, "scope": real["scope"] | {"name": "good", "uid": uid}}).ok
    becomes(cluster, namespace, {"ConfigMap/bad": ["require-team fail"]})


def test_a_message_with_the_time_or_a_random_text_is_written_once(cluster, namespace, scan):
    cluster.apply(config_map(namespace, "bad"))
    age = "{{ time_since('', '{{ request.object.metadata.creationTimestamp }}', '') }}"
    message = "{{ request.object.data.key }} at {{ time_now_utc() }}, ticket {{ random('[a-z]{9}') }}, after " + age
    scan.set_policies(
        [scanned(reviews.policy("old", match=within(namespace), validate={"message": message, "deny": {}}))]
    )
    becomes(cluster, namespace, {"ConfigMap/bad": ["old fail"]})
    writes, judged = settled(scan), scan.metric("scan_judgements_total")
    [first] = reports_in(cluster, namespace)["ConfigMap/bad"]["results"]
    eventually(lambda: datetime.now(UTC).timestamp() > first["timestamp"]["seconds"] + 1)
    cluster.apply(config_map(namespace, "bad", labels={"touched": "yes"}))
    eventually(lambda: scan.metric("scan_judgements_total") > judged)
    assert settled(scan) == writes
    cluster.apply(config_map(namespace, "bad", {"key": "changed"}))
    eventually(lambda: "changed at" in reports_in(cluster, namespace)["ConfigMap/bad"]["results"][0]["message"])


@pytest.mark.parametrize("source", ["kubernetesResource", "apiCall"])
def test_an_object_does_not_collide_with_itself_in_a_projection(cluster, namespace, scan, source):
    for number in range(3):
        cluster.apply(config_map(namespace, f"host-{number}", {"host": f"h{number % 2}"}))
    spec = {
        "kubernetesResource": {"version": "v1", "resource": "configmaps", "namespace": namespace},
        "apiCall": {"urlPath": f"/api/v1/namespaces/{namespace}/configmaps"},
    }
    projection = {"name": "hosts", "jmesPath": f"{'items' if source == 'apiCall' else ''}[].data.host"}
    entry = {"apiVersion": "kyverno.io/v2alpha1", "kind": "GlobalContextEntry", "metadata": {"name": "maps"}}
    unique = reviews.policy(
        "unique",
        match=within(namespace),
        context=[{"name": "hosts", "globalReference": {"name": "maps.hosts"}}],
        validate=deny_when("{{ request.object.data.host }}", "AnyIn", "{{ hosts }}"),
    )
    scan.set_policies([entry | {"spec": {source: spec[source], "projections": [projection]}}, scanned(unique)])
    eventually(lambda: scan.metric("scan_results", policy="unique", result="pass") == 1)
    becomes(cluster, namespace, {"ConfigMap/host-0": ["unique fail"], "ConfigMap/host-2": ["unique fail"]})


@pytest.mark.slow
def test_an_exception_follows_the_labels_of_the_namespace(cluster, namespace, scan):
    cluster.apply(config_map(namespace, "legacy"))
    excuse = exception(namespace, "require-team", "legacy")
    excuse["spec"]["match"] = within(namespace, namespaceSelector={"matchLabels": {"excused": "yes"}})
    scan.set_policies([wants_label(match=within(namespace)), excuse])
    for value, word in (("no", "fail"), ("yes", "skip"), ("no", "fail")):
        cluster.request("PATCH", f"/api/v1/namespaces/{namespace}", {"metadata": {"labels": {"excused": value}}})
        becomes(cluster, namespace, {"ConfigMap/legacy": [f"require-team {word}"]})


@pytest.mark.slow
def test_one_namespace_cannot_take_the_whole_cap_of_the_cluster(cluster, tmp_path):
    greedy, modest = sorted(cluster.new_namespace() for _ in range(2))
    for namespace, count in ((greedy, 30), (modest, 2)):
        for number in range(count):
            cluster.apply(config_map(namespace, f"bad-{number}"))
    policy = wants_label(match={"any": [*within(greedy)["any"], *within(modest)["any"]]})
    once(cluster, tmp_path, [policy], "--install-name=capped", "--install-namespace=scan-tests", "--max-reports=30")
    assert [len(reports_in(cluster, each)) for each in (greedy, modest)] == [24, 2]


@pytest.mark.slow
def test_the_reports_of_an_extension_server_that_is_down_stay(tmp_path):
    """The kind is first served by a CRD, and then by a server that does not exist. No controller collects garbage."""
    widgets = crd("shop.example", "Widget", "widgets")
    spec = {"group": "shop.example", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100}
    service = {"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.shop.example"}}
    service["spec"] = spec | {"service": {"namespace": "default", "name": "absent"}}
    policies = [wants_label(match=within("default", "Widget"))]
    with Cluster(tmp_path / "cluster") as own:
        own.apply(widgets)
        own.apply(
            {"apiVersion": "shop.example/v1", "kind": "Widget", "metadata": {"name": "a", "namespace": "default"}}
        )
        assert once(own, tmp_path, policies).returncode == 0
        found = findings_in(own, "default")
        assert found == {"Widget/a": ["require-team fail"]}
        own.delete(widgets)
        eventually(lambda: own.create(service).ok)
        eventually(lambda: own.request("GET", "/apis/shop.example/v1").status == 503)
        once(own, tmp_path, policies)
        assert findings_in(own, "default") == found
        own.delete(service)
        eventually(lambda: once(own, tmp_path, policies).returncode == 0 and not findings_in(own, "default"))
