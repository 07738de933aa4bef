"""`serve` behind a real API server."""

import copy
import json

import pytest

from proxy.documents.files import read_documents
from proxy.sources.files import bundled_policies
from tests.support.proxy import Proxy
from tests.support.reviews import config_map, deployment, label_policy, policy, restricted_pod
from tests.tools.programs import ROOT

CUSTOM = ROOT / "tests" / "conformance" / "field" / "custom-resources"

TWO_LINES = policy(
    "two-lines",
    kinds=["ConfigMap"],
    action="Audit",
    spec={"emitWarning": True},
    validate={"message": "first line\n\tsecond line", "deny": {}},
)
ADD_DATA = policy("add", kinds=["ConfigMap"], mutate={"patchStrategicMerge": {"data": {"origin": "added"}}})


@pytest.fixture(scope="module")
def proxy():
    flags = ("--policies", bundled_policies(), "--policies", CUSTOM / "policy.yaml")
    with Proxy(*flags, policies=[TWO_LINES, ADD_DATA]) as running:
        yield running


@pytest.fixture(scope="module")
def guarded(cluster, proxy):
    namespace = cluster.new_namespace()
    with cluster.webhook(namespace, f"{proxy.url}/validate", proxy.ca_pem):
        yield namespace


def definition(group, kind):
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


def test_custom_resources_are_refused_and_admitted(cluster, guarded):
    cluster.apply(definition("cert-manager.io", "Certificate"))
    cluster.apply(definition("stable.example.com", "CronTab"))
    messages = {}
    for document in read_documents(CUSTOM / "resources.yaml"):
        metadata = document.value["metadata"]
        metadata["namespace"] = guarded
        messages[metadata["name"]] = cluster.create(document.value).message
    assert "Only one dnsNames entry" in messages.pop("two-names")
    assert "you must use our corporate issuer" in messages.pop("wrong-issuer")
    assert "rule block-crontab failed at path /spec/image/" in messages.pop("wrong-image")
    assert messages == {"corp-issuer": "", "right-image": ""}


def changed(namespace, where, fields):
    """A good Pod with other fields in one place."""
    pod = restricted_pod(namespace=namespace)
    spec, container = pod["spec"], pod["spec"]["containers"][0]
    if where == "init":
        spec["initContainers"] = [{**copy.deepcopy(container), "name": "init"}]
        container = spec["initContainers"][0]
    places = {"metadata": pod["metadata"], "spec": spec, "pod": spec["securityContext"], "container": container}
    places.get(where, container["securityContext"]).update(fields)
    return pod


def test_kubectl_apply_of_a_privileged_deployment_is_refused(cluster, guarded):
    privileged = changed(guarded, "context", {"privileged": True, "allowPrivilegeEscalation": True})
    done = cluster.kubectl("apply", "-f", "-", input=json.dumps(deployment(privileged)), check=False)
    assert done.returncode == 1
    assert f"resource Deployment/{guarded}/web was blocked due to the following policies" in done.stderr
    assert "autogen-no-privileged-containers" in done.stderr
    cluster.kubectl("apply", "-f", "-", input=json.dumps(deployment(restricted_pod(namespace=guarded))))


CONTEXTS = [
    {"privileged": True, "allowPrivilegeEscalation": True},
    {"allowPrivilegeEscalation": None},
    {"capabilities": None},
    {"capabilities": {"drop": ["*"]}},
    *({"capabilities": {"drop": ["ALL"], "add": added}} for added in ([], ["NET_BIND_SERVICE"], ["CHOWN"], ["*"])),
    {"capabilities": {"drop": ["ALL"], "add": ["NET_BIND_SERVICE", "SYS_ADMIN"]}},
]
SHARED_CONTEXTS = [
    {"runAsUser": 0},
    {"runAsUser": 1000},
    {"runAsNonRoot": False},
    {"runAsNonRoot": None},
    {"seccompProfile": None},
    {"seccompProfile": {"type": "Unconfined"}},
    {"appArmorProfile": {"type": "Unconfined"}},
    {"appArmorProfile": {"type": "RuntimeDefault"}},
    *({"seLinuxOptions": options} for options in ({"type": "spc_t"}, {"type": "container_t"}, {"user": "u"}, {})),
]
APPARMOR = "container.apparmor.security.beta.kubernetes.io/app"
VARIANTS = [
    *((where, fields) for where in ("context", "init") for fields in CONTEXTS + SHARED_CONTEXTS),
    *(("pod", fields) for fields in SHARED_CONTEXTS),
    *(("pod", {"sysctls": [{"name": name, "value": "1"}]}) for name in ("kernel.msgmax", "net.ipv4.tcp_syncookies")),
    *(("spec", {field: True}) for field in ("hostNetwork", "hostPID", "hostIPC")),
    *(
        ("spec", {"volumes": [{"name": "v", **source}]})
        for source in ({"hostPath": {"path": "/"}}, {"nfs": {"server": "s", "path": "/"}}, {"emptyDir": {}})
    ),
    (
        "spec",
        {
            "os": {"name": "windows"},
            "securityContext": {"runAsNonRoot": True},
            "containers": [{"name": "a", "image": "a:1"}],
        },
    ),
    *(("container", {"ports": [{"containerPort": 80, "hostPort": port}]}) for port in (0, 80)),
    *(("container", {"livenessProbe": {"httpGet": {"port": 80, "host": host}}}) for host in ("", "db.example")),
    *(("metadata", {"annotations": {APPARMOR: value}}) for value in ("unconfined", "runtime/default")),
]


def test_the_bundled_standards_agree_with_the_api_servers_own(cluster, guarded):
    oracle = cluster.new_namespace({"pod-security.kubernetes.io/enforce": "restricted"})
    verdicts = set()
    for variant in VARIANTS:
        ours, theirs = (cluster.create(changed(namespace, *variant), dry_run=True) for namespace in (guarded, oracle))
        assert theirs.ok or "violates PodSecurity" in theirs.message, theirs.message
        assert ours.ok == theirs.ok, (variant, ours.message, theirs.message)
        assert ours.ok or "validation" in ours.message or "must" in ours.message, ours.message
        verdicts.add(ours.ok)
    assert verdicts == {True, False}


@pytest.mark.parametrize(
    ("image", "admitted"),
    [
        ("web:1", True),
        ("registry.example:5000/web:1", True),
        (f"web@sha256:{'0' * 64}", True),
        ("web", False),
        ("web:latest", False),
        ("registry.example:5000/web", False),
    ],
)
def test_the_bundled_rule_on_images(cluster, guarded, image, admitted):
    reply = cluster.create(changed(guarded, "container", {"image": image}), dry_run=True)
    assert reply.ok if admitted else "pinned-images" in reply.message


def test_the_bundled_rules_on_resources_and_services(cluster, guarded):
    assert not cluster.create(restricted_pod(namespace=guarded), dry_run=True).warnings
    reply = cluster.create(changed(guarded, "container", {"resources": {}}), dry_run=True)
    assert reply.ok and "should request CPU and memory" in reply.warnings[0]
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web", "namespace": guarded}}
    spec = {"ports": [{"port": 80}]}
    assert cluster.create({**service, "spec": spec}, dry_run=True).ok
    exposed = {**service, "spec": {**spec, "externalIPs": ["192.0.2.1"]}}
    assert "no-external-ips" in cluster.create(exposed, dry_run=True).message


def test_a_warning_of_several_lines_reaches_the_client(cluster, guarded):
    reply = cluster.create(config_map(namespace=guarded), dry_run=True)
    assert reply.warnings == ["policy two-lines.check: first line second line"]


def test_a_patch_is_applied(cluster, namespace, proxy):
    with cluster.webhook(namespace, f"{proxy.url}/mutate", proxy.ca_pem, mutating=True):
        assert cluster.create(config_map(namespace=namespace)).body["data"] == {"origin": "added"}


def test_a_12_mb_update_is_decided_and_a_limit_refuses_even_where_the_webhook_fails_open(cluster, namespace):
    def update(team):
        return cluster.request("PATCH", cluster.path_of(large), {"metadata": {"labels": {"team": team}}})

    large = config_map("large", {"text": "<" * 1_000_000}, namespace=namespace)
    assert cluster.create(large).ok
    for limit, complaint in (("32Mi", ""), ("8Mi", "the review is larger than 8MiB (max-review-size)")):
        with (
            Proxy(f"--max-review-size={limit}", policies=[label_policy(kinds=["ConfigMap"])]) as proxy,
            cluster.webhook(namespace, f"{proxy.url}/validate", proxy.ca_pem, failurePolicy="Ignore"),
        ):
            assert update(limit).message.rpartition("denied the request: ")[2] == complaint
            assert (complaint or "label team is required") in update("").message


def test_raw_json_that_we_cannot_parse_is_refused_even_where_the_webhook_fails_open(cluster, namespace, proxy):
    def revision(data):
        metadata = {"name": "r", "namespace": namespace}
        document = {"apiVersion": "apps/v1", "kind": "ControllerRevision", "metadata": metadata, "revision": 1}
        return cluster.create({**document, "data": {"a": data}}, dry_run=True)

    with cluster.webhook(namespace, f"{proxy.url}/validate", proxy.ca_pem, failurePolicy="Ignore"):
        assert revision("fine").ok
        assert "cannot be read" in revision("\ud800").message
