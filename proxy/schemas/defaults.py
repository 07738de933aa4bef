"""Defaults that the API server fills in before validating rules are called.

Those that policies often demand in so many words, such as `imagePullPolicy` and requests, stay absent: a test file that
was written for Kyverno shows such a rule failing with an object that leaves the field out.
"""

from typing import Final

from proxy.values.json import Json, map_at, text_at
from proxy.values.kubernetes.workloads import CONTAINER_LISTS, TEMPLATE_PATHS

_OF_SPEC: Final[dict[tuple[str, str], dict[str, Json]]] = {
    ("apps/v1", "Deployment"): {"replicas": 1, "revisionHistoryLimit": 10, "progressDeadlineSeconds": 600},
    ("apps/v1", "StatefulSet"): {"replicas": 1, "revisionHistoryLimit": 10, "podManagementPolicy": "OrderedReady"},
    ("apps/v1", "ReplicaSet"): {"replicas": 1},
    ("apps/v1", "DaemonSet"): {"revisionHistoryLimit": 10},
    ("v1", "ReplicationController"): {"replicas": 1},
    ("batch/v1", "Job"): {"parallelism": 1, "completionMode": "NonIndexed", "suspend": False},
    ("batch/v1", "CronJob"): {
        "concurrencyPolicy": "Allow",
        "suspend": False,
        "successfulJobsHistoryLimit": 3,
        "failedJobsHistoryLimit": 1,
    },
    ("v1", "Pod"): {"enableServiceLinks": True},
    ("v1", "Service"): {"type": "ClusterIP", "sessionAffinity": "None"},
    ("v1", "PersistentVolumeClaim"): {"volumeMode": "Filesystem"},
    ("v1", "PersistentVolume"): {"volumeMode": "Filesystem", "persistentVolumeReclaimPolicy": "Retain"},
    ("autoscaling/v1", "HorizontalPodAutoscaler"): {"minReplicas": 1},
    ("autoscaling/v2", "HorizontalPodAutoscaler"): {"minReplicas": 1},
}
_OF_POD: Final[dict[str, Json]] = {
    "restartPolicy": "Always",
    "dnsPolicy": "ClusterFirst",
    "schedulerName": "default-scheduler",
    "terminationGracePeriodSeconds": 30,
}


def with_defaults(sent: Json) -> Json:
    """`sent` is in wire form, and is not changed. Parts that do not fit their type stay as they are."""
    key = sent.get("apiVersion"), sent.get("kind")
    if key == ("v1", "Namespace"):
        return with_name_label(sent)
    if key == ("v1", "Secret"):
        return _filled(sent, {"type": "Opaque"})
    if type(key[0]) is not str or type(key[1]) is not str or key not in _OF_SPEC or type(sent.get("spec")) is not dict:
        return sent
    kind, spec = key[1], _filled(sent["spec"], _OF_SPEC[key])
    if kind == "Service":
        spec = _with_protocols(spec)
    result = {**sent, "spec": spec}
    return _with_pod_defaults(result, (*TEMPLATE_PATHS[kind], "spec")) if kind in TEMPLATE_PATHS else result


def with_name_label(namespace: Json) -> Json:
    """Every Namespace has this label, and selectors often name it."""
    if not (name := text_at(namespace, "metadata", "name")):
        return namespace
    labels = {**map_at(namespace, "metadata", "labels"), "kubernetes.io/metadata.name": name}
    return {**namespace, "metadata": {**namespace["metadata"], "labels": labels}}


def _filled(struct: Json, defaults: dict[str, Json]) -> Json:
    return {**struct, **defaults, **struct} if type(struct) is dict else struct


def _with_protocols(holder: Json) -> Json:
    if type(holder) is not dict or type(holder.get("ports")) is not list:
        return holder
    return {**holder, "ports": [_filled(port, {"protocol": "TCP"}) for port in holder["ports"]]}


def _with_source(volume: Json) -> Json:
    """`emptyDir:` with nothing after it is null, which leaves a volume with only its name."""
    return {**volume, "emptyDir": {}} if type(volume) is dict and volume.keys() == {"name"} else volume


def _with_pod_defaults(holder: Json, path: tuple[str, ...]) -> Json:
    if type(holder) is not dict or (path and path[0] not in holder):
        return holder
    if path:
        return {**holder, path[0]: _with_pod_defaults(holder[path[0]], path[1:])}
    spec = _filled(holder, _OF_POD)
    if "serviceAccount" in spec:
        spec.setdefault("serviceAccountName", spec["serviceAccount"])
    if type(spec.get("volumes")) is list:
        spec["volumes"] = list(map(_with_source, spec["volumes"]))
    for name in CONTAINER_LISTS:
        if type(spec.get(name)) is list:
            spec[name] = list(map(_with_protocols, spec[name]))
    return spec
