"""Print distinct Pod AdmissionReviews, one JSON document a line.

    python -m tests.bench.reviews COUNT [SEED] [--pods]      --pods prints the bare Pods as a YAML stream

A Pod has 1 to 4 containers and is shaped as the API server sends it. Every tenth one
breaks one Pod Security rule, and its name starts with "bad-".
"""

import copy
import json
import random
import sys
import uuid

from tests.support.reviews import deployment

FAULTS = [
    lambda spec: spec.update(hostNetwork=True),
    lambda spec: spec["volumes"].append({"name": "host", "hostPath": {"path": "/var/run"}}),
    lambda spec: spec["containers"][-1]["ports"][0].update(hostPort=8080),
    lambda spec: spec["containers"][-1]["securityContext"].update(runAsUser=0),
    lambda spec: spec["containers"][-1]["securityContext"].pop("allowPrivilegeEscalation"),
    lambda spec: spec["containers"][-1]["securityContext"]["capabilities"].update(add=["SYS_ADMIN"]),
    lambda spec: spec["securityContext"].update(seccompProfile={"type": "Unconfined"}),
]


def container(rng, name):
    port = rng.randint(1024, 9999)
    return {
        "name": name,
        "image": f"registry.example.com/team{rng.randint(1, 40)}/{name}:1.{rng.randint(0, 99)}",
        "ports": [{"name": name[:15], "containerPort": port, "protocol": "TCP"}],
        "env": [{"name": f"SETTING_{i}", "value": f"{rng.getrandbits(64):x}"} for i in range(rng.randint(2, 8))],
        "resources": {
            "limits": {"memory": f"{rng.choice([256, 512, 768])}Mi"},
            "requests": {"cpu": f"{rng.randint(1, 9)}00m", "memory": "128Mi"},
        },
        "volumeMounts": [
            {"name": "scratch", "mountPath": "/tmp"},
            {"name": "api-access", "readOnly": True, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"},
        ],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": port, "scheme": "HTTP"}, "periodSeconds": 10},
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "imagePullPolicy": "IfNotPresent",
        "securityContext": {
            "capabilities": {"drop": ["ALL"]},
            "runAsUser": rng.randint(1000, 65000),
            "readOnlyRootFilesystem": True,
            "allowPrivilegeEscalation": False,
        },
    }


def pod(rng, number, bad_every=10):
    bad = number % bad_every == bad_every - 1
    app = f"app{rng.randint(1, 500)}"
    token = {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}}
    spec = {
        "volumes": [
            {"name": "scratch", "emptyDir": {}},
            {"name": "api-access", "projected": {"sources": [token], "defaultMode": 420}},
        ],
        "containers": [container(rng, f"{app}-{i}") for i in range(rng.choice([1, 1, 2, 2, 3, 4]))],
        "restartPolicy": "Always",
        "terminationGracePeriodSeconds": 30,
        "dnsPolicy": "ClusterFirst",
        "serviceAccountName": "default",
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "schedulerName": "default-scheduler",
        "tolerations": [
            {"key": f"node.kubernetes.io/{why}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
            for why in ("not-ready", "unreachable")
        ],
    }
    if bad:
        rng.choice(FAULTS)(spec)
    owned = {f'k:{{"name":"{c["name"]}"}}': {".": {}, **{f"f:{field}": {} for field in c}} for c in spec["containers"]}
    metadata = {
        "name": f"{'bad' if bad else 'good'}-{app}-{number}",
        "namespace": f"team{rng.randint(1, 40)}",
        "labels": {"app.kubernetes.io/name": app, "pod-template-hash": f"{rng.getrandbits(40):x}"},
        "annotations": {"prometheus.io/scrape": "true"},
        "managedFields": [
            {
                "manager": "kube-controller-manager",
                "operation": "Update",
                "apiVersion": "v1",
                "fieldsType": "FieldsV1",
                "fieldsV1": {"f:spec": {"f:containers": owned}},
            }
        ],
    }
    return {"kind": "Pod", "apiVersion": "v1", "metadata": metadata, "spec": spec}


def _managed_fields(value):
    if isinstance(value, dict):
        return {".": {}, **{f"f:{key}": _managed_fields(each) for key, each in value.items()}}
    if isinstance(value, list) and isinstance(value[0], dict):
        keyed = [(next((key for key in ("name", "type") if key in each), None), each) for each in value]
        return {f'k:{{"{key}":"{each[key]}"}}': _managed_fields(each) for key, each in keyed if key}
    return {}


def stored(new_pod):
    """The Pod once it runs: with a status, and with the owner of each field."""
    moment = "2026-01-01T00:00:00Z"
    stages = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    running = {"ready": True, "restartCount": 0, "started": True, "state": {"running": {"startedAt": moment}}}
    containers = new_pod["spec"]["containers"]
    status = {
        "phase": "Running",
        "conditions": [{"type": stage, "status": "True", "lastTransitionTime": moment} for stage in stages],
        "containerStatuses": [{"name": each["name"], "image": each["image"], **running} for each in containers],
    }
    entry = new_pod["metadata"]["managedFields"][0]
    owners = [
        {**entry, "fieldsV1": {"f:spec": _managed_fields(new_pod["spec"])}},
        {**entry, "manager": "kubelet", "subresource": "status", "fieldsV1": {"f:status": _managed_fields(status)}},
    ]
    return {**new_pod, "metadata": {**new_pod["metadata"], "managedFields": owners}, "status": status}


def update(rng, number, bad_every):
    """The review of a new label on a good, stored Pod. A bad update also brings a fault, so it is not excused."""
    old = stored(pod(rng, number, bad_every=number + 2))
    bad = number % bad_every == bad_every - 1
    if bad:
        old["metadata"]["name"] = old["metadata"]["name"].replace("good-", "bad-")
    new = copy.deepcopy(old)
    new["metadata"]["labels"]["release"] = f"r{number}"
    if bad:
        rng.choice(FAULTS)(new["spec"])
    document = review(rng, new)
    options = {"kind": "UpdateOptions", "apiVersion": "meta.k8s.io/v1"}
    document["request"].update(operation="UPDATE", oldObject=old, options=options)
    return document


def review(rng, obj):
    group, _, version = obj["apiVersion"].rpartition("/")
    kind = {"group": group, "version": version, "kind": obj["kind"]}
    resource = {"group": group, "version": version, "resource": f"{obj['kind'].lower()}s"}
    request = {
        "uid": str(uuid.UUID(int=rng.getrandbits(128))),
        "kind": kind,
        "resource": resource,
        "requestKind": kind,
        "requestResource": resource,
        "name": obj["metadata"]["name"],
        "namespace": obj["metadata"]["namespace"],
        "operation": "CREATE",
        "userInfo": {"username": "dev@example.com", "groups": ["developers", "system:authenticated"]},
        "object": obj,
        "oldObject": None,
        "dryRun": False,
        "options": {"kind": "CreateOptions", "apiVersion": "meta.k8s.io/v1"},
    }
    return {"kind": "AdmissionReview", "apiVersion": "admission.k8s.io/v1", "request": request}


def generate(count, seed, *, bad_every=10, deployments=False, updates=False):
    rng = random.Random(seed)
    for number in range(count):
        if updates:
            yield update(rng, number, bad_every)
        else:
            made = pod(rng, number, bad_every)
            yield review(rng, deployment(made) if deployments else made)


if __name__ == "__main__":
    numbers = [int(arg) for arg in sys.argv[1:] if arg != "--pods"]
    for document in generate(numbers[0], numbers[1] if len(numbers) > 1 else 0):
        if "--pods" in sys.argv:
            print("---\n" + json.dumps(document["request"]["object"]))
        else:
            print(json.dumps(document, separators=(",", ":")))
