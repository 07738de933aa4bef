"""A stand-in for Kyverno: a Helm chart that is laid out as its own is, and a webhook that shares no code with ours.

As Kyverno does, it keeps its webhook configurations in step with its ConfigMap, and puts back one that is deleted. It
stops answering when its Deployment goes, and leaves the configurations behind.
"""

import json
import ssl
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.kyverno import NAMESPACE, configuration, controller, mark_ready
from tests.support.pki import Authority

RBAC = "rbac.authorization.k8s.io"
CONFIG_MAP = f"/api/v1/namespaces/{NAMESPACE}/configmaps/kyverno"
TOLERATION = {"key": "appended", "operator": "Exists"}
FILTERS = (
    "[*/*,kyverno,*] [Event,*,*] [*/*,kube-system,*] [*/*,kube-public,*] [*/*,kube-node-lease,*] [Node,*,*] "
    "[Node/*,*,*] [APIService,*,*] [TokenReview,*,*] [Binding,*,*] [Pod/binding,*,*] [ReplicaSet,*,*] "
    "[ClusterRole,*,kyverno:admission-controller] [Pod,*,debug-*]"
)


def cluster_role(name, rules=(), labels=None, **fields):
    metadata = {"name": name, "labels": labels or {}}
    return {
        "apiVersion": f"{RBAC}/v1",
        "kind": "ClusterRole",
        "metadata": metadata,
        **(fields or {"rules": list(rules)}),
    }


def rule(group, resource, *verbs):
    return {"apiGroups": [group], "resources": [resource], "verbs": list(verbs)}


def controller_objects(component, core, additional=(), args=()):
    deployment, name = controller(component, args), f"kyverno:{component}"
    labels = deployment["metadata"]["labels"]
    selectors = [{"matchLabels": each} for each in (labels, {f"rbac.kyverno.io/aggregate-to-{component}": "true"})]
    binding = {
        "apiVersion": f"{RBAC}/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name, "labels": labels},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": f"kyverno-{component}", "namespace": NAMESPACE}],
    }
    return [
        deployment,
        binding,
        cluster_role(name, aggregationRule={"clusterRoleSelectors": selectors}),
        cluster_role(f"{name}:core", core, labels),
        *([cluster_role(f"{name}:additional", additional, labels)] if additional else []),
    ]


def chart_objects():
    """All but the CRDs."""
    spared = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system", NAMESPACE, "cni"]}
    data = {
        "resourceFilters": FILTERS,
        "excludeGroups": "system:nodes",
        "webhooks": json.dumps({"namespaceSelector": {"matchExpressions": [spared]}}),
    }
    reads, writes = ("get", "list", "watch"), ("create", "update", "patch", "delete")
    return [
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "kyverno", "namespace": NAMESPACE},
            "data": data,
        },
        *controller_objects(
            "admission-controller",
            [rule("", "configmaps", *reads), rule("", "secrets", "get")],
            [rule("", "persistentvolumes", *reads, "delete")],
            ["--enablePolicyException=true", "--exceptionNamespace", "exceptions"],
        ),
        *controller_objects(
            "background-controller", [rule("", "namespaces", *reads), rule("", "resourcequotas", *reads, *writes)]
        ),
        cluster_role(
            "kyverno:rbac:admin:policies",
            [rule("kyverno.io", "policies", *reads, *writes)],
            {f"{RBAC}/aggregate-to-admin": "true"},
        ),
    ]


def write_chart(folder, crds):
    """`crds` are files, which go in a subchart."""
    for home, name in ((folder, "kyverno"), (folder / "charts" / "crds", "crds")):
        (home / "templates").mkdir(parents=True)
        (home / "Chart.yaml").write_text(json.dumps({"apiVersion": "v2", "name": name, "version": "3.9.0"}))
    (folder / "templates" / "all.yaml").write_text(
        "\n---\n".join(json.dumps(each, indent=1) for each in chart_objects())
    )
    for path in crds:
        text = path.read_text().replace("{{", '{{ "{{" }}')
        (folder / "charts" / "crds" / "templates" / path.name).write_text(text)


class _Reviews(BaseHTTPRequestHandler):
    """A Pod needs the label `team`, unless it is called legacy, and gets one more toleration."""

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        metadata = request["object"]["metadata"]
        response = {"uid": request["uid"], "allowed": True}
        if not self.server.is_up:
            return self.send_error(503)
        if self.path.startswith("/mutate"):
            self.server.mutations += 1
            patch = [{"op": "add", "path": "/spec/tolerations/-", "value": TOLERATION}]
            response |= {"patchType": "JSONPatch", "patch": b64encode(json.dumps(patch).encode()).decode()}
        elif "team" not in metadata.get("labels", {}) and not metadata["name"].startswith(("legacy", "debug-")):
            response |= {"allowed": False, "status": {"message": "blocked due to the following policies"}}
        body = json.dumps(review | {"response": response}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body)

    def log_message(self, *_):
        pass


class KyvernoStandIn(ThreadingHTTPServer):
    """Call `reconcile` often."""

    def __init__(self, cluster, folder):
        super().__init__(("127.0.0.1", 0), _Reviews)
        self.is_up, self.mutations = False, 0
        self._cluster = cluster
        self._ca, certificate, key = Authority().write(folder)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self._written = {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def reconcile(self):
        cluster = self._cluster
        deployment, settings = cluster.get(cluster.path_of(controller())), cluster.get(CONFIG_MAP)
        self.is_up = bool(deployment and settings and deployment["spec"]["replicas"])
        if not self.is_up:
            return
        if not deployment["status"].get("readyReplicas"):
            mark_ready(cluster, deployment)
        for wanted in (
            configuration("policy-validating"),
            configuration("resource-validating", [self._hook("validate", settings["data"])]),
            configuration("resource-mutating", [self._hook("mutate", settings["data"])]),
        ):
            path = cluster.path_of(wanted)
            if self._written.get(path) != wanted or not cluster.get(path):
                cluster.apply(wanted)
                self._written[path] = wanted

    def _hook(self, verb, settings):
        url = f"https://127.0.0.1:{self.server_address[1]}/{verb}"
        return {
            "name": f"{verb}.kyverno.svc-fail",
            "clientConfig": {"url": url, "caBundle": b64encode(self._ca.read_bytes()).decode()},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
            "matchConditions": json.loads(settings.get("matchConditions", "[]")),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "NoneOnDryRun",
            "failurePolicy": "Fail",
            **({"reinvocationPolicy": "IfNeeded"} if verb == "mutate" else {}),
            **json.loads(settings["webhooks"]),
        }
