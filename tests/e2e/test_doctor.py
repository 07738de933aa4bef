import json
import re
import subprocess

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.background import BackgroundProcess
from tests.support.cluster import Cluster
from tests.support.installed import MANIFESTS, MUTATING, Installed
from tests.support.proxy import COMMAND, write_documents
from tests.support.reconciling import Reconciling
from tests.support.reports import wants_label
from tests.support.reviews import label_policy, pod, policy
from tests.support.waiting import eventually
from tests.support.webhook_objects import configuration, hook, rule, service


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its own, since an audit sees every test's webhooks."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture(scope="module")
def installed(cluster):
    with Installed(cluster) as installation:
        installation.start()
        installation.leader()
        yield installation


def doctor(kubeconfig, *flags):
    command = [*COMMAND, "doctor", f"--kubeconfig={kubeconfig}", "-o", "json", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert not done.stderr
    conditions = json.loads(done.stdout)
    return done.returncode, {(each["reason"], each["message"]) for each in conditions if each["status"] == "True"}


def events(cluster, name):
    items = cluster.get(f"/api/v1/events?fieldSelector=involvedObject.name={name}")["items"]
    return {(each["type"], each["reason"], each["message"]) for each in items}


def test_our_own_configurations_are_healthy_under_a_policy_on_everything(cluster, installed):
    everything = {"any": [{"resources": {"kinds": ["*"]}}]}
    never = {"all": [{"key": "{{ request.name || '' }}", "operator": "Equals", "value": "never"}]}
    label = {"patchStrategicMerge": {"metadata": {"labels": {"seen": "yes"}}}}
    rules = [
        {"name": "deny", "match": everything, "validate": {"failureAction": "Enforce", "deny": {"conditions": never}}},
        {"name": "label", "match": everything, "preconditions": never, "mutate": label},
    ]
    metadata = {"name": "everything"}
    installed.enforce(
        {"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": metadata, "spec": {"rules": rules}}
    )
    assert "pods" in installed.resources() & installed.resources("mutate.fail", MUTATING)
    assert doctor(installed.kubeconfig) == (0, set())
    assert doctor(installed.kubeconfig, "--probe", f"--allow-egress=https://localhost:{installed.balancer.port}") == (
        0,
        set(),
    )
    status, findings = doctor(installed.kubeconfig, "--probe")
    assert (status, {reason for reason, _ in findings}) == (0, {"WebhookNotProbed"})
    installed.remove_policies()


def test_webhooks_on_access_reviews_with_no_service(cluster, installed):
    reviews = rule(["subjectaccessreviews"], ["authorization.k8s.io"])
    theirs = [
        configuration(hook(reviews, name=f"{kind.lower()}.example.com", service="gone"), name="reviews", kind=kind)
        for kind in ("Validating", "Mutating")
    ]
    for each in theirs:
        cluster.apply(each)
    matches = "matches a virtual resource subjectaccessreviews.authorization.k8s.io/v1"
    expected = {
        ("AdmissionWebhookMatchesVirtualResource", f"Validating webhook validating.example.com {matches}"),
        ("AdmissionWebhookMatchesVirtualResource", f"Mutating webhook mutating.example.com {matches}"),
        ("WebhookServiceNotFound", "validating.example.com: unable to find service gone.tools"),
        ("WebhookServiceNotFound", "mutating.example.com: unable to find service gone.tools"),
    }
    assert doctor(installed.kubeconfig) == (1, expected)

    leader = installed.leader()
    eventually(lambda: leader.metric("doctor_findings", severity="Degraded") == 4)
    assert leader.metric("degraded") == 1
    eventually(lambda: events(cluster, "reviews") == {("Warning", "Degraded", ": ".join(each)) for each in expected})
    for each in theirs:
        cluster.delete(each)
    eventually(lambda: leader.metric("degraded") == 0)
    eventually(lambda: ("Normal", "Recovered", "WebhookServiceNotFound has cleared") in events(cluster, "reviews"))


def test_the_fault_clears_once_the_service_has_a_ready_endpoint(cluster, installed, namespace):
    leader = installed.leader()
    theirs = cluster.apply(configuration(hook(namespace=namespace), name="late"))
    eventually(lambda: leader.metric("doctor_findings", reason="WebhookServiceNotFound"))
    cluster.apply(service(namespace=namespace))

    def endpoints(ready):
        labels = {"kubernetes.io/service-name": "checker"}
        return {
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": "checker", "namespace": namespace, "labels": labels},
            "addressType": "IPv4",
            # Never dialled: nothing here probes, and no request matches the webhook.
            "endpoints": [{"addresses": ["192.0.2.1"], "conditions": {"ready": ready}}],
        }

    cluster.apply(endpoints(False))
    message = f"check.example.com: service checker.{namespace} has no ready endpoint"
    assert doctor(installed.kubeconfig) == (1, {("WebhookServiceNotReady", message)})
    cluster.apply(endpoints(True))
    eventually(lambda: leader.metric("degraded") == 0)
    cluster.delete(theirs)


def test_files_are_judged_against_the_cluster_and_a_missing_right_is_no_fault(cluster, installed, tmp_path):
    file = tmp_path / "hooks.yaml"
    ours = hook(name="ours", service="admission-proxy", namespace="admission-proxy")
    write_documents(file, [configuration(ours, hook(name="odd", service="../secrets"))])
    missing = ("WebhookServiceNotFound", "odd: unable to find service ../secrets.tools")
    assert doctor(cluster.kubeconfig, file) == (1, {missing})

    write_documents(file, [configuration(ours)])
    message = "ours: service admission-proxy.admission-proxy not checked: we may not read services"
    powerless = cluster.kubeconfig_for("default", "default")
    assert doctor(powerless, file) == (0, {("WebhookServiceNotChecked", message)})
    done = subprocess.run([*COMMAND, "doctor", f"--kubeconfig={powerless}"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert "cannot list resource" in done.stderr


def test_the_dashboard_and_alerts_name_only_what_we_export(cluster, installed):
    panels = json.loads((MANIFESTS / "dashboard.json").read_text())["panels"]
    [group] = yaml.safe_load((MANIFESTS / "alerts.yaml").read_text())["groups"]
    queries = [each["expr"] for each in (*group["rules"], *(t for panel in panels for t in panel["targets"]))]

    installed.stop_all()
    # Some series begin with the first failure, error, service call or finding. The balancer speaks no plain HTTP.
    origin = f"http://127.0.0.1:{installed.balancer.port}"
    context = [{"name": "reply", "apiCall": {"service": {"url": origin}}}]
    broken = policy("broken", context=context, validate={"pattern": {"kind": "{{ reply }}"}})
    replica = installed.start(f"--allow-egress={origin}", policies=[label_policy(), broken])
    assert not replica.allows(pod())
    theirs = cluster.apply(configuration(hook()))
    eventually(lambda: replica.metric("degraded"))
    families = text_string_to_metric_families(replica.get("/metrics").text)
    exported = [sample for family in families for sample in family.samples]
    cluster.delete(theirs)
    with BackgroundProcess(
        "scan", f"--kubeconfig={cluster.kubeconfig}", policies=[wants_label(kinds=["Namespace"])]
    ) as scan:
        scan.wait_for_log("pass complete")
        families = text_string_to_metric_families(scan.get("/metrics").text)
        exported += [sample for family in families for sample in family.samples]

    with Reconciling(cluster, cluster.new_namespace(), policies=[]) as reconcile:
        families = text_string_to_metric_families(reconcile.get("/metrics").text)
        exported += [sample for family in families for sample in family.samples]
    for query in queries:
        selectors = re.findall(r"\b((?:admission_proxy|process)_\w+)(\{.*?\})?", query)
        assert selectors, query
        labels = {"namespace", "job"}  # Prometheus adds these.
        for name, matchers in selectors:
            series = [sample.labels for sample in exported if sample.name == name]
            assert series, f"{name} is not exported"
            labels.update(*series)
            for label, values in re.findall(r'(\w+)=~?"([^$"]+)"', matchers):
                assert set(values.split("|")) <= {each[label] for each in series}, query
        assert {label for names in re.findall(r"by \((.*?)\)", query) for label in names.split(", ")} <= labels, query
