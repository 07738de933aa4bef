"""Answers for a `Service` that plays a neighbour webhook."""

import base64
import json


def review_of(call, **response):
    uid = json.loads(call.body)["request"]["uid"]
    response = {"uid": uid, "allowed": True, **response}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


def answering(**response):
    return lambda call: call.reply(review_of(call, **response))


def patch_fields(*operations):
    return {"patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(operations).encode()).decode()}
