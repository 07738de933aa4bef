"""k8s/sidecar and the chart's webhook on a real control plane. The sidecar is a process with the example's Role."""

import json
import shutil
import subprocess
from types import SimpleNamespace

import pytest
import yaml

from tests.support import reviews
from tests.support.cluster import Cluster
from tests.support.neighbour import answering, patch_fields
from tests.support.pki import Authority
from tests.support.ports import free_port
from tests.support.proxy import COMMAND, PATIENT, Proxy, write_documents
from tests.support.services import Service
from tests.support.waiting import eventually
from tests.tools.programs import ROOT, tool

EXAMPLE = ROOT / "k8s" / "sidecar"
NAMESPACE, NAME = "payments", "admission-sidecar"
ACCOUNT = f"system:serviceaccount:{NAMESPACE}:{NAME}"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
RBAC = "rbac.authorization.k8s.io"
DOWN, RESERVED = "failed calling webhook", "reserved for the owners"

POLICY_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "policies.kyverno.io"},
    "spec": {
        "group": "kyverno.io",
        "scope": "Namespaced",
        "names": {"plural": "policies", "kind": "Policy"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
        ],
    },
}


def render_webhook(ca_file, *settings):
    command = [tool("helm"), "template", "sidecar", ROOT / "k8s" / "chart", f"--namespace={NAMESPACE}"]
    values = [f"--values={EXAMPLE / 'webhook-values.yaml'}", f"--set-file=sidecar.caBundle={ca_file}"]
    return subprocess.run([*command, *values, *settings], capture_output=True, text=True, check=True).stdout


def make_namespace_admins(cluster, *subjects):
    metadata = {"name": "everything", "namespace": NAMESPACE}
    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]
    cluster.apply({"apiVersion": f"{RBAC}/v1", "kind": "Role", "metadata": metadata, "rules": rules})
    binding = {"roleRef": {"apiGroup": RBAC, "kind": "Role", "name": "everything"}, "subjects": list(subjects)}
    cluster.apply({"apiVersion": f"{RBAC}/v1", "kind": "RoleBinding", "metadata": metadata, **binding})


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The example, applied by an owner with rights in the namespace alone. alice is a tenant with the same rights."""
    folder = tmp_path_factory.mktemp("sidecar")
    audit = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Metadata", "users": [ACCOUNT]}]}
    (folder / "audit.json").write_text(json.dumps(audit))
    flags = [f"--audit-policy-file={folder / 'audit.json'}", f"--audit-log-path={folder / 'audit.log'}"]
    ca, cert, key = Authority().write(folder, f"{NAME}.{NAMESPACE}.svc", "127.0.0.1")
    port = free_port()
    with Cluster(folder / "cluster", controllers=True, apiserver_flags=flags) as cluster:
        restricted = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": restricted}})
        cluster.add_default_account(NAMESPACE)
        cluster.apply(POLICY_CRD)
        cluster.kubectl("create", "rolebinding", "admins", f"-n={NAMESPACE}", "--clusterrole=admin", "--user=olga")

        def as_owner(*arguments, **options):
            return cluster.kubectl(
                "--as=olga", "--as-group=payments-platform", f"-n={NAMESPACE}", *arguments, **options
            )

        # No kubelet runs here, so the Service leads to the process instead of to a Pod.
        example = shutil.copytree(EXAMPLE, folder / "example")
        service = yaml.safe_load((example / "service.yaml").read_text())
        service["spec"] = {"type": "ExternalName", "externalName": "localhost"}
        (example / "service.yaml").write_text(json.dumps(service))
        assert "PodSecurity" not in eventually(lambda: as_owner("apply", "-k", example)).stderr
        assert "default-deny" not in as_owner("get", "networkpolicies").stdout
        as_owner("apply", "-f", example / "default-deny.yaml")
        make_namespace_admins(
            cluster, {"kind": "Group", "name": "payments-platform"}, {"kind": "User", "name": "alice"}
        )

        def register(*settings):
            cluster.kubectl("apply", "-f", "-", input=render_webhook(ca, f"--set=sidecar.port={port}", *settings))

        register()

        def create(document, dry_run=True):
            return cluster.create(document, dry_run=dry_run, user="alice")

        eventually(lambda: DOWN in create(pod()).message)
        eventually(lambda: RESERVED in create(pod(serviceAccountName=NAME)).message)
        flags = [f"--namespace={NAMESPACE}", f"--kubeconfig={cluster.kubeconfig_for(NAMESPACE, NAME)}"]
        flags += [f"--listen=127.0.0.1:{port}", f"--tls-cert={cert}", f"--tls-key={key}"]
        yield SimpleNamespace(
            cluster=cluster,
            create=create,
            as_owner=as_owner,
            register=register,
            flags=flags,
            ca=ca,
            audit=folder / "audit.log",
        )


def pod(*, image="registry.example/web:1.0", **fields):
    made = reviews.restricted_pod(namespace=NAMESPACE, **fields)
    made["spec"]["containers"][0]["image"] = image
    return made


def secret(name):
    metadata = {"name": name, "namespace": NAMESPACE}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"key": "value"}}


def own_pods(site):
    return site.cluster.get(f"{PODS}?labelSelector=admission-proxy/sidecar={NAME}")["items"]


class TestWithTheSidecarDown:
    def test_its_own_pods_come_back(self, site):
        before = {each["metadata"]["uid"] for each in eventually(lambda: own_pods(site))}
        site.as_owner("rollout", "restart", f"deployment/{NAME}")
        site.as_owner("delete", "pods", "--all", "--wait=false")
        eventually(lambda: len([each for each in own_pods(site) if each["metadata"]["uid"] not in before]) >= 3)

    def test_its_owner_can_repair_its_settings_and_nothing_else(self, site):
        site.as_owner("create", "secret", "generic", f"{NAME}-tls")
        settings = [f"configmap/{NAME}-policies", f"role/{NAME}", f"rolebinding/{NAME}", f"networkpolicy/{NAME}"]
        site.as_owner("annotate", *settings, "edited=yes")
        assert DOWN in site.as_owner("annotate", "networkpolicy/default-deny", "edited=yes", check=False).stderr
        assert DOWN in site.as_owner("create", "configmap", f"{NAME}s", check=False).stderr

    def test_a_look_alike_pod_is_not_admitted(self, site):
        real = eventually(lambda: own_pods(site))[0]
        metadata = {key: real["metadata"][key] for key in ("namespace", "labels", "ownerReferences", "generateName")}
        clone = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": real["spec"]}
        assert RESERVED in site.create(clone).message
        assert RESERVED in site.create(pod(serviceAccount=NAME)).message
        other_account = {**real["spec"], "serviceAccountName": "default", "serviceAccount": "default"}
        assert DOWN in site.create({**clone, "spec": other_account}).message

    def test_a_look_alike_workload_is_not_admitted(self, site):
        deployment = reviews.deployment(pod(serviceAccountName=NAME))
        assert RESERVED in site.create(deployment).message
        assert RESERVED in site.create({**deployment, "kind": "ReplicaSet"}).message
        assert DOWN in site.create(reviews.deployment(pod(name=NAME))).message

    def test_a_tenant_cannot_take_over_its_objects(self, site):
        def patch(path, body):
            return site.cluster.request("PATCH", f"{path}?dryRun=All", body, user="alice").message

        image = {"containers": [{"name": "neighbour", "image": "other.example/a"}]}
        real = eventually(lambda: own_pods(site))[0]
        real["spec"]["containers"][0]["image"] = "other.example/a"
        assert RESERVED in patch(f"{PODS}/{real['metadata']['name']}", {"spec": real["spec"]})
        deployment = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments/{NAME}"
        assert RESERVED in patch(deployment, {"spec": {"template": {"spec": image}}})
        for group, name in [
            ("api", f"configmaps/{NAME}-registries"),
            ("api", f"services/{NAME}"),
            (f"apis/{RBAC}", f"roles/{NAME}"),
            (f"apis/{RBAC}", f"rolebindings/{NAME}"),
            ("apis/networking.k8s.io", f"networkpolicies/{NAME}"),
        ]:
            labels = {"metadata": {"labels": {"a": "b"}}}
            assert RESERVED in patch(f"/{group}/v1/namespaces/{NAMESPACE}/{name}", labels), name

    @pytest.mark.parametrize("way_in", ["exec?command=sh&stdout=true", "attach?stdout=true", "portforward"])
    def test_a_tenant_cannot_enter_its_pods(self, site, way_in):
        path = f"{PODS}/{eventually(lambda: own_pods(site))[0]['metadata']['name']}/{way_in}"
        assert RESERVED in site.cluster.request("POST", path, user="alice").message
        assert "does not have a host" in site.cluster.request("POST", path).message

    def test_other_namespaces_are_untouched(self, site):
        assert site.cluster.create(reviews.config_map(), dry_run=True).ok


ADD_OURS = reviews.policy(
    "add-ours",
    kinds=["ConfigMap"],
    mutate={"patchStrategicMerge": {"data": {"ours": "1"}}},
    preconditions=[{"key": "{{ request.name }}", "operator": "Equals", "value": "mutated"}],
)
WARN = reviews.label_policy("team", kinds=["ConfigMap"], action="Audit", spec={"emitWarning": True})


@pytest.fixture(scope="class")
def running(site):
    flags = [*site.flags, "--upstream-timeout=1m", f"--policies={EXAMPLE / 'policies.yaml'}"]
    with (
        Service(answering()) as neighbour,
        Proxy(*flags, f"--upstream={neighbour.url}", policies=[ADD_OURS, WARN], ca_pem=site.ca.read_bytes()) as proxy,
    ):
        eventually(lambda: site.create(pod()).ok)
        yield proxy, neighbour


def paths_asked(neighbour):
    """For the test's own requests. The cluster's controllers write in the namespace too, whenever they like."""
    ours = (each for each in neighbour.requests if b'"username":"system:' not in each.body)
    return [each.target.partition("?")[0] for each in ours]


def only_for(path, answer):
    return lambda call: (answer if call.path.startswith(path) else answering())(call)


class TestWithTheSidecarUp:
    @pytest.fixture(autouse=True)
    def neighbour(self, running):
        neighbour = running[1]
        neighbour.answer = answering()
        neighbour.requests.clear()
        return neighbour

    def test_both_allow(self, site, neighbour):
        neighbour.answer = only_for("/check", answering(warnings=["from the neighbour"]))
        reply = site.create(reviews.config_map(namespace=NAMESPACE))
        assert reply.ok
        assert "label team is required" in reply.warnings[0]
        assert reply.warnings[1:] == ["from the neighbour"]
        assert paths_asked(neighbour) == ["/inject", "/check"]

    def test_our_denial_does_not_wait_for_the_neighbour(self, site, neighbour):
        neighbour.answer = only_for("/check", lambda call: call.hang())
        assert "Images must come from a registry" in site.create(pod(image="other.example/web:1.0")).message
        assert "/check" not in paths_asked(neighbour)

    def test_the_neighbour_denies(self, site, neighbour):
        neighbour.answer = only_for("/check", answering(allowed=False, status={"message": "not today", "code": 403}))
        reply = site.create(pod())
        assert (reply.status, reply.message.endswith("denied the request: not today")) == (403, True)

    def test_the_neighbour_answers_garbage(self, site, neighbour):
        neighbour.answer = lambda call: call.reply(b"<garbage>")
        message = site.create(pod()).message
        assert "denied the request: the upstream webhook failed: its answer is not valid" in message
        assert "garbage" not in message

    def test_both_mutate(self, site, neighbour):
        copies = patch_fields({"op": "copy", "from": "/data/ours", "path": "/data/theirs"})
        neighbour.answer = only_for("/inject", answering(**copies))
        reply = site.create(reviews.config_map("mutated", {"a": "0"}, namespace=NAMESPACE), dry_run=False)
        assert reply.body["data"] == {"a": "0", "ours": "1", "theirs": "1"}

    def test_our_policies_see_a_secret_and_the_neighbour_does_not(self, site, neighbour):
        deny = {"conditions": [{"key": "{{ request.name }}", "operator": "Equals", "value": "bad"}]}
        site.cluster.apply(
            reviews.policy("secrets", namespace=NAMESPACE, kinds=["Secret"], validate={"message": "no", "deny": deny})
        )
        eventually(lambda: "was blocked" in site.create(secret("bad")).message)
        assert site.create(secret("good")).ok
        assert [request for request in neighbour.requests if b'"secrets"' in request.body] == []

    def test_a_rule_for_one_version_of_an_autoscaler_holds_in_the_other(self, site, neighbour):
        def scaler(version, name):
            target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
            metadata, spec = {"name": name, "namespace": NAMESPACE}, {"scaleTargetRef": target, "maxReplicas": 3}
            kind = {"apiVersion": f"autoscaling/{version}", "kind": "HorizontalPodAutoscaler"}
            return kind | {"metadata": metadata, "spec": spec}

        def store(name, kind, **rule):
            site.cluster.apply(reviews.policy(name, namespace=NAMESPACE, kinds=[kind], **rule))

        count = {"metadata": {"labels": {"runs": "{{ request.object.metadata.labels.runs || '' }}x"}}}
        store("count", "HorizontalPodAutoscaler", mutate={"patchStrategicMerge": count})
        for version in ("v1", "v2"):
            pattern = {"metadata": {"name": f"!refused-by-{version}"}}
            store(version, f"autoscaling/{version}/HorizontalPodAutoscaler", validate={"pattern": pattern})
        eventually(lambda: not site.create(scaler("v2", "refused-by-v2")).ok)
        for sent, other in (("v1", "v2"), ("v2", "v1")):
            assert "was blocked" in site.create(scaler(sent, f"refused-by-{other}")).message
            assert site.create(scaler(sent, "good")).body["metadata"]["labels"]["runs"] == "x"
        asked = [json.loads(request.body)["request"] for request in neighbour.requests]
        assert all(each["kind"] == each["requestKind"] for each in asked)

    def test_the_neighbour_gets_the_secrets_that_a_rule_names(self, site, neighbour):
        def seen():
            assert site.create(secret("named"), dry_run=False).ok
            site.cluster.apply({**secret("named"), "type": "Opaque", "stringData": {"key": "other"}})
            site.cluster.delete(secret("named"))
            sent = [json.loads(request.body)["request"] for request in neighbour.requests]
            return {request["operation"] for request in sent if request["name"] == "named"}

        everything = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*"]}
        rules = [everything, {**everything, "operations": ["UPDATE"], "resources": ["secrets"]}]
        try:
            site.register(f"--set-json=sidecar.rules={json.dumps(rules)}")
            assert eventually(seen) == {"UPDATE"}
        finally:
            site.register()

    def test_a_review_from_another_namespace_is_refused(self, running, neighbour):
        response = running[0].review(reviews.pod(namespace="other"), "/validate/check")
        assert f'serves only namespace "{NAMESPACE}"' in reviews.message_of(response)
        assert paths_asked(neighbour) == []

    def test_a_tenant_cannot_lead_its_service_elsewhere(self, site):
        metadata = {"name": NAME, "namespace": NAMESPACE, "labels": {"kubernetes.io/service-name": NAME}}
        assert RESERVED in site.create({"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata}).message
        endpoints = {"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4"}
        assert RESERVED in site.create({**endpoints, "metadata": {**metadata, "name": "any"}}).message
        assert site.create({**endpoints, "metadata": {"name": "any", "namespace": NAMESPACE}}).ok
        controller = "--as=system:serviceaccount:kube-system:endpointslice-controller"
        own = json.dumps({**endpoints, "metadata": metadata})
        site.cluster.kubectl(controller, "create", "--dry-run=server", "-f", "-", input=own)

    def test_no_tenant_can_have_a_controller_make_a_look_alike(self, site):
        labelled = pod()
        labelled["metadata"]["labels"] = {"admission-proxy/sidecar": NAME}
        assert RESERVED in site.create(labelled).message
        deployment = reviews.deployment(pod(serviceAccountName=NAME))
        template = deployment["spec"]["template"]
        job = {"template": {"spec": {**template["spec"], "restartPolicy": "Never"}}}
        for api_version, kind, spec in [
            ("apps/v1", "StatefulSet", deployment["spec"]),
            ("apps/v1", "DaemonSet", deployment["spec"]),
            ("v1", "ReplicationController", {"template": template}),
            ("batch/v1", "Job", job),
            ("batch/v1", "CronJob", {"schedule": "@daily", "jobTemplate": {"spec": job}}),
        ]:
            workload = {**deployment, "apiVersion": api_version, "kind": kind, "spec": spec}
            assert RESERVED in site.create(workload).message, kind
        assert site.create(reviews.deployment(pod())).ok

    def test_a_policy_object_with_a_lookup_runs_under_the_role_and_nothing_is_forbidden(self, site, running):
        cluster, proxy = site.cluster, running[0]
        context = [{"name": "frozen", "configMap": {"name": "frozen", "namespace": NAMESPACE}}]
        deny = {"conditions": [{"key": "{{ request.name }}", "operator": "Equals", "value": "{{ frozen.data.name }}"}]}
        selector = {"kinds": ["Pod"], "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": NAMESPACE}}}
        rule = {"match": {"any": [{"resources": selector}]}, "validate": {"message": "frozen", "deny": deny}}
        cluster.apply(reviews.config_map("frozen", {"name": "first"}, namespace=NAMESPACE))
        cluster.apply(reviews.policy("frozen", namespace=NAMESPACE, context=context, **rule))
        eventually(lambda: "frozen" in site.create(pod(name="first")).message)
        assert all(site.create(pod(name="second")).ok for _ in range(20))
        cluster.apply(reviews.config_map("frozen", {"name": "second"}, namespace=NAMESPACE))
        assert site.create(pod(name="first")).ok
        eventually(lambda: "frozen" in site.create(pod(name="second")).message)
        assert proxy.logs("policy needs more rights") == []

        # The report at load comes from asking, not from trying.
        services = [{"name": "all", "apiCall": {"urlPath": f"/api/v1/namespaces/{NAMESPACE}/services"}}]
        counts = {"deny": {"conditions": [{"key": "{{ length(all.items) }}", "operator": "GreaterThan", "value": 9}]}}
        cluster.apply(
            reviews.policy("greedy", namespace=NAMESPACE, kinds=["Service"], context=services, validate=counts)
        )
        report = proxy.wait_for_log("policy needs more rights", policy=f"{NAMESPACE}/greedy")
        assert report["problem"].endswith(f"may not list services in {NAMESPACE}")

        events = [json.loads(line) for line in site.audit.read_text().split("\n")[:-1]]
        watched = {event["objectRef"]["resource"] for event in events if event["verb"] == "watch"}
        assert watched == {"configmaps", "policies"}
        assert [event["requestURI"] for event in events if event.get("responseStatus", {}).get("code") == 403] == []


def test_the_chart_renders_only_what_an_administrator_applies(tmp_path):
    (tmp_path / "ca.crt").write_bytes(Authority().pem)
    rendered = yaml.safe_load_all(render_webhook(tmp_path / "ca.crt", "--set=sidecar.mutatePath="))
    assert sorted(document["kind"] for document in rendered if document) == [
        "Role",
        "RoleBinding",
        "ValidatingAdmissionPolicy",
        "ValidatingAdmissionPolicyBinding",
        "ValidatingWebhookConfiguration",
    ]


def test_the_examples_arguments_are_flags_of_serve():
    template = yaml.safe_load((EXAMPLE / "deployment.yaml").read_text())["spec"]["template"]
    command, *flags = template["spec"]["initContainers"][0]["args"]
    flags = [flag.replace("$(POD_NAMESPACE)", NAMESPACE) for flag in flags]
    done = subprocess.run([*COMMAND, command, *flags, "--help"], capture_output=True, text=True, check=True)
    assert all(flag.partition("=")[0] in done.stdout for flag in flags)


def test_it_works_with_no_cluster_and_no_policies():
    with (
        Service(answering()) as neighbour,
        Proxy(f"--namespace={NAMESPACE}", f"--upstream={neighbour.url}/hook") as proxy,
    ):
        assert proxy.started["policies"] == 0
        assert proxy.allows(reviews.pod(namespace=NAMESPACE, hostPID=True), "/mutate")
        neighbour.answer = answering(allowed=False)
        assert not proxy.allows(reviews.pod(namespace=NAMESPACE), "/validate/fail")
        assert [request.target.partition("?")[0] for request in neighbour.requests] == ["/hook", "/hook/fail"]


def test_a_neighbour_that_hangs_is_given_up_after_the_upstream_timeout():
    with (
        Service(lambda call: call.hang()) as neighbour,
        Proxy(*PATIENT, f"--upstream={neighbour.url}", "--upstream-timeout=100ms", policies=[]) as proxy,
    ):
        response = eventually(lambda: (answer := proxy.review(reviews.pod())) and neighbour.requests and answer)
        assert not response["allowed"] and neighbour.requests[0].target == "/?timeout=1s"
        assert reviews.message_of(response).startswith("the upstream webhook failed: it did not answer in time")


def test_policies_in_files_are_confined_and_their_needs_reported(tmp_path):
    def reading(namespace):
        context = [{"name": "limits", "configMap": {"name": "limits", "namespace": namespace}}]
        return reviews.policy(context=context, validate={"pattern": {"spec": {"nodeName": "{{ limits.data.node }}"}}})

    write_documents(tmp_path / "policy.yaml", [reading("kube-system")])
    flags = [f"--namespace={NAMESPACE}", "--listen=127.0.0.1:0", f"--policies={tmp_path}"]
    done = subprocess.run([*COMMAND, "serve", *flags], capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert "can only read its own namespace" in done.stderr
    selects = {"resources": {"kinds": ["Pod"], "namespaceSelector": {"matchLabels": {"a": "b"}}}}
    by_role = reviews.label_policy(match={"any": [selects]}, exclude={"any": [{"clusterRoles": ["admin"]}]})
    with Proxy(f"--namespace={NAMESPACE}", policies=[reading(NAMESPACE), by_role]) as proxy:
        eventually(lambda: len(proxy.logs("policy needs more rights")) == 3)
        assert sorted(line["problem"].partition(": ")[2] for line in proxy.logs("policy needs more rights")) == [
            "a sidecar does not list clusterrolebindings.rbac.authorization.k8s.io in the cluster",
            'with no cluster, the sidecar cannot get configmaps "limits" in payments',
            'with no cluster, the sidecar cannot get namespaces "payments" in payments',
        ]
