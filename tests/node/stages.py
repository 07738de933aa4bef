"""What is checked on the node. Each stage sets up what it needs, so it can be run alone and run again."""

import json
import re

import yaml

from tests.node import machine
from tests.node.machine import until
from tests.node.site import DENIAL, REPLICAS
from tests.support.installed import MANIFESTS, MUTATING, NAME, VALIDATING
from tests.support.pki import Authority
from tests.support.reviews import label_policy, pod, policy, restricted_pod
from tests.tools.manifests import CHART, helm
from tests.tools.programs import ROOT

SIDECAR_NAMESPACE = "payments"


def install(site):
    site.uninstall()
    site.kubectl("apply", "-f", "-", input=json.dumps(_restricted_namespace(NAME)))
    site.install(site.chart, site.tag)
    assert _webhook_ports(site) == [10250, 10250]


def denial(site):
    site.ensure_enforcing()
    baseline = yaml.safe_load((ROOT / "config" / "policies" / "pod-security-baseline.yaml").read_text())
    site.store_until_ready(baseline)
    on_the_host = pod(labels={"team": "a"}, hostPID=True)
    until(lambda: "no-host-namespaces" in site.cluster.create(on_the_host, dry_run=True).message, "a denial")
    assert site.try_good_pod().ok
    site.cluster.delete(baseline)


def rolling_restart(site):
    site.ensure_enforcing()
    before = _uids(site)
    with site.steady_writes():
        site.kubectl("rollout", "restart", f"deployment/{NAME}", f"--namespace={NAME}")
        site.roll_out()
    assert not before & _uids(site)


def loss_of_every_pod(site):
    """Writes are refused meanwhile, and our own Pods come back through our own webhooks."""
    site.ensure_enforcing()
    before = _uids(site)
    site.kubectl("delete", "pods", f"--namespace={NAME}", f"--selector={REPLICAS}", "--grace-period=1", "--wait=false")

    def is_denied():
        reply = site.try_bad_pod()
        assert not reply.ok, "a bad Pod was admitted"
        return DENIAL in reply.message

    until(lambda: not is_denied(), "the outage")
    until(lambda: is_denied() and not before & _uids(site), "the new replicas")
    site.roll_out()
    assert site.try_good_pod().ok


def stop_while_starting(site):
    """As process 1, under a user that the image does not know, as on OpenShift. Its bytecode must be fresh."""
    # It waits for its settings on standard input, so it stays in its start.
    container = {"name": "proxy", "image": f"{NAME}:{site.tag}", "args": ["serve", "--config=/dev/stdin"]}
    container |= {"stdin": True, "securityContext": {"runAsUser": 1000680000}}
    starting = pod("starting", namespace="kube-public", containers=[container], terminationGracePeriodSeconds=120)
    starting["metadata"]["finalizers"] = ["tests.example/keep-the-status"]
    path = site.cluster.path_of(site.cluster.apply(starting))
    inside = ("exec", "--namespace=kube-public", "starting", "--")

    def state():
        return next((each["state"] for each in site.cluster.get(path)["status"].get("containerStatuses", ())), {})

    def reads_its_settings():
        found = site.kubectl(*inside, "cat", "/proc/1/wchan", check=False)
        return "pipe_read" in found.stdout

    try:
        until(lambda: "running" in state() and reads_its_settings(), "the container")
        imports = site.kubectl(*inside, "python3", "-v", "-c", "import proxy.app.lifecycle").stderr
        loaded = re.findall(r"^# code object from '?(.*?)'?$", imports, re.MULTILINE)
        assert loaded and not [each for each in loaded if not each.endswith(".pyc")], "modules were compiled"
        site.cluster.delete(starting)
        assert until(lambda: state().get("terminated"), "its end")["exitCode"] == 143
    finally:
        site.cluster.request("PATCH", path, {"metadata": {"finalizers": None}})
        site.cluster.delete(starting)


def upgrade(site):
    """From the release, which listens on 8443, and then to the port of a new installation."""
    site.uninstall()
    site.install(*site.release())
    site.enforce_label()
    with site.steady_writes():
        site.upgrade()
        assert _webhook_ports(site) == [8443, 8443]
        site.upgrade("--set=ports.webhook=10250")
        assert _webhook_ports(site) == [10250, 10250]
        until(lambda: "/t-" in json.dumps(site.cluster.get(VALIDATING)["webhooks"]), "the token in the webhooks")


def sidecar(site):
    """The steps of docs/sidecar.md, with both images replaced."""
    cluster, namespace = site.cluster, SIDECAR_NAMESPACE
    until(lambda: cluster.get(f"/api/v1/namespaces/{namespace}") is None, "an earlier run's namespace to go")
    cluster.apply(_restricted_namespace(namespace))
    (folder := machine.RUN / "sidecar").mkdir(exist_ok=True)
    ca, certificate, key = Authority().write(folder, f"admission-sidecar.{namespace}.svc")
    values = (f"--values={MANIFESTS / 'sidecar' / 'webhook-values.yaml'}", f"--set-file=sidecar.caBundle={ca}")
    webhooks = helm("template", "sidecar", CHART, f"--namespace={namespace}", "--kube-version=1.34.0", *values).stdout

    def create(name, image="registry.example/web:1.0"):
        document = restricted_pod(name, namespace=namespace)
        document["spec"]["containers"][0]["image"] = image
        return cluster.create(document, dry_run=True)

    def is_injected():
        reply = create("web")
        return reply.ok and reply.body["metadata"].get("labels")

    try:
        secret = ("secret", "tls", "admission-sidecar-tls", f"--cert={certificate}", f"--key={key}")
        site.kubectl("create", f"--namespace={namespace}", *secret)
        site.kubectl("apply", "-f", "-", input=yaml.safe_dump_all(_sidecar_example(site)))
        site.roll_out(namespace)
        site.kubectl("apply", "-f", "-", input=webhooks)
        assert until(is_injected, "the neighbour's patch") == {"egress": "403"}
        until(lambda: "the neighbour says no" in create("unwelcome").message, "the neighbour's denial")
        until(lambda: "registry-is-listed" in create("web", "other.example/web:1.0").message, "our denial")
        # Its Pods come back although its own webhook fails closed.
        site.kubectl("delete", "pods", "--all", f"--namespace={namespace}", "--grace-period=1")
        site.roll_out(namespace)
        until(is_injected, "the neighbour's patch")
    finally:
        site.save_logs(folder)
        site.kubectl("delete", "--ignore-not-found", "-f", "-", input=webhooks)
        site.kubectl("delete", "namespace", namespace, "--wait=false")


def scan(site):
    """A stored object gets a report, which goes once the object is corrected."""
    site.ensure_enforcing()
    namespace = site.cluster.new_namespace()
    match = {"resources": {"kinds": ["ConfigMap"], "namespaces": [namespace], "names": ["settings"]}}
    audit = label_policy("owner", action="Audit", match=match, spec={"background": True})
    stored = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings", "namespace": namespace}}
    site.cluster.apply(stored)
    site.cluster.apply(audit)

    def findings():
        reports = site.cluster.get(f"/apis/wgpolicyk8s.io/v1alpha2/namespaces/{namespace}/policyreports")["items"]
        return [(each["scope"]["name"], row["policy"], row["result"]) for each in reports for row in each["results"]]

    assert until(findings, "a report") == [("settings", "require-owner", "fail")]
    assert site.cluster.request("PATCH", site.cluster.path_of(stored), {"metadata": {"labels": {"owner": "a"}}}).ok
    until(lambda: not findings(), "the report to go")
    site.cluster.delete(audit)


def reconcile(site):
    """A new namespace gets a generated object, which is put back after an edit."""
    site.ensure_enforcing()
    site.upgrade("--set=reconcile.enabled=true")
    generate = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "name": "welcome",
        "namespace": "{{ request.object.metadata.name }}",
    }
    generate |= {"synchronize": True, "data": {"data": {"greeting": "hello"}}}
    match = {"resources": {"kinds": ["Namespace"], "selector": {"matchLabels": {"welcome": "yes"}}}}
    generating = policy("welcome", match=match, generate=generate, spec={"background": True})
    site.store_until_ready(generating)
    path = f"/api/v1/namespaces/{site.cluster.new_namespace({'welcome': 'yes'})}/configmaps/welcome"
    assert until(lambda: site.cluster.get(path), "the generated object")["data"] == {"greeting": "hello"}
    assert site.cluster.request("PATCH", path, {"data": {"greeting": "edited"}}).ok
    until(lambda: site.cluster.get(path)["data"] == {"greeting": "hello"}, "the edit to be undone")
    site.cluster.delete(generating)


def uninstall(site):
    site.ensure_enforcing()
    site.uninstall()
    assert not site.cluster.get(VALIDATING) and not site.cluster.get(MUTATING)
    assert site.cluster.get(site.cluster.path_of(label_policy())), "the policies must stay"
    until(lambda: site.try_bad_pod().ok, "enforcement to end")


def _restricted_namespace(name):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def _uids(site):
    return {each["metadata"]["uid"] for each in site.pods(REPLICAS)}


def _webhook_ports(site):
    ports = (port for each in site.pods(REPLICAS) for port in each["spec"]["containers"][0]["ports"])
    return [port["containerPort"] for port in ports if port["name"] == "webhook"]


def _sidecar_example(site):
    documents = list(yaml.safe_load_all(site.kubectl("kustomize", site.manifests(ROOT, "sidecar")).stdout))
    [spec] = [each["spec"]["template"]["spec"] for each in documents if each["kind"] == "Deployment"]
    [proxy], [neighbour] = spec["initContainers"], spec["containers"]
    proxy["image"] = neighbour["image"] = f"{NAME}:{site.tag}"
    neighbour["command"] = ["python3", "-c", (machine.HERE / "neighbour.py").read_text()]
    return documents


STAGES = {
    stage.__name__.replace("_", "-"): stage
    for stage in (
        install,
        denial,
        rolling_restart,
        loss_of_every_pod,
        stop_while_starting,
        upgrade,
        sidecar,
        scan,
        reconcile,
        uninstall,
    )
}
