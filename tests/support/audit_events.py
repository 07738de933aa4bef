"""Audit events as kube-apiserver writes them."""

import json

from proxy.values.kubernetes.plurals import plural_of

ALICE = {"username": "alice", "groups": ["developers", "system:authenticated"]}


def event(verb, value, *, code=None, level="RequestResponse", user=ALICE, query="", subresource="", **more):
    group, _, version = value["apiVersion"].rpartition("/")
    metadata = value["metadata"]
    reference = {
        "apiGroup": group,
        "apiVersion": version,
        "resource": plural_of(value["kind"]),
        "namespace": metadata.get("namespace"),
        "name": metadata.get("name"),
        "subresource": subresource,
    }
    code = code or (201 if verb == "create" else 200)
    made = {
        "kind": "Event",
        "apiVersion": "audit.k8s.io/v1",
        "level": level,
        "stage": "ResponseComplete",
        "requestURI": f"/{reference['resource']}{query}",
        "verb": verb,
        "user": user,
        "objectRef": {key: part for key, part in reference.items() if part},
        "responseStatus": {"code": code},
        "requestReceivedTimestamp": "2026-03-01T12:00:00.000000Z",
    }
    if level != "Metadata" and verb in ("create", "update"):
        made["requestObject"] = value
    if level == "RequestResponse":
        made["responseObject"] = value if code < 400 else {"apiVersion": "v1", "kind": "Status"}
    return made | more


def lines(*events):
    return "".join(json.dumps(each) + "\n" for each in events).encode()
