"""Mutations under a real API server, which calls a webhook again after others have changed the object."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from proxy.review.notes import NOTE_PREFIX
from tests.support.cluster import Cluster
from tests.support.installed import Installed
from tests.support.pki import Authority
from tests.support.reviews import policy
from tests.support.waiting import eventually

PODS = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
ON_CREATE = {"any": [{"resources": {"kinds": ["Pod"], "operations": ["CREATE"]}}]}
TOKEN = {"all": [{"key": "{{ element.name }}", "operator": "Equals", "value": "kube-api-access-*"}]}


def patches(*operations):
    return {
        "patchesJson6902": json.dumps([dict(zip(("op", "path", "value"), each, strict=False)) for each in operations])
    }


def drop_tokens(items, path):
    return {"list": items, "order": "Descending", "preconditions": TOKEN, **patches(("remove", path))}


NO_TOKEN = {
    "foreach": [
        drop_tokens("request.object.spec.volumes", "/spec/volumes/{{ elementIndex }}"),
        {
            "list": "request.object.spec.containers",
            "foreach": [
                drop_tokens("element.volumeMounts", "/spec/containers/{{elementIndex0}}/volumeMounts/{{elementIndex1}}")
            ],
        },
    ]
}
ADDITIONS = patches(
    ("add", "/spec/containers/-", {"name": "logs", "image": "logs"}),
    ("add", "/spec/volumes/0", {"name": "scratch-{{ random('[a-z]{8}') }}", "emptyDir": {}}),
    ("add", "/spec/tolerations/-", {"key": "team", "operator": "Exists", "value": ""}),
    ("remove", "/spec/containers/0/args/0"),
)
MIRROR = {
    "foreach": [
        {
            "list": "request.object.spec.containers",
            "patchStrategicMerge": {
                "spec": {"containers": [{"name": "{{ element.name }}", "image": "mirror/{{ element.image }}"}]}
            },
        }
    ]
}
COUNT = {"metadata": {"labels": {"runs": "{{ request.object.metadata.labels.runs || '' }}x"}}}
CEL_APPEND = {
    "apiVersion": "policies.kyverno.io/v1",
    "kind": "MutatingPolicy",
    "metadata": {"name": "d-cel"},
    "spec": {
        "failurePolicy": "Ignore",
        "matchConstraints": {"resourceRules": [PODS]},
        "autogen": {"podControllers": {"controllers": []}},
        "mutations": [
            {
                "patchType": "JSONPatch",
                "jsonPatch": {"expression": '[JSONPatch{op: "add", path: "/spec/containers/0/args/-", value: "cel"}]'},
            }
        ],
    },
}


@pytest.fixture(scope="module")
def product(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster, Installed(cluster) as installed:
        installed.start()
        for name, mutate in (("a-no-token", NO_TOKEN), ("b-additions", ADDITIONS), ("c-mirror", MIRROR)):
            installed.store(policy(name, match=ON_CREATE, mutate=mutate))
        installed.store(CEL_APPEND)
        installed.enforce(policy("tenant", namespace="default", mutate={"patchStrategicMerge": COUNT}))
        eventually(lambda: check(cluster.create(new_pod("first"), dry_run=True).body) is None)
        yield installed


def new_pod(name, **metadata):
    spec = {"containers": [{"name": "app", "image": "app", "args": ["one", "two"]}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **metadata}, "spec": spec}


def check(pod, images=("mirror/app", "mirror/logs")):
    assert pod["kind"] == "Pod", pod
    spec = pod["spec"]
    assert "kube-api-access" not in json.dumps(spec)
    assert [each["image"] for each in spec["containers"]] == list(images)
    assert [each["name"][:8] for each in spec["volumes"]] == ["scratch-"]
    assert [each["key"] for each in spec["tolerations"]].count("team") == 1
    assert spec["containers"][0]["args"] == ["two", "cel"]
    assert pod["metadata"]["labels"] == {"runs": "x"}
    assert NOTE_PREFIX not in json.dumps(pod) and "selfLink" not in json.dumps(pod)


@contextmanager
def later_webhook(product, folder, change):
    """Another project's webhook, which the API server calls after ours."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["request"]
            patch = base64.b64encode(json.dumps(change(request["object"])).encode()).decode()
            response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch", "patch": patch}
            body = json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

    ca_file, certificate, key = Authority().write(folder)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"https://127.0.0.1:{server.server_port}/"
        try:
            with product.cluster.webhook("default", url, ca_file.read_bytes(), mutating=True, rules=[PODS]):
                yield
        finally:
            server.shutdown()


@pytest.mark.parametrize("dry_run", [False, True])
def test_every_mutation_holds_and_happens_once(product, dry_run):
    check(product.cluster.create(new_pod(f"plain-{dry_run}".lower()), dry_run=dry_run).body)


def test_an_update_is_mutated_once_and_its_dry_run_shows_no_note(product):
    path = product.cluster.path_of(product.cluster.create(new_pod("updated")).body)
    for query in ("?dryRun=All", ""):
        metadata = product.cluster.request("PATCH", path + query, {"metadata": {"annotations": {"a": "b"}}}).body[
            "metadata"
        ]
        assert metadata["labels"] == {"runs": "xx"} and "selfLink" not in metadata


def test_what_a_later_webhook_adds_is_mutated_and_what_it_undoes_is_mended(product, tmp_path):
    def change(_):
        return [
            {"op": "add", "path": "/spec/containers/-", "value": {"name": "mesh", "image": "mesh"}},
            {"op": "replace", "path": "/spec/containers/1/image", "value": "mirror/logs:pinned"},
            {"op": "remove", "path": "/spec/volumes"},
            {"op": "remove", "path": "/metadata/labels"},
        ]

    with later_webhook(product, tmp_path, change):
        check(product.cluster.create(new_pod("meshed")).body, ["mirror/app", "mirror/logs:pinned", "mirror/mesh"])


def test_a_true_note_that_a_requester_sends_skips_nothing(product, tmp_path):
    seen = []
    with later_webhook(product, tmp_path, lambda pod: seen.append(pod) or []):
        product.cluster.create(new_pod("model"))
    note = seen[0]["metadata"]["selfLink"]
    assert note.startswith(NOTE_PREFIX)
    shaped = new_pod("forged", selfLink=note, labels={"runs": "x"})
    shaped["spec"]["containers"][0] |= {"image": "mirror/app", "args": ["two", "cel"]}
    stored = product.cluster.apply(shaped)  # A plain create would lose the field before any webhook.
    assert stored["metadata"]["labels"] == {"runs": "xx"} and "selfLink" not in stored["metadata"]
    app = stored["spec"]["containers"][0]
    assert (app["image"], app["args"]) == ("mirror/mirror/app", ["cel", "cel"])


def test_the_second_call_may_reach_another_replica(product, tmp_path):
    (first,) = product.running

    def replace_replica(_):
        first.process.terminate()
        first.process.wait(timeout=60)
        product.balancer.drop_connections()
        product.balancer.replicas.append(second)
        return []

    second = product.start()
    product.balancer.replicas.remove(second)
    with later_webhook(product, tmp_path, replace_replica):
        check(product.cluster.create(new_pod("moved")).body)
    assert second.metric("reviews_total")
