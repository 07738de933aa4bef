"""`scan` beside `serve`, under the chart's accounts, with policies that are stored in the cluster."""

import json
import subprocess

import pytest

from tests.support import reviews
from tests.support.background import BackgroundProcess
from tests.support.cluster import Cluster
from tests.support.installed import NAME, Installed
from tests.support.kube_objects import config_map, secret
from tests.support.lookup_rig import deny_when
from tests.support.proxy import COMMAND
from tests.support.reports import findings_in, reports_in, wants_label
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

RBAC = "rbac.authorization.k8s.io"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), controllers=True) as running:
        yield running


@pytest.fixture(scope="module")
def product(cluster):
    with Installed(cluster) as installed:
        installed.start()
        yield installed


@pytest.fixture
def start_scan(cluster, product):
    kubeconfig = cluster.kubeconfig_for(NAME, f"{NAME}-scan")
    yield lambda *flags: BackgroundProcess("scan", f"--kubeconfig={kubeconfig}", "--lease-duration=3s", *flags)
    product.remove_policies()


def within(namespace, kind="ConfigMap", **more):
    return {"any": [{"resources": {"kinds": [kind], "namespaces": [namespace], "names": ["app*"]}, **more}]}


def becomes(cluster, namespace, expected):
    def check():
        assert findings_in(cluster, namespace) == expected
        return True

    eventually(check, timeout=90)


def grant_to(cluster, subject, name, *rules):
    metadata = {"name": name}
    cluster.apply({"apiVersion": f"{RBAC}/v1", "kind": "ClusterRole", "metadata": metadata, "rules": list(rules)})
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": name}
    binding = {"metadata": metadata, "roleRef": role, "subjects": [subject]}
    return cluster.apply({"apiVersion": f"{RBAC}/v1", "kind": "ClusterRoleBinding", **binding})


def test_a_deployment_has_one_report_and_a_restart_writes_nothing(cluster, namespace, product, start_scan):
    notes = {"policies.kyverno.io/severity": "low"}
    match = {"any": [{"resources": {"kinds": ["Pod"], "namespaces": [namespace]}}]}
    product.enforce(wants_label(match=match, annotations=notes))
    with start_scan() as scan:
        scan.wait_for_log("pass complete")
        web = reviews.deployment(reviews.pod(namespace=namespace))
        web["spec"]["replicas"] = 3
        cluster.apply(web)
        eventually(lambda: len(cluster.get(f"/api/v1/namespaces/{namespace}/pods")["items"]) == 3)
        eventually(lambda: scan.metric("scan_judgements_total") >= 5 and scan.metric("queue_depth") == 0)
        becomes(cluster, namespace, {"Deployment/web": ["require-team fail"]})
        assert scan.metric("report_writes_total") == 1
        assert not scan.logs(level="warning") + scan.logs(level="error")
        assert scan.stop() == 0
    written = reports_in(cluster, namespace)
    assert written["Deployment/web"]["results"][0]["severity"] == "low"
    with start_scan("--scan-interval=1s") as scan:
        eventually(lambda: (scan.metric("scan_passes_total") or 0) >= 3)
        assert (scan.metric("report_writes_total"), scan.metric("events_total", outcome="sent")) == (0, 0)
    assert reports_in(cluster, namespace) == written
    assert "web" in cluster.kubectl("get", "polr", "-n", namespace).stdout


def test_a_kind_that_may_not_be_listed_is_named_and_keeps_its_findings(cluster, namespace, product, start_scan):
    account = {"kind": "ServiceAccount", "name": f"{NAME}-scan", "namespace": NAME}
    reading = {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "list", "watch"]}
    binding = grant_to(cluster, account, "scan-secrets", reading)
    cluster.apply(secret(namespace, "app", "text"))
    product.enforce(policy := wants_label(match=within(namespace, "Secret")))

    def trouble():
        conditions = cluster.get(cluster.path_of(policy))["status"]["conditions"]
        return next((each for each in conditions if each["type"] == "Scanned"), None)

    with start_scan() as scan:
        becomes(cluster, namespace, {"Secret/app": ["require-team fail"]})
        scan.stop()
    cluster.delete(binding)
    command = [*COMMAND, "scan", "--once", f"--kubeconfig={cluster.kubeconfig_for(NAME, f'{NAME}-scan')}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, "Error: scan may not list secrets" in done.stderr) == (1, True)
    with start_scan() as scan:
        scan.wait_for_log("pass complete")
        assert (trouble()["reason"], "may not list secrets" in trouble()["message"]) == ("Forbidden", True)
        assert findings_in(cluster, namespace) == {"Secret/app": ["require-team fail"]}
        assert scan.metric("scan_unlisted_kinds") == 1
        cluster.request("PATCH", f"/api/v1/namespaces/{namespace}/secrets/app", {"metadata": {"labels": {"team": "a"}}})
        grant_to(cluster, account, "scan-secrets", reading)
        becomes(cluster, namespace, {})
        eventually(lambda: trouble() is None)


def test_the_finding_of_a_rule_that_reads_the_requester_stays_until_it_is_fixed(
    cluster, namespace, product, start_scan
):
    writing = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}
    grant_to(cluster, {"kind": "User", "name": "alice"}, "alice-writes", writing)
    cluster.apply(config_map(namespace, "app-older"))
    developers = within(namespace, subjects=[{"kind": "Group", "name": "developers"}])
    product.enforce(reviews.label_policy(action="Audit", match=developers))
    expected = {"ConfigMap/app": ["require-team fail"]}
    with start_scan() as scan:
        assert cluster.create(config_map(namespace, "app-of-admin")).ok
        assert cluster.create(config_map(namespace, "app-tried"), user="alice", dry_run=True).ok
        assert cluster.create(config_map(namespace, "app"), user="alice").ok
        becomes(cluster, namespace, expected)
        [result] = reports_in(cluster, namespace)["ConfigMap/app"]["results"]
        assert result["properties"] == {"process": "admission review"}
        readable = json.dumps(reports_in(cluster, namespace))
        assert "alice" not in readable and "developers" not in readable
        scan.stop()

    # The report alone holds the finding once the Event has expired, whoever writes the object next.
    assert cluster.request("DELETE", f"/api/v1/namespaces/{NAME}/events").ok
    path = f"/api/v1/namespaces/{namespace}/configmaps/app"
    assert cluster.request("PATCH", path, {"data": {"key": "changed"}}).ok
    with start_scan() as scan:
        scan.wait_for_log("pass complete")
        assert (findings_in(cluster, namespace), scan.metric("report_writes_total")) == (expected, 0)
        # Nor does it go with a report that somebody deletes.
        cluster.delete(reports_in(cluster, namespace)["ConfigMap/app"])
        becomes(cluster, namespace, expected)
        assert cluster.request("PATCH", path, {"metadata": {"labels": {"team": "a"}}}).ok
        becomes(cluster, namespace, {})


def test_the_finding_of_a_rule_that_compares_stays_until_its_policy_changes(cluster, namespace, product, start_scan):
    def frozen(message):
        changed = deny_when("{{ request.object.data.key }}", "NotEquals", "{{ request.oldObject.data.key }}")
        match = within(namespace)
        match["any"][0]["resources"]["operations"] = ["UPDATE"]
        return reviews.policy("frozen", action="Audit", match=match, validate=changed | {"message": message})

    cluster.apply(config_map(namespace, "app"))
    product.enforce(frozen("it may not change"))
    with start_scan():
        cluster.apply(config_map(namespace, "app", {"key": "changed"}))
        becomes(cluster, namespace, {"ConfigMap/app": ["frozen fail"]})
        assert reports_in(cluster, namespace)["ConfigMap/app"]["results"][0]["message"] == "it may not change"
        product.enforce(frozen("it must stay"))
        becomes(cluster, namespace, {})


def test_an_outage_of_the_api_server_loses_no_report_and_no_change(cluster, namespace, product, start_scan):
    product.enforce(wants_label(match=within(namespace)))
    for name in ("app-kept", "app-fixed"):
        cluster.apply(config_map(namespace, name))
    with start_scan("--scan-interval=1s"):
        becomes(cluster, namespace, {f"ConfigMap/app-{name}": ["require-team fail"] for name in ("kept", "fixed")})
        kept = reports_in(cluster, namespace)["ConfigMap/app-kept"]
        cluster.restart_apiserver()
        cluster.apply(config_map(namespace, "app-fixed", labels={"team": "a"}))
        becomes(cluster, namespace, {"ConfigMap/app-kept": ["require-team fail"]})
        assert reports_in(cluster, namespace)["ConfigMap/app-kept"] == kept


def test_a_bad_edit_of_a_policy_keeps_its_reports(cluster, namespace, product, start_scan):
    product.enforce(policy := wants_label(match=within(namespace)))
    cluster.apply(config_map(namespace, "app"))
    with start_scan():
        becomes(cluster, namespace, {"ConfigMap/app": ["require-team fail"]})
    written = reports_in(cluster, namespace)
    policy["spec"]["rules"][0]["validate"]["message"] = "{{ length( }}"
    # Our webhook would refuse the edit, so it is made as during an outage.
    eventually(lambda: cluster.get(f"/apis/apps/v1/namespaces/{NAME}/controllerrevisions")["items"])
    unregister = [*COMMAND, "unregister", f"--kubeconfig={cluster.kubeconfig}"]
    subprocess.run(unregister, check=True, capture_output=True)
    try:
        eventually(lambda: cluster.request("PATCH", cluster.path_of(policy), {"spec": policy["spec"]}).ok)
    finally:
        subprocess.run([*unregister, "--undo"], check=True, capture_output=True)
    with start_scan() as scan:
        scan.wait_for_log("pass complete")
        assert (scan.metric("queue_depth"), scan.metric("report_writes_total")) == (0, 0)
    assert reports_in(cluster, namespace) == written


def test_reports_leave_kyvernos_name_to_it_while_its_controller_runs(cluster, namespace, product, start_scan):
    def names_become(expected):
        def check():
            report = reports_in(cluster, namespace).get("ConfigMap/app")
            return report and (report["metadata"]["labels"][managed_by], report["results"][0]["source"]) == expected

        eventually(check)

    managed_by, labels = "app.kubernetes.io/managed-by", {"app.kubernetes.io/component": "reports-controller"}
    product.enforce(wants_label(match=within(namespace)))
    cluster.apply(config_map(namespace, "app"))
    home = cluster.new_namespace()
    controller = reviews.deployment(reviews.pod("kyverno-reports-controller", namespace=home))
    controller["spec"]["replicas"] = 1
    with start_scan():
        names_become(("kyverno", "kyverno"))
        binding = grant_to(cluster, {"kind": "ServiceAccount", "name": "reports", "namespace": home}, "kyverno:reports")
        assert cluster.request("PATCH", cluster.path_of(binding), {"metadata": {"labels": labels}}).ok
        cluster.apply(controller)
        names_become(("admission-proxy", "admission-proxy"))
        cluster.delete(controller)
        names_become(("kyverno", "kyverno"))


def test_reports_return_with_their_crd(cluster, namespace, product, start_scan):
    path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/policyreports.wgpolicyk8s.io"
    product.enforce(wants_label(match=within(namespace)))
    cluster.apply(config_map(namespace, "app"))
    with start_scan():
        becomes(cluster, namespace, {"ConfigMap/app": ["require-team fail"]})
        definition = cluster.get(path)
        assert cluster.request("DELETE", path).ok
        eventually(lambda: cluster.get(path) is None)
        assert cluster.create(definition | {"metadata": {"name": definition["metadata"]["name"]}}).ok
        becomes(cluster, namespace, {"ConfigMap/app": ["require-team fail"]})
